//! What the controllers of one guest share: its caches and its catalogs.

pub(crate) mod catalogs;
pub(crate) mod ledger;
pub(crate) mod policy;
pub(crate) mod view;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use parking_lot::RwLock;
use towline_controller::{Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::{
    COPIED_FROM_LABEL, ClusterServiceVersion, InstallPlan, OperatorGroup, Subscription,
};

use self::catalogs::Catalogs;
use self::ledger::Ledger;
use self::policy::PolicyState;

/// The API server refuses a longer note.
const MAX_EVENT_BYTES: usize = 1024;

pub(crate) struct Cluster {
    pub(crate) guest: Arc<ManagedCluster>,
    pub(crate) subscriptions: Store<Subscription>,
    pub(crate) plans: Store<InstallPlan>,
    /// Without olm-operator's copies, of which there is one in every namespace.
    pub(crate) csvs: Store<ClusterServiceVersion>,
    pub(crate) groups: Store<OperatorGroup>,
    pub(crate) catalogs: Catalogs,
    pub(crate) ledger: Ledger,
    pub(crate) policy: PolicyState,
    recorder: Recorder,
}

/// The guests that this replica holds and has read, by id.
#[derive(Default)]
pub(crate) struct Clusters(RwLock<BTreeMap<String, Weak<Cluster>>>);

/// Lists a cluster until it is dropped.
pub(crate) struct Listed<'a>(&'a Clusters, &'a Arc<Cluster>);

impl Cluster {
    pub(crate) fn new(guest: Arc<ManagedCluster>, catalogs: Catalogs) -> Self {
        let originals = Watch::all().labels(format!("!{COPIED_FROM_LABEL}"));
        let csvs = originals.shape(|csv: &mut ClusterServiceVersion| {
            // These can run to hundreds of kilobytes, and nothing here reads them.
            const BULKY: [&str; 2] =
                ["alm-examples", "kubectl.kubernetes.io/last-applied-configuration"];
            if let Some(annotations) = &mut csv.metadata.annotations {
                annotations.retain(|key, _| !BULKY.contains(&key.as_str()));
            }
            !csv.is_copy()
        });
        let reporter = Reporter::from("towline.dev/install-plan-executor");
        Self {
            subscriptions: guest.watch(Watch::all()),
            plans: guest.watch(Watch::all()),
            csvs: guest.watch(csvs),
            groups: guest.watch(Watch::all()),
            catalogs,
            ledger: Ledger::default(),
            policy: PolicyState::default(),
            recorder: Recorder::new(
                guest.client.clone(),
                Reporter { instance: Some("towline".to_owned()), ..reporter },
            ),
            guest,
        }
    }

    /// Waits until all four kinds have been listed. A kind that the cluster lacks is not an empty one.
    pub(crate) async fn ready(&self) {
        async fn listed<K>(store: &Store<K>)
        where
            K: kube::Resource + serde::de::DeserializeOwned + Send + Sync + 'static,
        {
            let mut changes = store.changes();
            while !store.served() && changes.changed().await.is_ok() {}
        }
        tokio::join!(
            listed(&self.subscriptions),
            listed(&self.plans),
            listed(&self.csvs),
            listed(&self.groups)
        );
    }

    /// The namespace's Subscription to a package.
    pub(crate) fn subscription_to(
        &self,
        namespace: &str,
        package: &str,
    ) -> Option<Arc<Subscription>> {
        let mut subscriptions = self.subscriptions.in_namespace(namespace).into_iter();
        subscriptions.find(|subscription| subscription.spec.name == package)
    }

    /// Publishes an event. One that is lost is only logged: conditions hold the same facts.
    pub(crate) async fn event(
        &self,
        object: &ObjectReference,
        type_: EventType,
        reason: &str,
        message: &str,
    ) {
        self.publish(object, None, type_, reason, message).await;
    }

    /// Publishes an event about one CSV. Without that, events of one reason would merge into the first.
    pub(crate) async fn csv_event(
        &self,
        object: &ObjectReference,
        csv: &str,
        reason: &str,
        message: &str,
    ) {
        let related = ObjectReference {
            kind: Some("ClusterServiceVersion".to_owned()),
            name: Some(csv.to_owned()),
            uid: None,
            ..object.clone()
        };
        self.publish(object, Some(related), EventType::Normal, reason, message).await;
    }

    async fn publish(
        &self,
        object: &ObjectReference,
        secondary: Option<ObjectReference>,
        type_: EventType,
        reason: &str,
        message: &str,
    ) {
        if self.guest.observing() {
            return;
        }
        let note = Some(message[..message.floor_char_boundary(MAX_EVENT_BYTES)].to_owned());
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note,
            action: "Reconcile".to_owned(),
            secondary,
        };
        if let Err(error) = self.recorder.publish(&event, object).await {
            tracing::debug!(reason, %error, "cannot publish an event");
        }
    }
}

impl Clusters {
    pub(crate) fn list<'a>(&'a self, cluster: &'a Arc<Cluster>) -> Listed<'a> {
        self.0.write().insert(cluster.guest.id.clone(), Arc::downgrade(cluster));
        Listed(self, cluster)
    }

    /// The guest that a call names.
    pub(crate) fn held(&self, guest: &str) -> Result<Arc<Cluster>, tonic::Status> {
        self.0.read().get(guest).and_then(Weak::upgrade).ok_or_else(|| {
            tonic::Status::unavailable(format!(
                "this replica does not hold guest {guest:?}, or has not read it yet"
            ))
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<Cluster>> {
        self.0.read().values().filter_map(Weak::upgrade).collect()
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        let (mut clusters, id) = (self.0.0.write(), &self.1.guest.id);
        // The guest may already be held again, with other credentials.
        if clusters.get(id).is_some_and(|listed| listed.as_ptr() == Arc::as_ptr(self.1)) {
            clusters.remove(id);
        }
    }
}
