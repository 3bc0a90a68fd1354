//! Decodes bytes as text.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;

/// The byte-order mark. Text that was joined from several files has one at the start of each file.
pub(crate) const MARK: &str = "\u{feff}";

/// Drops a byte-order mark, and converts the UTF-16 that one announces. Other bytes pass unchanged.
pub(crate) fn decode<'a>(input: impl Read + 'a) -> impl Read + 'a {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Checks that bytes are UTF-8 without a NUL. `start` is the number of their first line.
pub(crate) fn check(bytes: &[u8], start: usize) -> Result<&str, Error> {
    let fault = match str::from_utf8(bytes) {
        // The YAML parser could take a NUL for the end of its input.
        Ok(text) => match text.find('\0') {
            None => return Ok(text),
            Some(offset) => offset,
        },
        Err(error) => error.valid_up_to(),
    };
    Err(Error::Encoding(start + line_ends(&bytes[..fault])))
}

pub(crate) fn line_ends(bytes: &[u8]) -> usize {
    bytes.iter().map(|&byte| usize::from(byte == b'\n')).sum()
}

/// Reads a whole text of at most `limit` bytes.
pub fn read_text(input: impl Read, limit: usize) -> Result<String, Error> {
    let mut bytes = Vec::new();
    if decode(input).take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(Error::TooLarge(limit));
    }
    check(&bytes, 1)?;
    Ok(String::from_utf8(bytes).unwrap_or_default())
}

/// The lines of a text, without the byte-order marks that joining files leaves at their start.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| line.trim_start_matches(MARK))
}
