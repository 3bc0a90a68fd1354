use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

/// Digests of everything that a reconcile depends on, and of nothing that it writes.
///
/// ```text
/// Fingerprint::of(&source.metadata, &["towline.dev/"]).input(&snapshot_digest).child(&pod_phase)
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Fingerprint {
    pub(crate) identity: u64,
    pub(crate) inputs: u64,
    pub(crate) children: u64,
}

impl Fingerprint {
    /// For a key that names one object. See [`Self::object`] for what is covered. If the object is
    /// made again under the same name, its failures are forgotten.
    pub fn of(meta: &ObjectMeta, declared: &[&str]) -> Self {
        Self { identity: mix(0, &meta.uid), ..Self::default() }.object(meta, declared)
    }

    /// Adds an object's UID, generation, deletion and finalizers, and the labels and annotations named
    /// in `declared`, where a name that ends in `/` stands for its whole prefix.
    ///
    /// ConfigMaps, Secrets and Services have no generation: add their [`Self::content`] too.
    pub fn object(self, meta: &ObjectMeta, declared: &[&str]) -> Self {
        self.input(&(&meta.uid, meta.generation, meta.deletion_timestamp.is_some()))
            .input(meta.finalizers.as_deref().unwrap_or_default())
            .input(&select(meta.labels.as_ref(), declared))
            .input(&select(meta.annotations.as_ref(), declared))
    }

    /// Adds an input. When it changes the object runs at once, even during a backoff.
    pub fn input(mut self, value: &(impl Hash + ?Sized)) -> Self {
        self.inputs = mix(self.inputs, value);
        self
    }

    /// Adds an input by its JSON, for types that lack `Hash`. Maps in it must be ordered.
    pub fn content(self, value: &(impl Serialize + ?Sized)) -> Self {
        self.input(&serde_json::to_vec(value).ok())
    }

    /// Adds the state of something that the reconcile itself makes. When it changes a settled object
    /// runs, but a failing one keeps to its backoff, since the change may be its own doing.
    pub fn child(mut self, value: &(impl Hash + ?Sized)) -> Self {
        self.children = mix(self.children, value);
        self
    }
}

fn mix(digest: u64, value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = Xxh3::new();
    (digest, value).hash(&mut hasher);
    hasher.finish()
}

fn select<'a>(
    map: Option<&'a BTreeMap<String, String>>,
    declared: &[&str],
) -> Vec<(&'a String, &'a String)> {
    let wanted = |key: &str| {
        declared.iter().any(|name| key == *name || (name.ends_with('/') && key.starts_with(name)))
    };
    map.into_iter().flatten().filter(|(key, _)| wanted(key)).collect()
}
