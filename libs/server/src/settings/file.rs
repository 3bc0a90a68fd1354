//! Reads the settings file, and checks keys before the `config` crate builds what they describe.

use std::fs::File;
use std::path::Path;

use config::{Config, FileFormat};
use toml::de::{DeTable, DeValue};
use towline_documents::read_text;

use super::error::Error;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 16;
const MAX_INDEX: u64 = 1000;

pub(super) fn read(path: &Path) -> Result<Config, Error> {
    let text = File::open(path)
        .map_err(Into::into)
        .and_then(|file| read_text(file, MAX_FILE_BYTES))
        .map_err(|cause| Error::Read(path.to_owned(), cause))?;
    let refuse = |cause| Error::Syntax(path.to_owned(), cause);
    // The parser's own message quotes the line, which may hold a password.
    let table = DeTable::parse(&text).map_err(|error| {
        let before = &text[..text.floor_char_boundary(error.span().unwrap_or_default().start)];
        let number = before.matches('\n').count();
        refuse(match text.lines().nth(number).filter(|line| line.starts_with('\u{feff}')) {
            Some(_) => towline_documents::Error::Mark(number + 1).to_string(),
            None => format!("line {}: {}", number + 1, error.message()),
        })
    })?;
    let mut pending = Vec::new();
    for (key, value) in table.get_ref() {
        // The `config` crate parses a quoted top-level key as a path, in which an index would allocate a list.
        let key = key.get_ref();
        if key.contains('[') {
            return Err(refuse(format!("the key {key:.80} has an index; write a list")));
        }
        pending.push((value.get_ref(), key.split('.').count()));
    }
    while let Some((value, depth)) = pending.pop() {
        match value {
            _ if depth > MAX_DEPTH => return Err(refuse(too_deep())),
            DeValue::Table(table) => {
                pending.extend(table.values().map(|child| (child.get_ref(), depth + 1)))
            }
            DeValue::Array(items) => {
                pending.extend(items.iter().map(|child| (child.get_ref(), depth + 1)))
            }
            _ => {}
        }
    }
    let source = config::File::from_str(&text, FileFormat::Toml);
    Config::builder().add_source(source).build().map_err(|cause| refuse(cause.to_string()))
}

/// Checks a path such as `a.b[2]` from a flag or a variable. An index makes a list of that length.
pub(super) fn check_key(key: &str) -> Result<(), Error> {
    let is_small = |part: &str| {
        let digits = part.split(']').next().unwrap_or_default().trim().trim_start_matches('-');
        digits.parse::<u64>().is_ok_and(|index| index < MAX_INDEX)
    };
    let cause = if key.split(['.', '[']).count() > MAX_DEPTH {
        too_deep()
    } else if !key.split('[').skip(1).all(is_small) {
        format!("an index must be a number below the limit of {MAX_INDEX}")
    } else {
        return Ok(());
    };
    Err(Error::Key(format!("{key:.80}"), cause))
}

fn too_deep() -> String {
    format!("it nests deeper than the limit of {MAX_DEPTH} levels")
}
