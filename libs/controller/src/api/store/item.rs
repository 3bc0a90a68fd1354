//! What a cache holds for one object, and how that is made from the server's JSON.

use std::any::Any;
use std::sync::Arc;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_documents::Limits;

use crate::api::footprint::footprint;
use crate::api::list::ListError;
use crate::api::watch::Shape;

/// Longer JSON is measured before it is decoded, since many small values take a hundred times their text.
const MEASURED_BYTES: usize = 256 << 10;
const MAX_OBJECT_MEBIBYTES: usize = 128;

/// An object that does not fit our type. It is left out, and holds up no other.
#[derive(Clone, Debug, PartialEq)]
pub struct Undecodable {
    /// Its metadata, without the resource version.
    pub metadata: ObjectMeta,
    /// What does not fit.
    pub error: String,
}

/// An object of any type.
pub(super) trait Object: Any + Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
    fn footprint(&self) -> u64;
}

impl<K: Resource + Serialize + Send + Sync + 'static> Object for K {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }

    fn footprint(&self) -> u64 {
        footprint(self)
    }
}

#[derive(Clone)]
pub(super) enum Item {
    Object(Arc<dyn Object>),
    Undecodable(Arc<Undecodable>),
    /// Deleted, or dropped by the watch's shape.
    Absent,
}

impl Item {
    /// The object. `K` must be the type of its store.
    pub(super) fn object<K: 'static>(&self) -> Option<&K> {
        let Self::Object(object) = self else { return None };
        (&**object as &dyn Any).downcast_ref()
    }

    /// Like [`Self::object`], without a borrow.
    pub(super) fn into_object<K: Send + Sync + 'static>(self) -> Option<Arc<K>> {
        let Self::Object(object) = self else { return None };
        (object as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    pub(super) fn undecodable(&self) -> Option<&Arc<Undecodable>> {
        if let Self::Undecodable(undecodable) = self { Some(undecodable) } else { None }
    }

    pub(super) fn metadata(&self) -> Option<&ObjectMeta> {
        match self {
            Self::Object(object) => Some((**object).metadata()),
            Self::Undecodable(undecodable) => Some(&undecodable.metadata),
            Self::Absent => None,
        }
    }

    pub(super) fn footprint(&self) -> u64 {
        match self {
            Self::Object(object) => (**object).footprint(),
            Self::Undecodable(undecodable) => footprint(&undecodable.metadata),
            Self::Absent => 0,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Partial {
    pub(super) metadata: ObjectMeta,
}

pub(super) struct Key {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) version: u64,
}

impl Key {
    pub(super) fn of(meta: &ObjectMeta) -> Self {
        Self {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            version: number(meta.resource_version.as_deref()),
        }
    }
}

/// Versions of one resource are ordered as numbers. One that is not a number is never ahead of anything.
pub(super) fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

/// Makes items of one type from JSON.
pub(super) trait Decode: Send + Sync {
    fn item(&self, json: &str) -> Result<(Key, Item), ListError>;
}

/// What a store keeps of each object.
pub(super) struct Form<K> {
    pub(super) shape: Option<Shape<K>>,
    pub(super) metadata_keys: Option<&'static [&'static str]>,
    /// It is kept here so that only the start of a store needs to know that `K` can be an [`Object`].
    pub(super) erase: fn(K) -> Arc<dyn Object>,
}

impl<K: Resource> Form<K> {
    pub(super) fn shaped(&self, mut object: K) -> (Key, Item) {
        let key = Key::of(object.meta());
        if self.shape.as_ref().is_some_and(|shape| !shape(&mut object)) {
            return (key, Item::Absent);
        }
        trim(object.meta_mut(), self.metadata_keys);
        (key, Item::Object((self.erase)(object)))
    }
}

impl<K: Resource + DeserializeOwned> Decode for Arc<Form<K>> {
    fn item(&self, json: &str) -> Result<(Key, Item), ListError> {
        match admit(json)
            .and_then(|()| serde_json::from_str(json).map_err(|error| error.to_string()))
        {
            Ok(object) => Ok(self.shaped(object)),
            Err(error) => undecodable(json, &error, self.metadata_keys),
        }
    }
}

fn admit(json: &str) -> Result<(), String> {
    if json.len() > MEASURED_BYTES {
        let budget = towline_documents::Budget::new(Limits::small(MAX_OBJECT_MEBIBYTES));
        budget.admit(json).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn undecodable(
    json: &str,
    error: &str,
    metadata_keys: Option<&[&str]>,
) -> Result<(Key, Item), ListError> {
    let Partial { mut metadata } = serde_json::from_str(json).map_err(|_| ListError::Malformed)?;
    let (key, error) = (Key::of(&metadata), format!("{error:.300}"));
    tracing::warn!(
        namespace = key.namespace,
        name = key.name,
        error,
        "an object cannot be decoded"
    );
    trim(&mut metadata, metadata_keys);
    metadata.resource_version = None;
    Ok((key, Item::Undecodable(Arc::new(Undecodable { metadata, error }))))
}

/// Removes the managed fields, and the labels and annotations that are not among `names`.
fn trim(metadata: &mut ObjectMeta, names: Option<&[&str]>) {
    metadata.managed_fields = None;
    let Some(names) = names else { return };
    let is_kept = |key: &str| {
        let prefix = key.split_inclusive('/').next().unwrap_or_default();
        names.iter().any(|name| key == *name || prefix.eq_ignore_ascii_case(name))
    };
    for map in [&mut metadata.labels, &mut metadata.annotations] {
        map.take_if(|map| {
            map.retain(|key, _| is_kept(key));
            map.is_empty()
        });
    }
}
