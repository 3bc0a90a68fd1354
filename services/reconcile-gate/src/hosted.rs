//! Makes a Guest of each HostedCluster that opts in, and opens the way to its konnectivity server.

mod desired;

use std::sync::Arc;

use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde_json::Value;
use towline_controller::{Controller, Failure, Fingerprint, Outcome, Queue, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::adoption;

use self::desired::{HostedCluster, SOURCE};

/// The objects of one kind that were made for HostedClusters.
struct Made {
    kind: ApiResource,
    store: Store<DynamicObject>,
}

struct Hosted {
    client: kube::Client,
    /// Where Towline's pods run.
    namespace: String,
    clusters: Store<HostedCluster>,
    made: [Made; 2],
}

pub(crate) async fn run(management: Arc<ManagedCluster>, namespace: String) {
    let clusters = management.watch(Watch::<HostedCluster>::all().labels(adoption::LABEL));
    let made = [desired::guest_kind(), desired::policy_kind()].map(|kind| {
        let lean = |object: &mut DynamicObject| {
            object.data = serde_json::json!({"spec": object.data["spec"].take()});
            true
        };
        Made {
            store: management.watch(Watch::of(kind.clone()).labels(desired::MADE).shape(lean)),
            kind,
        }
    });
    let queue = Queue::default();
    clusters.ready().await;
    let events = queue.clone();
    clusters.on_change(move |cluster| events.notify(cluster.key()));
    for Made { store, .. } in &made {
        store.ready().await;
        let events = queue.clone();
        store.on_change(move |object| {
            object.annotations().get(SOURCE).into_iter().for_each(|key| events.notify(key.clone()))
        });
    }
    management
        .run(
            Arc::new(Hosted { client: management.client.clone(), namespace, clusters, made }),
            queue,
        )
        .await;
}

impl Hosted {
    /// What should exist for a HostedCluster. `None` if that cannot be told, since it cannot be decoded.
    fn wanted(&self, key: &str) -> Option<Vec<Value>> {
        let (namespace, name) = key.split_once('/')?;
        if self
            .clusters
            .undecodable(namespace)
            .iter()
            .any(|cluster| cluster.metadata.name.as_deref() == Some(name))
        {
            return None;
        }
        let cluster = self
            .clusters
            .get(namespace, name)
            .filter(|cluster| cluster.meta().deletion_timestamp.is_none());
        Some(cluster.map(|cluster| cluster.objects(&self.namespace)).unwrap_or_default())
    }
}

impl Made {
    fn of(&self, key: &str) -> Vec<Arc<DynamicObject>> {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let mut objects =
            self.store.in_namespace(&adoption::control_plane_namespace(namespace, name));
        objects
            .retain(|object| object.annotations().get(SOURCE).is_some_and(|source| source == key));
        objects
    }
}

impl Controller for Hosted {
    type Key = String;
    const NAME: &'static str = "hostedcluster";

    fn fingerprint(&self, key: &String) -> Option<Fingerprint> {
        let wanted = self.wanted(key)?;
        let live: Vec<_> = self.made.iter().flat_map(|made| made.of(key)).collect();
        let settled = wanted.len() == live.len()
            && wanted.iter().all(|one| live.iter().any(|live| desired::is_met(one, live)));
        (!wanted.is_empty() || !live.is_empty())
            .then(|| Fingerprint::default().content(&wanted).child(&settled))
    }

    async fn reconcile(&self, key: &String) -> Result<Outcome, Failure> {
        let Some(wanted) = self.wanted(key) else { return Ok(Outcome::Done) };
        for made in &self.made {
            let (Made { kind, store }, mut live) = (made, made.of(key));
            let api = |namespace: &str| {
                Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, kind)
            };
            for object in wanted.iter().filter(|object| object["kind"] == kind.kind) {
                let [namespace, name] = ["namespace", "name"]
                    .map(|field| object["metadata"][field].as_str().unwrap_or_default());
                match live.extract_if(.., |live| live.name_any() == name).next() {
                    Some(live) if desired::is_met(object, &live) => {}
                    None if api(namespace)
                        .get_opt(name)
                        .await?
                        .is_some_and(|other| other.annotations().get(SOURCE) != Some(key)) =>
                    {
                        let message = format!(
                            "{} {namespace}/{name} was not made by Towline; delete it, or remove the label {} from HostedCluster {key}",
                            kind.kind,
                            adoption::LABEL
                        );
                        return Err(Failure::retry("NameTaken", message));
                    }
                    _ => store.observe(
                        api(namespace)
                            .patch(
                                name,
                                &PatchParams::apply("towline").force(),
                                &Patch::Apply(object),
                            )
                            .await?,
                    ),
                }
            }
            for object in live {
                let preconditions =
                    Some(Preconditions { uid: object.uid(), resource_version: None });
                let params = DeleteParams { preconditions, ..DeleteParams::default() };
                api(&object.namespace().unwrap_or_default())
                    .delete(&object.name_any(), &params)
                    .await?;
                store.forget(&object);
            }
        }
        Ok(Outcome::Done)
    }
}
