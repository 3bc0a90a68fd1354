//! Objects from a user's file: YAML documents, a JSON stream, or Lists of either.

use serde_json::Value;
use towline_documents::{Budget, Limits};

use crate::objects::Malformed;
use crate::{Kind, Object};

/// The most that one file of objects may hold.
pub const MAX_FILE_BYTES: usize = 256 << 20;
/// The limits for a file that the command line reads.
pub const FILE_LIMITS: Limits =
    Limits { depth: 64, bytes: MAX_FILE_BYTES, aliased_values: 1_000_000, ..Limits::small(384) };
/// The limits for one request. They are lower, because a service answers several at once.
pub const REQUEST_LIMITS: Limits =
    Limits { memory: 128 << 20, total_memory: 128 << 20, ..FILE_LIMITS };

/// Why a file of objects cannot be read. It does not quote the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// It is neither YAML nor JSON, or is past a limit.
    #[error(transparent)]
    Document(#[from] towline_documents::Error),
    /// One of its documents has no `kind`.
    #[error("document {0} is not a Kubernetes object: it has no kind")]
    NoKind(usize),
    /// A kind is misspelled. Skipping the document would silently leave its change out.
    #[error("document {0} must spell its kind {1}")]
    Misspelled(usize, &'static str),
    /// One of its objects is malformed.
    #[error(transparent)]
    Object(#[from] Malformed),
}

/// Reads the objects of the kinds that pools depend on, and skips the rest.
///
/// An object that names no namespace is taken to be in `namespace`.
pub fn read_objects(text: &str, namespace: &str) -> Result<Vec<Object>, FileError> {
    read_within(text, namespace, &Budget::new(FILE_LIMITS))
}

/// Like [`read_objects`], for all the files of one request to a service.
pub fn read_request(texts: &[String], namespace: &str) -> Result<Vec<Object>, FileError> {
    let (budget, mut objects) = (Budget::new(REQUEST_LIMITS), Vec::new());
    for text in texts {
        objects.extend(read_within(text, namespace, &budget)?);
    }
    Ok(objects)
}

fn read_within(text: &str, namespace: &str, budget: &Budget) -> Result<Vec<Object>, FileError> {
    let mut objects = Vec::new();
    for (document, number) in budget.values(text.as_bytes()).zip(1..) {
        collect(document?, None, &mut |object, kind| match kind {
            None if !object["kind"].is_string() => Err(FileError::NoKind(number)),
            None => misspelled(&object)
                .map_or(Ok(()), |kind| Err(FileError::Misspelled(number, kind.as_str()))),
            Some(kind) => {
                objects.push(Object::read(kind, object, namespace)?);
                Ok(())
            }
        })?;
    }
    Ok(objects)
}

fn misspelled(object: &Value) -> Option<Kind> {
    let written = object["kind"].as_str()?;
    Kind::ALL
        .into_iter()
        .find(|kind| written != kind.as_str() && written.trim().eq_ignore_ascii_case(kind.as_str()))
}

/// Calls `found` for each object. The items of a typed list, such as a `SecretList`, do not repeat their kind.
fn collect(
    mut value: Value,
    implied: Option<Kind>,
    found: &mut dyn FnMut(Value, Option<Kind>) -> Result<(), FileError>,
) -> Result<(), FileError> {
    let listed = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
    let item_kind = listed.map(|item| Kind::ALL.into_iter().find(|kind| kind.as_str() == item));
    if item_kind.is_some() {
        value = value["items"].take();
    }
    match value {
        Value::Array(items) => {
            items.into_iter().try_for_each(|item| collect(item, item_kind.flatten(), found))
        }
        Value::Null => Ok(()),
        object => {
            let kind = if object["kind"].is_null() { implied } else { Kind::of(&object) };
            found(object, kind)
        }
    }
}
