//! Builds a document's value, and counts the memory that it takes while it grows.

use std::fmt;

use parking_lot::{Mutex, MutexGuard};
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::{Budget, Error, Limit};

/// The memory overhead of a key or a value: its slot, spare capacity and one allocation.
pub(crate) const VALUE_BYTES: usize = 128;
/// A map's first entry allocates room for eleven.
const MAP_BYTES: usize = 512;
/// `serde_json` parses the text under this key as JSON, so it would hide values from the count.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

/// Only one tree in the process may grow past this size at a time. So many oversized inputs at once
/// take little more memory than one does, and small inputs never wait.
const LARGE_BYTES: usize = 32 << 20;
static LARGE: Mutex<()> = Mutex::new(());

/// The size of text as JSON, in which a control character takes up to six bytes.
fn text_bytes(text: &str) -> usize {
    let mut bytes = text.len();
    for &byte in text.as_bytes() {
        if byte < b' ' || byte == 0x7f {
            bytes += 5;
        }
    }
    bytes
}

pub(crate) struct Tree<'a> {
    budget: &'a Budget,
    /// Whether values are kept, or only counted.
    builds: bool,
    allowance: (usize, Limit),
    memory: usize,
    depth: usize,
    pub(crate) values: usize,
    exceeded: Option<Limit>,
    large_lock: Option<MutexGuard<'static, ()>>,
}

impl<'a> Tree<'a> {
    pub(crate) fn building(budget: &'a Budget) -> Self {
        Self { builds: true, ..Self::measuring(budget) }
    }

    pub(crate) fn measuring(budget: &'a Budget) -> Self {
        Self {
            budget,
            builds: false,
            allowance: budget.allowance(),
            memory: 0,
            depth: 0,
            values: 0,
            exceeded: None,
            large_lock: None,
        }
    }

    /// Charges the budget, or says which limit stopped the parser.
    pub(crate) fn finish(self, line: usize) -> Result<(), Error> {
        if let Some(limit) = self.exceeded {
            return Err(Error::Limit(line, limit));
        }
        self.budget.spend_memory(self.memory);
        Ok(())
    }

    fn spend<E: serde::de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.memory += bytes;
        if self.memory > self.allowance.0 {
            return Err(E::custom(self.exceeded.insert(self.allowance.1)));
        }
        if self.builds && self.memory > LARGE_BYTES && self.large_lock.is_none() {
            self.large_lock = Some(LARGE.lock());
        }
        Ok(())
    }

    fn descend<E: serde::de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > self.budget.limits.depth {
            return Err(E::custom(self.exceeded.insert(Limit::Depth(self.budget.limits.depth))));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.values += 1;
        self.spend(VALUE_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text_bytes(text))?;
        Ok(if self.builds { text.into() } else { Value::Null })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(&mut *self)? {
            if self.builds {
                items.push(item);
            }
        }
        self.depth -= 1;
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.descend()?;
        let (mut map, mut allocation) = (Map::new(), MAP_BYTES);
        while let Some(key) = source.next_key::<String>()? {
            if key == RAW_VALUE_KEY {
                return Err(A::Error::custom(format_args!("the key {RAW_VALUE_KEY} is reserved")));
            }
            self.spend(std::mem::take(&mut allocation) + VALUE_BYTES + text_bytes(&key))?;
            let value = source.next_value_seed(&mut *self)?;
            if self.builds {
                map.insert(key, value);
            }
        }
        self.depth -= 1;
        Ok(map.into())
    }
}
