//! Streams of JSON or YAML documents. The input is the stream.

use serde_json::{Deserializer, Value};
use towline_catalog::{documents, fuzzing};

/// A line of the seeds that no error may repeat.
const SECRET: &str = "password: hunter2";

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let (whole, streamed) = (documents::read(input), fuzzing::objects(input));
    for error in [whole.as_ref().err(), streamed.as_ref().err()].into_iter().flatten() {
        assert!(!error.to_string().contains(SECRET), "{error}");
    }
    if input.trim_ascii_start().starts_with(b"{")
        && let Ok(json) =
            Deserializer::from_slice(input).into_iter().collect::<Result<Vec<Value>, _>>()
    {
        assert_eq!(whole.as_ref().unwrap(), &json);
    }

    let whole = whole.ok()?;
    assert_eq!(documents::first(input).unwrap().as_ref(), whole.first());
    let parse = |text: &String| serde_json::from_str::<Value>(text).unwrap();
    for document in &whole {
        assert_eq!(&parse(&document.to_string()), document, "it does not survive as JSON");
    }
    if whole.iter().all(Value::is_object) {
        assert_eq!(streamed.unwrap().iter().map(parse).collect::<Vec<_>>(), whole);
    } else {
        assert!(streamed.is_err(), "a document that is not an object was passed over");
    }
    Some(())
}
