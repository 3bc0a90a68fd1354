//! What the controllers of one guest share: its caches and its catalogs.

pub(crate) mod api;
pub(crate) mod catalogs;
pub(crate) mod claims;
pub(crate) mod installed;
pub(crate) mod policy;
pub(crate) mod summaries;
pub(crate) mod triggers;
pub(crate) mod view;

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::Semaphore;
use towline_controller::{Reads, Scope, Store, Tracked, Watch};
use towline_fleet::{MAX_EVENT_BYTES, ManagedCluster, PerGuest};
use towline_kube_types::olm::{
    COPIED_FROM_LABEL, ClusterServiceVersion, EXCLUDE_GLOBAL_ANNOTATION, InstallPlan,
    OperatorGroup, PROPERTIES_ANNOTATION, Subscription, TOWLINE_PREFIX,
};
use towline_subscriptions::observations::Observations;
use towline_subscriptions::view::GENERATED_BY;

use self::api::Api;
use self::catalogs::Catalogs;
use self::claims::Claims;
use self::policy::PolicyState;
use self::summaries::Summaries;
use self::triggers::RetryTriggers;

/// The limit keeps callers from taking the part of a guest's budget that its passes need.
const RESOLUTIONS_ON_REQUEST: usize = 4;

/// The guests that this replica holds and has read.
pub(crate) type Clusters = PerGuest<Cluster>;

pub(crate) struct Cluster {
    pub(crate) guest: Arc<ManagedCluster>,
    pub(crate) subscriptions: Store<Subscription>,
    pub(crate) plans: Store<InstallPlan>,
    /// Without olm-operator's copies, of which there is one in every namespace.
    pub(crate) csvs: Store<ClusterServiceVersion>,
    pub(crate) groups: Store<OperatorGroup>,
    pub(crate) catalogs: Catalogs,
    pub(crate) summaries: Summaries,
    pub(crate) policy: PolicyState,
    /// By namespace.
    observations: Tracked<HashMap<String, Arc<Observations>>, String>,
    /// The FleetSubscriptions that select the guest.
    pub(crate) claims: Arc<Tracked<Claims, String>>,
    /// For every controller but those of plans and CSVs, which have their own.
    pub(crate) triggers: RetryTriggers,
    pub(crate) resolutions_on_request: Semaphore,
    recorder: Recorder,
}

impl Cluster {
    pub(crate) fn new(guest: Arc<ManagedCluster>, catalogs: Catalogs) -> Self {
        let originals = Watch::all().labels(format!("!{COPIED_FROM_LABEL}"));
        let csvs = originals.shape(|csv: &mut ClusterServiceVersion| !csv.is_copy());
        // These two fields only repeat the rest of a status, so a write to them alone should wake nothing.
        let subscriptions = Watch::all().shape(|subscription: &mut Subscription| {
            if let Some(time) =
                subscription.status.as_mut().and_then(|status| status.last_updated.as_mut())
            {
                time.0 = jiff::Timestamp::UNIX_EPOCH;
            }
            true
        });
        let plans = Watch::all().shape(|plan: &mut InstallPlan| {
            let message = plan.installed_condition().map(|condition| condition.message.clone());
            if let Some(status) = &mut plan.status {
                status.message = message.unwrap_or_default();
            }
            true
        });
        let reporter = Reporter::from("towline.dev/install-plan-executor");
        Self {
            subscriptions: guest
                .watch(subscriptions.metadata_keys(&[TOWLINE_PREFIX, GENERATED_BY])),
            plans: guest.watch(plans.metadata_keys(&[TOWLINE_PREFIX])),
            csvs: guest.watch(csvs.metadata_keys(&[PROPERTIES_ANNOTATION])),
            groups: guest
                .watch(Watch::all().metadata_keys(&[TOWLINE_PREFIX, EXCLUDE_GLOBAL_ANNOTATION])),
            catalogs,
            summaries: Summaries::default(),
            policy: PolicyState::default(),
            observations: Tracked::default(),
            claims: Arc::default(),
            triggers: RetryTriggers::default(),
            resolutions_on_request: Semaphore::new(RESOLUTIONS_ON_REQUEST),
            recorder: Recorder::new(
                guest.client.clone(),
                Reporter { instance: Some("towline".to_owned()), ..reporter },
            ),
            guest,
        }
    }

    /// Waits until all four kinds have been listed. A kind that the cluster lacks is not an empty one.
    pub(crate) async fn ready(&self) {
        tokio::join!(
            self.subscriptions.until_served(),
            self.plans.until_served(),
            self.csvs.until_served(),
            self.groups.until_served()
        );
    }

    /// The namespace's Subscription to a package, without its status.
    pub(crate) fn subscription_to(
        &self,
        read: &Reads,
        namespace: &str,
        package: &str,
    ) -> Option<Subscription> {
        let mut subscriptions =
            self.subscriptions.specs(read, Scope::Namespace(namespace)).into_iter();
        subscriptions.find(|subscription| subscription.spec.name == package)
    }

    /// Whether a CSV exists. The reconcile that asks may be the one to create it.
    pub(crate) fn has_csv(&self, read: &Reads, namespace: &str, name: &str) -> bool {
        !self.csvs.pick(&read.children(), Scope::Object(namespace, name), |_| Some(())).is_empty()
    }

    /// The API server, under Towline's own identity.
    pub(crate) fn api(&self) -> Api {
        Api(self.guest.client.clone())
    }

    /// Does the work of a call within the guest's budget, a few calls at a time.
    pub(crate) async fn on_request<T: Send>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let _permit = self.resolutions_on_request.acquire().await;
        self.guest.budget().clone().run(work).await
    }

    /// What controllers have found out about a namespace.
    pub(crate) fn observations(&self, read: &Reads, namespace: &str) -> Arc<Observations> {
        let key = namespace.to_owned();
        self.observations
            .pick_in(read, &namespace.to_owned(), move |all| all.get(&key).cloned())
            .unwrap_or_default()
    }

    /// Ticks whenever an observation changes.
    pub(crate) fn observation_changes(
        &self,
    ) -> tokio::sync::watch::Receiver<impl Send + Sync + use<>> {
        self.observations.changes()
    }

    /// Edits the observations of a namespace, which starts a pass if they change.
    pub(crate) fn observe(&self, namespace: &str, edit: impl FnOnce(&mut Observations)) {
        self.observations.update_in(None, |all| {
            let old = all.remove(namespace).unwrap_or_default();
            let mut new = Observations::clone(&old);
            edit(&mut new);
            let changed = (new != *old).then(|| namespace.to_owned());
            all.extend(
                (new != Observations::default()).then(|| (namespace.to_owned(), Arc::new(new))),
            );
            changed
        });
    }

    /// Every CSV of the cluster, without its status.
    pub(crate) fn all_csvs(&self, read: &Reads) -> Vec<Arc<ClusterServiceVersion>> {
        self.csvs.specs(read, Scope::All).into_iter().map(Arc::new).collect()
    }

    /// Publishes an event. One that is lost is only logged: conditions hold the same facts.
    ///
    /// `csv` becomes its related object, so that events about different CSVs are not merged.
    pub(crate) async fn event(
        &self,
        object: &ObjectReference,
        csv: Option<&str>,
        type_: EventType,
        reason: &str,
        message: &str,
    ) {
        if self.guest.observing() {
            return;
        }
        let secondary = csv.map(|csv| ObjectReference {
            kind: Some("ClusterServiceVersion".to_owned()),
            name: Some(csv.to_owned()),
            uid: None,
            ..object.clone()
        });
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

/// The guest that a gRPC call names.
pub(crate) fn cluster_of(clusters: &Clusters, guest: &str) -> Result<Arc<Cluster>, tonic::Status> {
    clusters.get(guest).ok_or_else(|| {
        tonic::Status::unavailable(format!(
            "this replica does not hold guest {guest:?}, or has not read it yet"
        ))
    })
}
