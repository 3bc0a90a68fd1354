//! Streams of JSON or YAML documents. The input is the stream.

use serde_json::{Deserializer, Value};
use towline_documents::{Budget, Error, Limits};

/// A line of the seeds that no error may repeat.
const SECRET: &str = "password: hunter2";

pub(crate) fn read(input: &[u8]) -> Result<Vec<Value>, Error> {
    Budget::new(Limits::MANIFESTS).values(input).collect()
}

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let whole = read(input).inspect_err(|error| {
        assert!(!error.to_string().contains(SECRET), "{error}");
    });
    let json = Deserializer::from_slice(input).into_iter().collect::<Result<Vec<Value>, _>>();
    if let Some(json) = json.ok().filter(|json| json.iter().all(Value::is_object))
        && input.trim_ascii_start().starts_with(b"{")
        && !matches!(whole, Err(Error::Limit(..)))
    {
        assert_eq!(whole.as_ref().unwrap(), &json);
    }

    let whole = whole.ok()?;
    for document in &whole {
        let again: Value = serde_json::from_str(&document.to_string()).unwrap();
        assert_eq!(&again, document, "it does not survive as JSON");
    }
    if let Ok(text) = str::from_utf8(input) {
        let marked = format!("\u{feff}{}", text.strip_prefix('\u{feff}').unwrap_or(text));
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16).unwrap(), whole, "UTF-16 reads differently");
    }
    Some(())
}
