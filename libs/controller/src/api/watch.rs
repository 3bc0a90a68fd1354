use kube::Resource;

use super::list::Source;

pub(crate) type Shape<K> = Box<dyn Fn(&mut K) -> bool + Send + Sync>;

/// Which objects a [`Store`](crate::Store) holds. For metadata alone, watch `PartialObjectMeta<K>`.
#[must_use]
pub struct Watch<K: Resource> {
    pub(crate) kind: K::DynamicType,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
    is_metadata_only: bool,
    pub(crate) shape: Option<Shape<K>>,
    pub(crate) metadata_keys: Option<&'static [&'static str]>,
}

impl<K: Resource<DynamicType: Default>> Watch<K> {
    /// Every object of the kind.
    pub fn all() -> Self {
        Self::of(K::DynamicType::default())
    }
}

impl<K: Resource> Watch<K> {
    /// Every object of a kind that is known only at run time.
    pub fn of(kind: K::DynamicType) -> Self {
        Self {
            kind,
            namespace: None,
            labels: None,
            fields: None,
            is_metadata_only: K::metadata_api(),
            shape: None,
            metadata_keys: None,
        }
    }

    /// Only in this namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Only those that match a label selector.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only those that match a field selector.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: Some(selector.into()), ..self }
    }

    /// Only those of this name.
    pub fn name(self, name: &str) -> Self {
        self.fields(format!("metadata.name={name}"))
    }

    /// Asks the server for metadata alone, which `K` must be able to decode.
    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// Trims each object before it is stored, and drops it if `shape` returns false.
    pub fn shape(self, shape: impl Fn(&mut K) -> bool + Send + Sync + 'static) -> Self {
        Self { shape: Some(Box::new(shape)), ..self }
    }

    /// Keeps only these labels and annotations, so that the others can be neither read nor a reason to reconcile. A name
    /// that ends in `/` stands for its whole prefix, in any case.
    pub fn metadata_keys(self, names: &'static [&'static str]) -> Self {
        Self { metadata_keys: Some(names), ..self }
    }

    pub(crate) fn source(&self) -> Source {
        Source {
            path: K::url_path(&self.kind, self.namespace.as_deref()),
            resource: format!("{}.{}", K::plural(&self.kind), K::group(&self.kind))
                .trim_end_matches('.')
                .to_owned(),
            labels: self.labels.clone(),
            fields: self.fields.clone(),
            metadata_only: self.is_metadata_only,
        }
    }
}
