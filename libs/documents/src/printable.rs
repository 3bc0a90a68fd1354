//! Escapes control characters, which a terminal would otherwise execute.

use std::borrow::Cow;
use std::fmt::Write;

/// Escapes every control character but the line feed and the tab. It uses JSON's escapes, so JSON
/// text keeps its meaning.
pub fn printable(text: &str) -> Cow<'_, str> {
    printable_with(text, r"\u")
}

/// Like [`printable`], with `prefix` before each character's four hexadecimal digits.
pub fn printable_with<'a>(text: &'a str, prefix: &str) -> Cow<'a, str> {
    let (mut shown, mut copied) = (String::new(), 0);
    let controls = text.char_indices().filter(|&(_, c)| c.is_control() && c != '\n' && c != '\t');
    for (offset, control) in controls {
        _ = write!(shown, "{}{prefix}{:04x}", &text[copied..offset], u32::from(control));
        copied = offset + control.len_utf8();
    }
    if copied == 0 { text.into() } else { (shown + &text[copied..]).into() }
}
