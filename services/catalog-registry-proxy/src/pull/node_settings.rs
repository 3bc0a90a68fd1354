//! The mirrors and the image policy with which the nodes of an OpenShift cluster pull.

use std::sync::Arc;

use futures::future::join_all;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;
use towline_controller::{Reads, Store, Watch};
use towline_oci::{Access, Policy, SignatureRule};

use super::openshift::{mirror_rules, signature_rule, texts};

pub(super) const CONFIG: &str = "config.openshift.io";

pub(super) struct NodeSettings {
    mirror_sets: [Store<DynamicObject>; 3],
    policies: Store<DynamicObject>,
    image: Store<DynamicObject>,
}

pub(super) fn kind(group: &str, version: &str, kind: &str) -> Watch<DynamicObject> {
    Watch::of(ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)))
}

/// The object named `cluster` with its status, or null.
pub(super) fn singleton(store: &Store<DynamicObject>, read: &Reads) -> Value {
    store
        .get(&read.with_status(), "", "cluster")
        .map(|object| object.data.clone())
        .unwrap_or_default()
}

impl NodeSettings {
    /// `start` starts each of its watches.
    pub(super) fn start(start: impl Fn(Watch<DynamicObject>) -> Store<DynamicObject>) -> Self {
        let mirror_sets = [
            kind(CONFIG, "v1", "ImageDigestMirrorSet"),
            kind(CONFIG, "v1", "ImageTagMirrorSet"),
            kind("operator.openshift.io", "v1alpha1", "ImageContentSourcePolicy"),
        ];
        Self {
            mirror_sets: mirror_sets.map(&start),
            policies: start(kind(CONFIG, "v1", "ClusterImagePolicy")),
            image: start(kind(CONFIG, "v1", "Image").name("cluster")),
        }
    }

    pub(super) async fn ready(&self) {
        join_all(self.mirror_sets.iter().chain([&self.policies, &self.image]).map(Store::ready))
            .await;
    }

    /// The cluster's `Image`.
    pub(super) fn image(&self, read: &Reads) -> Value {
        singleton(&self.image, read)
    }

    /// The mirrors and the image policy, with no logins. A namespace's rules are judged together with the cluster's.
    pub(super) fn access(&self, read: &Reads, namespace_rules: Vec<SignatureRule>) -> Access {
        let image = self.image(read);
        let sources = &image["spec"]["registrySources"];
        let rule = |policy: &Arc<DynamicObject>| {
            signature_rule(
                format!("ClusterImagePolicy {}", policy.name_any()),
                false,
                &policy.data["spec"],
            )
        };
        let policy = Policy {
            list_names: ["the cluster's allowedRegistries", "the cluster's blockedRegistries"],
            allowed: texts(&sources["allowedRegistries"]),
            blocked: texts(&sources["blockedRegistries"]),
            signatures: self.policies.list(read).iter().map(rule).chain(namespace_rules).collect(),
        };
        let sets = self.mirror_sets.iter().flat_map(|store| store.list(read));
        let mirrors = sets.flat_map(|set| mirror_rules(&set.data["spec"])).collect();
        Access { mirrors, policies: vec![policy], ..Access::default() }
    }
}
