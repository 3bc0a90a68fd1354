//! A management cluster's objects, indexed for looking up a pool's inputs.

mod read;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use towline_kube_types::hypershift::{HostedCluster, NodePool, control_plane_namespace};

pub(crate) use self::read::Body;
pub use self::read::{Kind, Malformed, Object};
use crate::secret::{ConfigMap, Published, Secret};
use crate::{Name, token};

pub(crate) fn router() -> Name {
    Name::new("hypershift-sharedingress", "router")
}

pub(crate) fn control_plane_of(pool: &NodePool) -> String {
    control_plane_namespace(
        pool.metadata.namespace.as_deref().unwrap_or_default(),
        &pool.spec.cluster_name,
    )
}

/// What is known of a management cluster. Cloning shares the objects' contents.
#[derive(Clone, Default)]
pub struct Objects {
    kinds: [BTreeMap<Name, Body>; Kind::ALL.len()],
    /// The pools that use each control plane namespace.
    pools: HashMap<String, BTreeSet<Name>>,
    /// The NodePools and HostedClusters that refer to each Secret or ConfigMap.
    referrers: HashMap<Name, BTreeSet<(Kind, Name)>>,
    /// Our own Secrets, by pool. They may outlive it.
    published: HashMap<Name, BTreeSet<Name>>,
}

impl Objects {
    /// Adds or replaces an object, and returns the pools that may be affected.
    pub fn insert(&mut self, object: Object) -> BTreeSet<Name> {
        self.set(object.kind, &object.name, object.body)
    }

    /// Removes an object, and returns the pools that may be affected.
    pub fn remove(&mut self, kind: Kind, name: &Name) -> BTreeSet<Name> {
        self.set(kind, name, None)
    }

    /// Removes each object that a fresh list of a kind did not show, in one namespace or in all. Returns the pools that
    /// may be affected.
    pub fn retain(
        &mut self,
        kind: Kind,
        namespace: Option<&str>,
        listed: &HashSet<Name>,
    ) -> BTreeSet<Name> {
        let mut gone: Vec<_> = match namespace {
            Some(namespace) => {
                self.within(kind, namespace, "").map(|(name, _)| name.clone()).collect()
            }
            None => self.names(kind).cloned().collect(),
        };
        gone.retain(|name| !listed.contains(name));
        gone.iter().flat_map(|name| self.remove(kind, name)).collect()
    }

    /// The namespaces whose Secrets and ConfigMaps matter: those of NodePools, HostedClusters and control planes.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let clusters = || self.names(Kind::HostedCluster);
        let own = self.names(Kind::NodePool).chain(clusters()).map(|name| name.namespace.clone());
        let hosted = clusters().map(|name| control_plane_namespace(&name.namespace, &name.name));
        own.chain(hosted).chain(self.pools.keys().cloned()).collect()
    }

    /// The names of one kind's objects, in order.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &Name> {
        self.kinds[kind as usize].keys()
    }

    /// Every pool that exists or still has Secrets of ours.
    pub fn keys(&self) -> BTreeSet<Name> {
        self.names(Kind::NodePool).chain(self.published.keys()).cloned().collect()
    }

    /// The control plane namespace of a pool, or of the Secrets that it left behind.
    pub fn control_plane(&self, pool: &Name) -> Option<String> {
        let left = || Some(self.published.get(pool)?.first()?.namespace.clone());
        self.pool(pool).map(|pool| control_plane_of(pool)).or_else(left)
    }

    /// Towline's own Secrets for a pool.
    pub fn published(&self, pool: &Name) -> Vec<Arc<Published>> {
        self.published
            .get(pool)
            .into_iter()
            .flatten()
            .filter_map(|name| self.secret(name)?.published.clone())
            .collect()
    }

    /// The user-data Secrets that Machines and their templates in a namespace refer to, each with the referring kind.
    pub fn bootstraps<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (Kind, &'a str)> {
        [Kind::MachineDeployment, Kind::MachineSet, Kind::Machine].into_iter().flat_map(
            move |kind| {
                self.within(kind, namespace, "").filter_map(move |(_, body)| match body {
                    Body::Bootstrap(secret) => Some((kind, &**secret)),
                    _ => None,
                })
            },
        )
    }

    fn set(&mut self, kind: Kind, name: &Name, body: Option<Body>) -> BTreeSet<Name> {
        if self.get(kind, name) == body.as_ref() {
            return BTreeSet::new();
        }
        let mut affected = self.dependents(kind, name);
        if let Some(old) = self.kinds[kind as usize].remove(name) {
            self.index(kind, name, &old, false);
        }
        if let Some(body) = body {
            self.index(kind, name, &body, true);
            self.kinds[kind as usize].insert(name.clone(), body);
        }
        affected.extend(self.dependents(kind, name));
        affected
    }

    fn index(&mut self, kind: Kind, name: &Name, body: &Body, present: bool) {
        let mut named = Vec::new();
        match body {
            Body::Pool(pool) => {
                toggle(&mut self.pools, control_plane_of(pool), name.clone(), present);
                named.extend(&pool.spec.config);
            }
            Body::Cluster(cluster) => {
                named.extend([&cluster.spec.pull_secret, &cluster.spec.additional_trust_bundle]);
                named.extend(cluster.status.as_ref().map(|status| &status.kubeconfig));
            }
            Body::Secret(secret) => {
                if let Some(published) = &secret.published {
                    toggle(&mut self.published, published.pool.clone(), name.clone(), present);
                }
            }
            _ => {}
        }
        for target in named.into_iter().filter(|target| !target.name.is_empty()) {
            toggle(&mut self.referrers, name.sibling(&target.name), (kind, name.clone()), present);
        }
    }

    pub(crate) fn hosted_in(&self, control_plane: &str) -> BTreeSet<Name> {
        self.pools.get(control_plane).cloned().unwrap_or_default()
    }

    /// The pools that may read this object as it now is. It may name too many, but never too few.
    pub(crate) fn dependents(&self, kind: Kind, name: &Name) -> BTreeSet<Name> {
        let hosted_in = |namespace: &str| self.hosted_in(namespace);
        let Some(body) = self.get(kind, name) else { return BTreeSet::new() };
        let mut pools = match body {
            Body::Pool(_) => return [name.clone()].into(),
            Body::Cluster(_) => {
                return hosted_in(&control_plane_namespace(&name.namespace, &name.name));
            }
            Body::Router(_) | Body::Operator(_) => {
                return self.names(Kind::NodePool).cloned().collect();
            }
            Body::Bootstrap(secret) => {
                let mut pools = if kind == Kind::Machine {
                    BTreeSet::new()
                } else {
                    hosted_in(&name.namespace)
                };
                let published =
                    self.secret(&name.sibling(secret)).and_then(|secret| secret.published.as_ref());
                pools.extend(published.map(|published| published.pool.clone()));
                return pools;
            }
            Body::Secret(secret) if secret.ignition_ca.is_some() => hosted_in(&name.namespace),
            Body::Secret(secret) => {
                match (&secret.published, token::parse_name(&name.name, "token-")) {
                    (Some(published), _) => [published.pool.clone()].into(),
                    (None, Some((pool, _))) => hosted_in(&name.namespace)
                        .into_iter()
                        .filter(|hosted| hosted.name == pool)
                        .collect(),
                    (None, None) => BTreeSet::new(),
                }
            }
            Body::ConfigMap(map)
                if map.core || map.tunes.is_some() || map.cloud_config_hash.is_some() =>
            {
                hosted_in(&name.namespace)
            }
            Body::ConfigMap(_) => BTreeSet::new(),
        };
        // `append` is avoided, because its time grows with the size of both sets.
        for (kind, referrer) in self.referrers.get(name).into_iter().flatten() {
            pools.extend(self.dependents(*kind, referrer));
        }
        pools
    }

    pub(crate) fn get(&self, kind: Kind, name: &Name) -> Option<&Body> {
        self.kinds[kind as usize].get(name)
    }

    pub(crate) fn within<'a>(
        &'a self,
        kind: Kind,
        namespace: &'a str,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a Name, &'a Body)> {
        let from = self.kinds[kind as usize].range(Name::new(namespace, prefix)..);
        from.take_while(move |(name, _)| {
            name.namespace == namespace && name.name.starts_with(prefix)
        })
    }

    pub(crate) fn pool(&self, name: &Name) -> Option<&Arc<NodePool>> {
        if let Body::Pool(pool) = self.get(Kind::NodePool, name)? { Some(pool) } else { None }
    }

    pub(crate) fn cluster(&self, name: &Name) -> Option<&Arc<HostedCluster>> {
        if let Body::Cluster(cluster) = self.get(Kind::HostedCluster, name)? {
            Some(cluster)
        } else {
            None
        }
    }

    pub(crate) fn secret(&self, name: &Name) -> Option<&Arc<Secret>> {
        if let Body::Secret(secret) = self.get(Kind::Secret, name)? { Some(secret) } else { None }
    }

    pub(crate) fn config_map(&self, name: &Name) -> Option<&Arc<ConfigMap>> {
        if let Body::ConfigMap(map) = self.get(Kind::ConfigMap, name)? { Some(map) } else { None }
    }
}

impl Extend<Object> for Objects {
    fn extend<I: IntoIterator<Item = Object>>(&mut self, objects: I) {
        for object in objects {
            self.insert(object);
        }
    }
}

fn toggle<K: Eq + std::hash::Hash, V: Ord>(
    index: &mut HashMap<K, BTreeSet<V>>,
    key: K,
    value: V,
    present: bool,
) {
    if present {
        index.entry(key).or_default().insert(value);
    } else if index.get_mut(&key).is_some_and(|values| values.remove(&value) && values.is_empty()) {
        index.remove(&key);
    }
}
