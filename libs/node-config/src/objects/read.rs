//! One object of the management cluster, cut down to what a node's configuration depends on.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_kube_types::hypershift::{HostedCluster, NodePool};

use super::router;
use crate::Name;
use crate::operator::Deployed;
use crate::secret::{ConfigMap, Published, Secret};

/// The kinds that a node's configuration depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is the Kubernetes kind of its name")]
pub enum Kind {
    NodePool,
    HostedCluster,
    Secret,
    ConfigMap,
    Service,
    Deployment,
    MachineDeployment,
    MachineSet,
    Machine,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 9] = [
        Self::NodePool,
        Self::HostedCluster,
        Self::Secret,
        Self::ConfigMap,
        Self::Service,
        Self::Deployment,
        Self::MachineDeployment,
        Self::MachineSet,
        Self::Machine,
    ];

    /// The kind's name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NodePool => "NodePool",
            Self::HostedCluster => "HostedCluster",
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::Service => "Service",
            Self::Deployment => "Deployment",
            Self::MachineDeployment => "MachineDeployment",
            Self::MachineSet => "MachineSet",
            Self::Machine => "Machine",
        }
    }

    /// The kind's API group.
    pub fn group(self) -> &'static str {
        match self {
            Self::NodePool | Self::HostedCluster => "hypershift.openshift.io",
            Self::Secret | Self::ConfigMap | Self::Service => "",
            Self::Deployment => "apps",
            Self::MachineDeployment | Self::MachineSet | Self::Machine => "cluster.x-k8s.io",
        }
    }

    /// The one object of this kind that matters, for kinds that have only one.
    pub fn singleton(self) -> Option<Name> {
        match self {
            Self::Service => Some(router()),
            Self::Deployment => Some(Name::new("hypershift", "operator")),
            _ => None,
        }
    }

    /// The kind that `object` says it is.
    pub fn of(object: &Value) -> Option<Self> {
        let api = object["apiVersion"].as_str();
        let group = api.map(|api| api.split_once('/').map_or("", |(group, _)| group));
        Self::ALL.into_iter().find(|kind| {
            object["kind"] == kind.as_str() && group.is_none_or(|group| group == kind.group())
        })
    }
}

/// An object as [`Objects`](super::Objects) holds it. It has no `Debug`, because it may hold a credential.
#[derive(Clone)]
pub struct Object {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: Name,
    /// `None` when no pool can depend on it.
    pub(crate) body: Option<Body>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Body {
    Pool(Arc<NodePool>),
    Cluster(Arc<HostedCluster>),
    Secret(Arc<Secret>),
    ConfigMap(Arc<ConfigMap>),
    /// The shared ingress's IP address.
    Router(Box<str>),
    Operator(Arc<Deployed>),
    /// The user data that a Machine boots from, or that a template's Machines will.
    Bootstrap(Box<str>),
}

/// An object that does not have its kind's form.
#[derive(Debug, thiserror::Error)]
#[error("{} {name}: {problem}", kind.as_str())]
pub struct Malformed {
    kind: Kind,
    name: Name,
    problem: String,
}

impl Object {
    /// Reads an object of a known kind. One without a namespace is taken to be in `namespace`.
    pub fn read(kind: Kind, object: Value, namespace: &str) -> Result<Self, Malformed> {
        let field = |name: &str| object["metadata"][name].as_str().filter(|text| !text.is_empty());
        let name =
            Name::new(field("namespace").unwrap_or(namespace), field("name").unwrap_or_default());
        match body(kind, &name, object) {
            Ok(body) => Ok(Self { kind, name, body }),
            Err(problem) => Err(Malformed { kind, name, problem }),
        }
    }

    /// The Secret, if it is one of Towline's own.
    pub fn published(&self) -> Option<&Arc<Published>> {
        match &self.body {
            Some(Body::Secret(secret)) => secret.published.as_ref(),
            _ => None,
        }
    }
}

fn body(kind: Kind, name: &Name, object: Value) -> Result<Option<Body>, String> {
    if name.name.is_empty() {
        return Err("metadata.name is missing, or is not a string".to_owned());
    }
    if kind.singleton().is_some_and(|only| only != *name) {
        return Ok(None);
    }
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).map(Box::from);
    Ok(match kind {
        Kind::NodePool => {
            let mut pool: NodePool = typed(object)?;
            if pool.spec.cluster_name.is_empty() || pool.spec.release.image.is_empty() {
                return Err("spec.clusterName and spec.release.image are required".to_owned());
            }
            pool.metadata = trim(pool.metadata, name);
            Some(Body::Pool(Arc::new(pool)))
        }
        Kind::HostedCluster => {
            let mut cluster: HostedCluster = typed(object)?;
            if cluster.spec.pull_secret.name.is_empty() || cluster.spec.release.image.is_empty() {
                return Err("spec.pullSecret.name and spec.release.image are required".to_owned());
            }
            cluster.metadata = trim(cluster.metadata, name);
            Some(Body::Cluster(Arc::new(cluster)))
        }
        Kind::Secret => Secret::read(name, &object)?.map(|secret| Body::Secret(Arc::new(secret))),
        Kind::ConfigMap => Some(Body::ConfigMap(Arc::new(ConfigMap::read(name, &object)?))),
        Kind::Service => text("/status/loadBalancer/ingress/0/ip").map(Body::Router),
        Kind::Deployment => {
            Deployed::read(typed(object)?).map(|operator| Body::Operator(Arc::new(operator)))
        }
        Kind::MachineDeployment | Kind::MachineSet => {
            text("/spec/template/spec/bootstrap/dataSecretName").map(Body::Bootstrap)
        }
        Kind::Machine => text("/spec/bootstrap/dataSecretName").map(Body::Bootstrap),
    })
}

fn typed<T: DeserializeOwned>(mut object: Value) -> Result<T, String> {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    drop_nulls(&mut object);
    serde_path_to_error::deserialize(object).map_err(|error| error.to_string())
}

/// Drops null fields, as the API server would when the file is applied.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Keeps only the metadata that is an input, so that an unrelated write does not count as a change.
fn trim(metadata: ObjectMeta, name: &Name) -> ObjectMeta {
    let mut annotations = metadata.annotations.unwrap_or_default();
    annotations.retain(|key, _| crate::well_known::ANNOTATIONS.contains(&key.as_str()));
    ObjectMeta {
        name: Some(name.name.clone()),
        namespace: Some(name.namespace.clone()),
        uid: metadata.uid,
        deletion_timestamp: metadata.deletion_timestamp,
        annotations: Some(annotations),
        ..ObjectMeta::default()
    }
}
