//! Limits the memory and the work that parsing the documents of one input may take.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::de::DeserializeSeed;
use serde_json::Value;

use crate::tree::Tree;
use crate::{Documents, Error, Limit, yaml};

/// The limits on one kind of input.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How deep lists and maps may nest. At most 120, so that JSON's parser can read the result again.
    pub depth: usize,
    /// The text of one document, as it is written and with its aliases expanded.
    pub bytes: usize,
    /// The memory that one parsed document may take.
    pub memory: usize,
    /// The memory that all parsed documents may take together.
    pub total_memory: usize,
    /// How many values aliases may add to all documents together, beyond one for each byte written.
    /// Every 64 bytes of text count as a value too.
    pub aliased_values: usize,
}

impl Limits {
    /// The limits for one bundle's manifests. The densest CRD that etcd stores takes about 75 MiB.
    pub const MANIFESTS: Self = Self {
        depth: 120,
        bytes: 64 << 20,
        memory: 128 << 20,
        total_memory: 384 << 20,
        aliased_values: 1_000_000,
    };

    /// The limits for an input that may take `mebibytes` of memory in all, and has few aliases.
    pub const fn small(mebibytes: usize) -> Self {
        let memory = mebibytes << 20;
        Self { memory, total_memory: memory, aliased_values: 100_000, ..Self::MANIFESTS }
    }
}

/// Tracks how much of some [`Limits`] is used. All files of one input share it, from any thread.
#[derive(Debug)]
pub struct Budget {
    pub(crate) limits: Limits,
    memory: AtomicUsize,
    aliased_values: AtomicUsize,
}

impl Budget {
    /// A budget of which nothing is spent.
    pub const fn new(limits: Limits) -> Self {
        Self { limits, memory: AtomicUsize::new(0), aliased_values: AtomicUsize::new(0) }
    }

    /// The documents of a stream of JSON objects or YAML documents.
    pub fn documents<'a>(&'a self, input: impl Read + 'a) -> Documents<'a> {
        Documents::new(input, self)
    }

    /// The values of a stream's documents. It skips empty ones, and ends after the first error.
    pub fn values<'a>(
        &'a self,
        input: impl Read + 'a,
    ) -> impl Iterator<Item = Result<Value, Error>> + 'a {
        let mut documents = Some(self.documents(input));
        let values = std::iter::from_fn(move || {
            let value = documents.as_mut()?.read().transpose()?.and_then(|next| next.value());
            documents.take_if(|_| value.is_err());
            Some(value)
        });
        values.filter(|value| !matches!(value, Ok(Value::Null)))
    }

    /// Reads text that is one YAML document.
    pub fn yaml(&self, text: &str) -> Result<Value, Error> {
        yaml::value(text, 1, self)
    }

    /// Reads text that is one JSON value.
    pub fn json(&self, text: &str) -> Result<Value, Error> {
        self.json_at(text, 1)
    }

    /// Charges the memory that parsing this JSON text would take, without allocating it.
    pub fn admit(&self, json: &str) -> Result<(), Error> {
        self.admit_at(json, 1)
    }

    /// How many values aliases have added so far.
    pub fn aliased_values(&self) -> usize {
        self.aliased_values.load(Relaxed)
    }

    /// Charges the aliased values of a document that was parsed earlier and is now used again.
    pub fn reuse(&self, aliased_values: usize) -> Result<(), Error> {
        self.spend_aliased_values(aliased_values);
        let limit = self.limits.aliased_values;
        if aliased_values > 0 && self.aliased_values() > limit {
            return Err(Error::Limit(1, Limit::AliasedValues(limit)));
        }
        Ok(())
    }

    pub(crate) fn json_at(&self, text: &str, line: usize) -> Result<Value, Error> {
        self.admit_at(text, line)?;
        serde_json::from_str(text).map_err(|error| Error::json(&error, line))
    }

    pub(crate) fn admit_at(&self, json: &str, line: usize) -> Result<(), Error> {
        let mut tree = Tree::measuring(self);
        let outcome = (&mut tree).deserialize(&mut serde_json::Deserializer::from_str(json));
        tree.finish(line)?;
        outcome.map(drop).map_err(|error| Error::json(&error, line))
    }

    /// The memory that the next document may take, and the limit to report if it takes more.
    pub(crate) fn allowance(&self) -> (usize, Limit) {
        let Limits { memory, total_memory, .. } = self.limits;
        match total_memory.saturating_sub(self.memory.load(Relaxed)) {
            left if left < memory => (left, Limit::TotalMemory(total_memory)),
            _ => (memory, Limit::Memory(memory)),
        }
    }

    pub(crate) fn spend_memory(&self, bytes: usize) {
        self.memory.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn spend_aliased_values(&self, values: usize) {
        self.aliased_values.fetch_add(values, Relaxed);
    }
}
