//! Reproduces what decoding into a Go struct and encoding again does to a JSON value.
//!
//! HyperShift decodes into structs and hashes what they encode to. So unknown fields vanish, absent ones gain zero
//! values or are left out, and field order is the struct's. A [`Shape`] states those facts for one type.

use serde_json::{Map, Number, Value};

use towline_kube_types::quantity;

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    Flag,
    Integer,
    Quantity,
    Time,
    /// Any JSON, kept whole.
    Raw,
    List(&'static Shape),
    Table(&'static Shape),
    Struct(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(crate) enum Field {
    /// Written even when it holds the zero value.
    Always(&'static str, Shape),
    /// Left out when zero or empty.
    NonEmpty(&'static str, Shape),
    /// A Go pointer, which is left out only when it is absent.
    Optional(&'static str, Shape),
}

use Field::{Always, NonEmpty, Optional};
use Shape::{List, Struct, Table, Text};

pub(crate) const TEXTS: Shape = List(&Text);
pub(crate) const LABELS: Shape = Table(&Text);
pub(crate) const NAMED: Shape = Struct(&[Always("name", Text)]);
pub(crate) const TLS_PROFILE: Shape = Struct(&[
    Always("type", Text),
    Optional("old", Struct(&[])),
    Optional("intermediate", Struct(&[])),
    Optional("modern", Struct(&[])),
    Optional("custom", Struct(&[Always("ciphers", TEXTS), Always("minTLSVersion", Text)])),
]);
pub(crate) const SELECTOR: Shape = Struct(&[
    NonEmpty("matchLabels", LABELS),
    NonEmpty(
        "matchExpressions",
        List(&Struct(&[Always("key", Text), Always("operator", Text), NonEmpty("values", TEXTS)])),
    ),
]);

/// A field that holds the wrong type. It does not quote the value, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{} must be {expected}", path.trim_start_matches('.'))]
pub(crate) struct Mismatch {
    path: String,
    expected: &'static str,
}

impl Mismatch {
    fn under(mut self, step: &str) -> Self {
        self.path.insert_str(0, step);
        self
    }
}

impl Field {
    fn parts(self) -> (&'static str, Shape) {
        let (Always(name, shape) | NonEmpty(name, shape) | Optional(name, shape)) = self;
        (name, shape)
    }
}

impl Shape {
    /// `value` after decoding and encoding.
    pub(crate) fn conform(self, value: &Value) -> Result<Value, Mismatch> {
        let mismatch = || Mismatch { path: String::new(), expected: self.expected() };
        Ok(match (self, value) {
            (Text, Value::Null) => "".into(),
            (Self::Flag, Value::Null) => false.into(),
            (Self::Integer, Value::Null) => 0.into(),
            (Struct(fields), Value::Null | Value::Object(_)) => conform_struct(fields, value)?,
            (_, Value::Null) | (Text, Value::String(_)) | (Self::Flag, Value::Bool(_)) => {
                value.clone()
            }
            (Self::Integer, Value::Number(_)) => {
                Some(raw(value)).filter(Value::is_i64).ok_or_else(mismatch)?
            }
            (Self::Quantity, Value::String(text)) => {
                quantity::canonical(text).ok_or_else(mismatch)?.into()
            }
            (Self::Quantity, Value::Number(_)) => {
                quantity::canonical(&raw(value).to_string()).ok_or_else(mismatch)?.into()
            }
            (Self::Time, Value::String(text)) => {
                let time: jiff::Timestamp = text.parse().map_err(|_| mismatch())?;
                format!("{time:.0}").into()
            }
            (Self::Raw, _) => raw(value),
            (List(item), Value::Array(items)) => items
                .iter()
                .enumerate()
                .map(|(index, value)| {
                    item.conform(value).map_err(|error| error.under(&format!("[{index}]")))
                })
                .collect::<Result<_, _>>()?,
            (Table(item), Value::Object(map)) => map
                .iter()
                .map(|(key, value)| {
                    Ok((key, item.conform(value).map_err(|error| error.under(&format!(".{key}")))?))
                })
                .collect::<Result<_, _>>()?,
            _ => return Err(mismatch()),
        })
    }

    fn expected(self) -> &'static str {
        match self {
            Text => "a string; put it in quotes",
            Self::Flag => "true or false, without quotes",
            Self::Integer => "a whole number",
            Self::Quantity => "a quantity, such as 512Mi",
            Self::Time => "an RFC 3339 time",
            List(_) => "a list",
            Self::Raw | Table(_) | Struct(_) => "a mapping",
        }
    }

    /// Whether this shape lists every field of `value`.
    pub(crate) fn covers(self, value: &Value) -> bool {
        match (self, value) {
            (List(item), Value::Array(items)) => items.iter().all(|value| item.covers(value)),
            (Struct(fields), Value::Object(map)) => map.iter().all(|(key, value)| {
                fields
                    .iter()
                    .map(|field| field.parts())
                    .any(|(name, shape)| name == key && shape.covers(value))
            }),
            _ => true,
        }
    }

    /// The compact JSON that Go writes for `value`.
    pub(crate) fn encode(self, value: &Value) -> Result<String, Mismatch> {
        let text = self.ordered(&self.conform(value)?);
        // These occur only inside strings, where Go escapes them.
        let escapes = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        Ok(escapes
            .into_iter()
            .fold(text, |text, c| text.replace(c, &format!("\\u{:04x}", u32::from(c)))))
    }

    fn ordered(self, value: &Value) -> String {
        let entry = |key: &str, shape: Self| {
            Some(format!("{}:{}", Value::from(key), shape.ordered(value.get(key)?)))
        };
        let object = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
        match (self, value) {
            (List(item), Value::Array(items)) => {
                let items: Vec<_> = items.iter().map(|value| item.ordered(value)).collect();
                format!("[{}]", items.join(","))
            }
            (Table(item), Value::Object(map)) => {
                let mut keys: Vec<_> = map.keys().collect();
                keys.sort();
                object(keys.into_iter().filter_map(|key| entry(key, *item)).collect())
            }
            (Struct(fields), Value::Object(_)) => {
                let fields = fields.iter().map(|field| field.parts());
                object(fields.filter_map(|(key, shape)| entry(key, shape)).collect())
            }
            _ => value.to_string(),
        }
    }
}

fn conform_struct(fields: &[Field], value: &Value) -> Result<Value, Mismatch> {
    let mut out = Map::new();
    for field in fields {
        let (name, shape) = field.parts();
        if value[name].is_null() && !matches!(field, Always(..)) {
            continue;
        }
        let value =
            shape.conform(&value[name]).map_err(|error| error.under(&format!(".{name}")))?;
        if !(matches!(field, NonEmpty(..)) && is_empty(&value)) {
            out.insert(name.to_owned(), value);
        }
    }
    Ok(Value::Object(out))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

/// Go writes a whole float without its point, so `1.0` comes back as an integer.
fn raw(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number
                .as_f64()
                .and_then(|float| float.to_string().parse().ok())
                .and_then(Number::from_i128);
            Value::Number(whole.unwrap_or_else(|| number.clone()))
        }
        Value::Array(items) => items.iter().map(raw).collect(),
        Value::Object(map) => map.iter().map(|(key, value)| (key, raw(value))).collect(),
        other => other.clone(),
    }
}
