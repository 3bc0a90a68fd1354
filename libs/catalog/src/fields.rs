//! The fields of a JSON object, each parsed only when it is asked for.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Inline manifests are read without a budget, so the number of their keys needs its own limit.
const MAX_FIELDS: usize = 100_000;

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
            let is_bare = !text.starts_with(['"', '{', '[']);
            let remedy = if is_bare { "; if it is meant as text, quote it" } else { "" };
            let cause = towline_documents::json_cause(&error);
            format!("field {key:?} has an {cause:.200}{remedy}")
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
                    if fields.len() == MAX_FIELDS {
                        let message = format!("object of more than {MAX_FIELDS} keys");
                        return Err(A::Error::custom(message));
                    }
                    fields.push((key, value));
                }
                Ok(Fields(fields))
            }
        }
        deserializer.deserialize_map(Object)
    }
}
