//! YAML as Kubernetes reads it (version 1.1), and one fixed way of writing it.
//!
//! The writer is ours because its output is hashed: a library's next release may lay text out differently.

use std::fmt::Write;

use serde_json::{Map, Value};
use towline_documents::{Budget, Limits};

/// The most that a joined configuration may hold: ten full ConfigMaps and the generated ones fit.
pub(crate) const MAX_CONFIG_BYTES: usize = 16 << 20;

/// The limits for all the documents of one configuration. Their total memory is unlimited, since each is dropped once
/// it is read.
pub(crate) const LIMITS: Limits = Limits {
    depth: 64,
    bytes: MAX_CONFIG_BYTES,
    memory: 128 << 20,
    total_memory: usize::MAX,
    aliased_values: 250_000,
};

/// Why a text cannot be read. It does not quote the text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("its YAML {0}")]
    Limit(towline_documents::Limit),
    #[error(transparent)]
    Other(towline_documents::Error),
}

impl From<towline_documents::Error> for Error {
    fn from(error: towline_documents::Error) -> Self {
        match error {
            towline_documents::Error::Limit(_, limit) => Self::Limit(limit),
            other => Self::Other(other),
        }
    }
}

/// Reads one document with a budget of its own.
pub(crate) fn read(text: &str) -> Result<Value, Error> {
    Ok(Budget::new(LIMITS).yaml(text)?)
}

/// Writes block YAML with sorted keys that versions 1.1 and 1.2 read alike.
pub(crate) fn write(value: &Value) -> String {
    let mut out = String::new();
    node(&mut out, value, 0);
    out
}

/// Appends `value` to `out`, whose last line ends at column `indent`.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(map) if !map.is_empty() => mapping(out, map, indent),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                node(out, item, indent + 2);
            }
        }
        scalar => {
            match scalar {
                Value::String(text) => string(out, text),
                Value::Number(number) if number.is_f64() => {
                    out.push_str(&float(&number.to_string()));
                }
                other => out.push_str(&other.to_string()),
            }
            out.push('\n');
        }
    }
}

fn mapping(out: &mut String, map: &Map<String, Value>, indent: usize) {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        pad(out, if index == 0 { 0 } else { indent });
        // An implicit key may take 1,024 characters, and an escape takes up to ten.
        if key.len() > 100 {
            out.push_str("? ");
            string(out, key);
            out.push('\n');
            pad(out, indent);
        } else {
            string(out, key);
        }
        out.push(':');
        let below = match value {
            Value::Object(map) if !map.is_empty() => Some(indent + 2),
            Value::Array(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        out.push(if below.is_some() { '\n' } else { ' ' });
        pad(out, below.unwrap_or(0));
        node(out, value, below.unwrap_or(indent));
    }
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

/// YAML 1.1 takes an exponent for a float only with a point before it and a sign in it.
fn float(json: &str) -> String {
    let Some((mantissa, exponent)) = json.split_once('e') else { return json.to_owned() };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['+', '-']) { "" } else { "+" };
    format!("{mantissa}{point}e{sign}{exponent}")
}

fn string(out: &mut String, text: &str) {
    const WORDS: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./:@+=;,?&".contains(&b))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if plain {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            ' '..='~' => out.push(c),
            '\0'..='\u{ffff}' => _ = write!(out, "\\u{:04X}", u32::from(c)),
            _ => _ = write!(out, "\\U{:08X}", u32::from(c)),
        }
    }
    out.push('"');
}
