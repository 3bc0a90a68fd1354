//! Why an input cannot be read.

use std::io;

/// Why an input cannot be read. The caller names the input. Lines are counted from 1.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is in another encoding, or is not text at all.
    #[error("line {0} is not UTF-8 text; save the file in the encoding UTF-8")]
    Encoding(usize),
    /// A byte-order mark lies inside a document.
    #[error("line {0} has a byte-order mark, as when files are joined; remove it")]
    Mark(usize),
    /// It is not JSON or YAML, or a value has the wrong type.
    #[error("invalid {format} at line {line}: {cause}")]
    Syntax {
        /// `JSON` or `YAML`.
        format: &'static str,
        /// Where the parser stopped.
        line: usize,
        /// What the parser found wrong.
        cause: String,
    },
    /// One document exceeds a limit.
    #[error("the document at line {0} {1}")]
    Limit(usize, Limit),
    /// The whole text is longer than this many bytes.
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The field of [`Limits`](crate::Limits) that a document exceeded, with its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum Limit {
    #[error("nests deeper than the limit of {0} levels; flatten it")]
    Depth(usize),
    #[error("is over the limit of {} MiB of text, with any aliases expanded; split it", .0 >> 20)]
    Bytes(usize),
    #[error("has too many values: parsed, it is over the limit of {} MiB of memory; split it", .0 >> 20)]
    Memory(usize),
    #[error("has too many values: with those read before it, it is over the limit of {} MiB of memory", .0 >> 20)]
    TotalMemory(usize),
    #[error(
        "takes the input past the limit of {0} values added with its aliases expanded; use fewer aliases"
    )]
    AliasedValues(usize),
}

impl Error {
    /// `start` is the line on which the parser began.
    pub(crate) fn json(error: &serde_json::Error, start: usize) -> Self {
        let line = start + error.line().saturating_sub(1);
        Self::Syntax { format: "JSON", line, cause: json_cause(error) }
    }
}

/// The message of a JSON error, without its line and column.
pub fn json_cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&position).unwrap_or(&text).to_owned()
}
