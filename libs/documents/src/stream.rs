//! Cuts a stream into documents, holding only one in memory.

use std::borrow::Cow;
use std::io::Read;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::{Budget, Error, Limit, text, yaml};

pub(crate) const READ_BYTES: usize = 1 << 20;
const MARK: &[u8] = text::MARK.as_bytes();

/// A stream of JSON objects or YAML documents.
pub struct Documents<'a> {
    input: Box<dyn Read + 'a>,
    budget: &'a Budget,
    buffer: Vec<u8>,
    ended: bool,
    /// Where the next document begins in the buffer, and on which line of the stream.
    start: usize,
    line: usize,
    after_json: bool,
}

/// The text of one document, not parsed yet.
pub struct Document<'a> {
    text: &'a str,
    line: usize,
    format: Format,
    budget: &'a Budget,
}

enum Format {
    Json,
    Yaml,
    /// It begins with a brace but failed to parse as JSON, with this error. It may still be YAML.
    Braced(serde_json::Error),
    /// Only comments and separators.
    Empty,
}

impl<'a> Documents<'a> {
    pub(crate) fn new(input: impl Read + 'a, budget: &'a Budget) -> Self {
        Self {
            input: Box::new(text::decode(input)),
            budget,
            buffer: Vec::new(),
            ended: false,
            start: 0,
            line: 1,
            after_json: false,
        }
    }

    /// The next document. Nothing should be read after an error.
    pub fn read(&mut self) -> Result<Option<Document<'_>>, Error> {
        loop {
            let Some((length, format)) = self.find()? else {
                self.fill()?;
                continue;
            };
            if length == 0 {
                return Ok(None);
            } else if length > self.budget.limits.bytes {
                return Err(self.too_long());
            }
            let (span, line) = (self.start..self.start + length, self.line);
            self.start += length;
            self.line += text::line_ends(&self.buffer[span.clone()]);
            if !matches!(format, Format::Empty) {
                self.after_json = matches!(format, Format::Json);
                let text = text::check(&self.buffer[span], line)?;
                return Ok(Some(Document { text, line, format, budget: self.budget }));
            }
        }
    }

    /// The length and format of the next document, if the buffer holds all of it.
    fn find(&self) -> Result<Option<(usize, Format)>, Error> {
        let rest = &self.buffer[self.start..];
        let content = rest.trim_ascii_start();
        let blank = rest.len() - content.len();
        if content.starts_with(MARK) {
            return Ok(Some((blank + MARK.len(), Format::Empty)));
        } else if !content.starts_with(b"{") {
            let found = yaml_document(rest, self.ended);
            return Ok(found.map(|(length, is_empty)| {
                (length, if is_empty { Format::Empty } else { Format::Yaml })
            }));
        } else if let Some(line_end) = rest[..blank].iter().rposition(|&byte| byte == b'\n') {
            return Ok(Some((line_end + 1, Format::Empty)));
        }
        let mut objects = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        match objects.next().transpose() {
            Ok(_) => Ok(Some((objects.byte_offset(), Format::Json))),
            // The parser calls a number that the buffer's end cuts short invalid, not unfinished.
            Err(error) if !self.ended && (error.is_eof() || is_at_end(&error, rest)) => Ok(None),
            Err(error) if error.is_eof() || self.after_json => Err(Error::json(&error, self.line)),
            Err(error) => match yaml_document(rest, self.ended) {
                None if rest.len() > self.budget.limits.bytes => {
                    Err(Error::json(&error, self.line))
                }
                found => Ok(found.map(|(length, _)| (length, Format::Braced(error)))),
            },
        }
    }

    /// At least doubles the pending input, so that searching a long document takes linear time.
    fn fill(&mut self) -> Result<(), Error> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let pending = self.buffer.len();
        let room = self.budget.limits.bytes.checked_sub(pending).ok_or_else(|| self.too_long())?;
        let wanted = pending.min(room).max(READ_BYTES);
        self.ended = (&mut self.input).take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    fn too_long(&self) -> Error {
        Error::Limit(self.line, Limit::Bytes(self.budget.limits.bytes))
    }
}

fn is_at_end(error: &serde_json::Error, text: &[u8]) -> bool {
    let mut lines = text.split(|&byte| byte == b'\n').skip(error.line().saturating_sub(1));
    lines.next().is_some_and(|line| error.column() >= line.len()) && lines.next().is_none()
}

/// The length of the first YAML document and whether it is empty, or `None` if more input is
/// needed. No line inside a document may begin with a separator, so this needs no parser.
fn yaml_document(text: &[u8], ended: bool) -> Option<(usize, bool)> {
    let (mut length, mut begun, mut is_empty) = (0, false, true);
    let is_line_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    for whole in text.split_inclusive(is_line_end) {
        if !ended && !whole.last().is_some_and(is_line_end) {
            return None;
        }
        let line = whole.strip_prefix(MARK).unwrap_or(whole);
        let after = |separator: &[u8]| {
            line.strip_prefix(separator)
                .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
        };
        let (opening, closing) = (after(b"---"), after(b"..."));
        if begun && opening.is_some() {
            return Some((length, is_empty));
        }
        length += whole.len();
        let content = opening.or(closing).unwrap_or(line).trim_ascii_start();
        let is_directive = !begun && line.starts_with(b"%");
        is_empty &= is_directive || content.is_empty() || content.starts_with(b"#");
        begun |= opening.is_some() || !is_empty;
        if closing.is_some() {
            return Some((length, is_empty));
        }
    }
    ended.then_some((length, is_empty))
}

impl Document<'_> {
    /// Parses the document.
    pub fn value(&self) -> Result<Value, Error> {
        if matches!(self.format, Format::Json) {
            return self.budget.json_at(self.text, self.line);
        }
        yaml::value(self.text, self.line, self.budget).map_err(|error| {
            match (&self.format, error) {
                (Format::Braced(as_json), Error::Syntax { .. }) => Error::json(as_json, self.line),
                (_, error) => error,
            }
        })
    }

    /// Returns the document as JSON text, after checking that parsing that text fits the budget.
    pub fn json(&self) -> Result<Cow<'_, str>, Error> {
        match self.format {
            Format::Json => self.budget.admit_at(self.text, self.line).map(|()| self.text.into()),
            _ => Ok(self.value()?.to_string().into()),
        }
    }

    /// Parses the document as a `T`, or `None` if it is null. Where `T` asks for a string, an
    /// unquoted `4.10` or `on` stays as it was written.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        self.parse_with(|_| ())
    }

    /// Like [`Self::parse`], but lets `adjust` change the value before it is converted.
    pub fn parse_with<T: DeserializeOwned>(
        &self,
        adjust: impl FnOnce(&mut Value),
    ) -> Result<Option<T>, Error> {
        let mut value = self.value()?;
        adjust(&mut value);
        // The value is tried first because it has no repeated keys. The text is the fallback
        // because it keeps each scalar's spelling, and gives errors a line number.
        serde_json::from_value(value).or_else(|_| yaml::typed(self.text, self.line, self.budget))
    }
}
