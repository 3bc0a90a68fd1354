//! Fields whose schema is that of a type into which they are never parsed.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A field that a CRD describes as a `T`, and that is dropped when its object is read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Unread<T>(PhantomData<T>);

/// A field that a CRD describes as a `T`, and that is kept as JSON text. Fields that `T` lacks are kept too.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JsonText<T>(Box<str>, PhantomData<T>);

impl<T> JsonText<T> {
    /// Keeps a value as text.
    pub fn new(value: &Value) -> Self {
        Self(value.to_string().into(), PhantomData)
    }

    /// The value, which is null if the field was absent.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl<'de, T> Deserialize<'de> for Unread<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self(PhantomData))
    }
}

impl<'de, T> Deserialize<'de> for JsonText<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self::new(&value))
    }
}

macro_rules! has_schema_of_parameter {
    ($($name:ident),*) => {$(
        impl<T: JsonSchema> JsonSchema for $name<T> {
            fn schema_name() -> Cow<'static, str> {
                T::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                T::json_schema(generator)
            }
        }
    )*};
}

has_schema_of_parameter!(Unread, JsonText);
