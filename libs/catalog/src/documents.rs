//! Reads streams of JSON or YAML documents as Kubernetes tools do, within limits.
//!
//! Content decides the format. YAML follows version 1.1 (`yes` is true, `0644` is octal), the last
//! of duplicate keys wins, and empty documents are passed over. Errors give a position and never
//! quote the input's lines, which may hold secrets.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Error as YamlError, ExternalMessageSource};

use crate::files::with_deep_stack;

/// The largest single document, in bytes.
pub const MAX_DOCUMENT_BYTES: usize = 64 << 20;
/// The most scalars, lists and maps in one YAML document, with aliases expanded.
const MAX_NODES: usize = 1_000_000;
/// Below serde_json's 128, so that whatever is read here can be read again as JSON.
const MAX_DEPTH: usize = 120;
const READ_SIZE: usize = 1 << 20;
const BOM: &[u8] = b"\xEF\xBB\xBF";

/// Input that is not a stream of documents.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    /// It begins as JSON and does not go on so.
    #[error("invalid JSON at line {line}: {cause}")]
    Json {
        /// Counted from 1.
        line: usize,
        /// The parser's words.
        cause: String,
    },
    /// It is not YAML.
    #[error("invalid YAML: {0}")]
    Yaml(String),
    /// A document is too large, too deep, or expands too far.
    #[error("a document exceeds a limit: {0}")]
    Limit(String),
    /// A document is a list or a scalar where an object must be.
    #[error("document {0} is not an object")]
    NotAnObject(usize),
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Every document in the input.
pub fn read(input: &[u8]) -> Result<Vec<Value>, DocumentError> {
    let (documents, error) = read_until_error(input, usize::MAX);
    error.map_or(Ok(documents), Err)
}

/// The first document, whatever follows it.
pub fn first(input: &[u8]) -> Result<Option<Value>, DocumentError> {
    let (mut documents, error) = read_until_error(input, 1);
    error.map_or(Ok(documents.pop()), Err)
}

/// Up to `most` documents, and the error that ended the reading early.
pub(crate) fn read_until_error(input: &[u8], most: usize) -> (Vec<Value>, Option<DocumentError>) {
    let text = input.strip_prefix(BOM).unwrap_or(input);
    let mut as_json = None;
    if text.trim_ascii_start().starts_with(b"{") {
        let documents = serde_json::Deserializer::from_slice(text).into_iter().take(most);
        match until_error(documents.map(|document| document.map_err(|error| json_error(&error, 0))))
        {
            (documents, None) => return (documents, None),
            failed => as_json = Some(failed),
        }
    }
    // YAML may begin with a brace too.
    match (with_deep_stack(|| until_error(yaml(&mut &*text).take(most))), as_json) {
        ((_, Some(_)), Some(as_json)) => as_json,
        (as_yaml, _) => as_yaml,
    }
}

fn until_error(
    documents: impl Iterator<Item = Result<Value, DocumentError>>,
) -> (Vec<Value>, Option<DocumentError>) {
    let mut error = None;
    (
        documents
            .map_while(|document| document.map_err(|cause| error = Some(cause)).ok())
            .collect(),
        error,
    )
}

/// Hands each object of a stream to `each`, holding only one in memory.
pub(crate) fn for_each_object(
    mut input: impl Read,
    mut each: impl FnMut(&Fields<'_>),
) -> Result<(), DocumentError> {
    let mut buffer = Vec::new();
    let mut ended = fill(&mut input, &mut buffer)?;
    if buffer.starts_with(BOM) {
        buffer.drain(..BOM.len());
    }
    let (mut count, mut lines) = (0, 0);
    let mut not_json = None;
    let is_json = buffer.trim_ascii_start().starts_with(b"{");
    while is_json && not_json.is_none() {
        let mut objects = serde_json::Deserializer::from_slice(&buffer).into_iter::<Fields<'_>>();
        let mut used = 0;
        while let Some(object) = objects.next() {
            match object {
                Ok(object) => each(&object),
                Err(error) if error.is_eof() && !ended => break,
                Err(error) if error.is_data() => return Err(DocumentError::NotAnObject(count + 1)),
                // YAML may begin with a brace too.
                Err(error) if count <= 1 && error.is_syntax() => {
                    not_json = Some(json_error(&error, lines));
                    break;
                }
                Err(error) => return Err(json_error(&error, lines)),
            }
            count += 1;
            used = objects.byte_offset();
        }
        if ended && not_json.is_none() {
            return Ok(());
        }
        lines += buffer[..used].iter().map(|&byte| usize::from(byte == b'\n')).sum::<usize>();
        buffer.drain(..used);
        if buffer.len() > MAX_DOCUMENT_BYTES {
            return Err(too_long(count + 1));
        }
        ended = fill(&mut input, &mut buffer)?;
    }
    // With room for the parser to read ahead.
    let whole = MAX_DOCUMENT_BYTES + READ_SIZE;
    let allowance = Cell::new(whole);
    for document in yaml(&mut Metered(buffer.as_slice().chain(input), &allowance)) {
        count += 1;
        if allowance.replace(whole) == 0 {
            return Err(too_long(count));
        }
        let text = document.map_err(|error| not_json.take().unwrap_or(error))?.to_string();
        each(
            &serde_json::from_str(&text)
                .map_err(|_| not_json.take().unwrap_or(DocumentError::NotAnObject(count)))?,
        );
    }
    if allowance.get() == 0 { Err(too_long(count + 1)) } else { Ok(()) }
}

/// Reads at least as much again as the buffer holds, so that retrying a long document stays linear.
/// Returns whether the input has ended.
fn fill(input: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<bool> {
    let wanted = buffer.len().min(MAX_DOCUMENT_BYTES.saturating_sub(buffer.len())).max(READ_SIZE);
    buffer.reserve(wanted);
    Ok(input.take(wanted as u64).read_to_end(buffer)? < wanted)
}

fn json_error(error: &serde_json::Error, lines_before: usize) -> DocumentError {
    DocumentError::Json { line: lines_before + error.line(), cause: without_position(error) }
}

fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.strip_suffix(&format!(" at line {} column {}", error.line(), error.column()))
        .unwrap_or(&text)
        .to_owned()
}

fn yaml<R: Read>(input: &mut R) -> impl Iterator<Item = Result<Value, DocumentError>> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_documents: usize::MAX,
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: MAX_DOCUMENT_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::read_with_options(input, options)
        .map(|document| document.map_err(|error| yaml_error(&error)))
}

/// Callers skip a file that is not YAML, but must not skip one that is only too large.
fn yaml_error(error: &YamlError) -> DocumentError {
    let mut cause = error;
    while let YamlError::AliasError { error, .. } = cause {
        cause = error;
    }
    let too_deep = || format!("it nests deeper than {MAX_DEPTH} levels");
    let excess = match cause {
        YamlError::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        // The scanner reads ahead, and so meets a limit of its own first.
        YamlError::ExternalMessage { source, .. } if matches!(&**source, ExternalMessageSource::Parser(scan) if *scan.kind() == ErrorKind::RecursionLimitExceeded) => {
            too_deep()
        }
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasExpansionLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => format!(
            "it has too many aliases, or with them expanded over {MAX_NODES} values or {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        ),
        _ => return DocumentError::Yaml(error.to_string()),
    };
    let line = error.location().map(|at| format!(", at line {}", at.line()));
    DocumentError::Limit(excess + &line.unwrap_or_default())
}

fn too_long(number: usize) -> DocumentError {
    DocumentError::Limit(format!("document {number} is over {} MiB", MAX_DOCUMENT_BYTES >> 20))
}

/// Ends the input once its allowance is spent. The YAML parser holds a whole scalar before it counts it.
struct Metered<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.1.get());
        let count = self.0.read(&mut buffer[..most])?;
        self.1.set(self.1.get() - count);
        Ok(count)
    }
}

/// A JSON object whose values are not parsed yet. Keys match whatever their case, as in `opm`.
#[derive(Default)]
pub(crate) struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Fields<'a> {
    /// The value's text, unless it is absent or null.
    pub(crate) fn raw(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value.get()).filter(|&text| text != "null")
    }

    /// The value, or its type's default if it is absent or null.
    pub(crate) fn get<T: Deserialize<'a> + Default>(&self, key: &str) -> Result<T, String> {
        let Some(text) = self.raw(key) else { return Ok(T::default()) };
        serde_json::from_str(text).map_err(|error| {
            let mend = if text.starts_with(['"', '{', '[']) {
                ""
            } else {
                "; if it is meant as text, quote it"
            };
            let cause: String = without_position(&error).chars().take(200).collect();
            format!("field {key:?} has an {cause}{mend}")
        })
    }

    /// Two keys that differ only in case.
    pub(crate) fn ambiguous_keys(&self) -> Option<(&str, &str)> {
        let mut keys: Vec<&str> = self.0.iter().map(|(key, _)| &**key).collect();
        keys.sort_by_cached_key(|key| key.to_ascii_lowercase());
        let pair = keys
            .windows(2)
            .find(|pair| pair[0] != pair[1] && pair[0].eq_ignore_ascii_case(pair[1]))?;
        Some((pair[0], pair[1]))
    }
}

impl serde::Serialize for Fields<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// A string that borrows from the input unless it holds escapes.
#[derive(Default, Deserialize)]
pub(crate) struct Borrowed<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;
        impl<'de> Visitor<'de> for Object {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields<'de>, A::Error> {
                let mut fields = Vec::new();
                while let Some((Borrowed(key), value)) = map.next_entry()? {
                    fields.push((key, value));
                }
                Ok(Fields(fields))
            }
        }
        deserializer.deserialize_map(Object)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn stream(input: &[u8]) -> Result<Vec<Value>, DocumentError> {
        let mut objects = Vec::new();
        for_each_object(input, |object| objects.push(serde_json::to_value(object).unwrap()))?;
        Ok(objects)
    }

    #[test]
    fn every_spelling_reads_the_same() {
        let inputs = [
            "a: 1\n---\nb: 2\n",
            "\u{feff}---\r\n# note\r\n---\r\na: 0\r\na: 1\r\n---\r\n---\r\nb: 2\r\n---\r\n",
            "{\"a\":1}{\"b\":2}",
            "\u{feff}\r\n{\"a\": 1}\r\n{\"b\": 2}\r\n",
            "{a: 1}\n---\n{b: 2}",
            "{\"a\": 1}\n---\nb: 2\n",
        ];
        for input in inputs {
            assert_eq!(
                read(input.as_bytes()).unwrap(),
                [json!({"a": 1}), json!({"b": 2})],
                "{input:?}"
            );
            assert_eq!(
                stream(input.as_bytes()).unwrap(),
                [json!({"a": 1}), json!({"b": 2})],
                "{input:?}"
            );
        }
    }

    #[test]
    fn scalars_follow_kubernetes() {
        let value =
            first(b"mode: 0644\nflag: yes\nday: 2020-01-02\n8080: x\n---\n[").unwrap().unwrap();
        assert_eq!(value, json!({"mode": 420, "flag": true, "day": "2020-01-02", "8080": "x"}));
    }

    #[test]
    fn errors_give_the_line_of_the_whole_stream() {
        let input =
            format!("{}{{\"a\": }}", format!("{{\"a\": \"{}\"}}\n", "é".repeat(5000)).repeat(300));
        assert_eq!(
            stream(input.as_bytes()).unwrap_err().to_string(),
            "invalid JSON at line 301: expected value"
        );
        assert!(!read(b"password: hunter2\n  x: [").unwrap_err().to_string().contains("hunter2"));
    }

    #[test]
    fn bombs_are_refused() {
        let mut laughs = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..10 {
            laughs.extend([format!(
                "a{level}: &a{level} [{}]\n",
                format!("*a{},", level - 1).repeat(10)
            )]);
        }
        let nested = |depth| format!("a: {}{}", "[".repeat(depth), "]".repeat(depth));
        for bomb in [laughs, nested(200), nested(2000)] {
            assert!(matches!(read(bomb.as_bytes()), Err(DocumentError::Limit(_))));
        }
        for start in ["{\"a\": \"", "a: "] {
            let endless = start.as_bytes().chain(io::repeat(b'x'));
            assert!(matches!(for_each_object(endless, |_| ()), Err(DocumentError::Limit(_))));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..ProptestConfig::default() })]

        #[test]
        fn where_a_read_ends_does_not_matter(shift in 0..60_usize, text in "[a\"\\\\é\n]{0,4}") {
            let last = json!({"n": -1.5e-7, "t": true, "s": text, "u": "\u{1}", "z": null});
            let input = format!("{{}}{{}}{}{last}", " ".repeat(READ_SIZE - 4 - shift));
            prop_assert_eq!(stream(input.as_bytes()).unwrap(), [json!({}), json!({}), last]);
        }
    }
}
