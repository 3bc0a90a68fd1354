//! Makes a Guest of each HostedCluster that opts in, and opens the way to its konnectivity server.

mod desired;

use std::sync::Arc;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Owner, Precondition, Reads, Scope, Store, Watch,
};
use towline_fleet::ManagedCluster;
use towline_kube_types::adoption;
use towline_kube_types::hypershift::control_plane_namespace;

use self::desired::{HostedCluster, SOURCE};

struct Hosted {
    /// Where Towline's pods run.
    namespace: Arc<str>,
    clusters: Store<HostedCluster>,
    egress_policies: Store<PartialObjectMeta<NetworkPolicy>>,
    /// For each kind, the objects that were made for HostedClusters.
    made: [(ApiResource, Store<DynamicObject>); 2],
}

pub(crate) async fn run(management: Arc<ManagedCluster>, namespace: String) {
    let clusters = management.watch(Watch::all().labels(adoption::LABEL));
    let made = [desired::guest_kind(), desired::policy_kind()].map(|kind| {
        let without_status = |object: &mut DynamicObject| {
            object.data = json!({"spec": object.data["spec"].take()});
            true
        };
        let store =
            management.watch(Watch::of(kind.clone()).labels(desired::MADE).shape(without_status));
        (kind, store)
    });
    let egress_policies =
        management.watch(Watch::all().name(desired::EGRESS_POLICY).metadata_keys(&[]));
    tokio::join!(clusters.ready(), egress_policies.ready(), made[0].1.ready(), made[1].1.ready());
    management
        .run(Arc::new(Hosted { namespace: namespace.into(), clusters, egress_policies, made }))
        .await;
}

/// The HostedCluster that an object was made for.
fn source(object: &ObjectMeta) -> Option<ObjectKey> {
    let (namespace, name) = object.annotations.as_ref()?.get(SOURCE)?.split_once('/')?;
    Some(ObjectKey { namespace: namespace.to_owned(), name: name.to_owned() })
}

struct MadeFor<'a>(&'a ObjectKey);

impl Owner for MadeFor<'_> {
    fn owns(&self, object: &ObjectMeta) -> bool {
        source(object).as_ref() == Some(self.0)
    }

    fn conflict(&self, kind: &str, object: &ObjectKey) -> String {
        format!(
            "{kind} {object} was not made by Towline; delete it, or remove the label {} from HostedCluster {}",
            adoption::LABEL,
            self.0
        )
    }
}

impl Controller for Hosted {
    type Key = ObjectKey;
    /// The objects that should exist, and of each kind those that do.
    type Inputs = (Vec<Value>, [Vec<Arc<DynamicObject>>; 2]);
    const NAME: &'static str = "hostedcluster";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.clusters);
        for (_, store) in &self.made {
            keys.map(store, source);
        }
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        let (scope, ours) = (Scope::Object(&key.namespace, &key.name), Arc::clone(&self.namespace));
        let is_undecodable = || !self.clusters.undecodable(read, scope).is_empty();
        let namespace = control_plane_namespace(&key.namespace, &key.name);
        let limits_egress =
            !self.egress_policies.pick(read, Scope::Namespace(&namespace), |_| Some(())).is_empty();
        let objects = move |cluster: &HostedCluster| {
            cluster
                .meta()
                .deletion_timestamp
                .is_none()
                .then(|| cluster.objects(&ours, limits_egress))
        };
        // Nothing is deleted for a HostedCluster that cannot be decoded, which can begin or end between two reads.
        let (was_undecodable, wanted) =
            (is_undecodable(), self.clusters.pick(read, scope, objects).concat());
        if was_undecodable || is_undecodable() {
            return None;
        }
        let live = self.made.each_ref().map(|(_, store)| {
            let mut objects = store.in_namespace(&read.children(), &namespace);
            objects.retain(|object| MadeFor(key).owns(&object.metadata));
            objects
        });
        (!wanted.is_empty() || live.iter().any(|objects| !objects.is_empty()))
            .then_some((wanted, live))
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        (wanted, live): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        for ((kind, store), mut unwanted) in self.made.iter().zip(live) {
            for object in wanted.iter().filter(|object| object["kind"] == kind.kind) {
                unwanted.retain(|live| object["metadata"]["name"] != live.name_any());
                store.apply(read, object, &MadeFor(key)).await?;
            }
            for object in unwanted {
                store.delete(&object, Precondition::Uid).await?;
            }
        }
        Ok(Outcome::Done)
    }
}
