//! Watches the management cluster's policies and FleetSubscriptions, and the Guests' labels that they select by, once for each replica.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use towline_backoff::Backoff;
use towline_controller::{ObjectKey, Scope, Store, UNTRACKED, Watch};
use towline_fleet::LOCAL;
use towline_fleet_subscription::Template;
use towline_kube_types::v1alpha1::{FleetSubscription, Guest, UpgradePolicy, UpgradePolicyStatus};
use towline_subscriptions::rules::Rules;
use towline_upgrade_policy::Policy;

/// After this long without a list, guests are told that the policies are unknown.
const LIST_TIME_LIMIT: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_mins(1));

#[derive(Default)]
struct Snapshot {
    /// Each with its UID.
    policies: Vec<(String, Arc<Policy>)>,
    fleet_subscriptions: Vec<Arc<Template>>,
    /// By the guest's id. Only read while there is a policy or a FleetSubscription.
    labels: HashMap<String, BTreeMap<String, String>>,
    unknown: Option<String>,
}

/// Every FleetSubscription, and the labels by which they select one guest.
#[derive(Clone, Default)]
pub(crate) struct FleetView {
    pub(crate) templates: Vec<Arc<Template>>,
    pub(crate) labels: BTreeMap<String, String>,
}

/// The last snapshot outlasts the watches, which start afresh whenever replicas come or go.
#[derive(Default)]
pub(crate) struct Source(watch::Sender<Option<Snapshot>>);

impl Source {
    /// Follows the management cluster until this future is dropped.
    pub(crate) async fn run(&self, management: &towline_fleet::ManagedCluster, fleet: bool) {
        let policies = management.watch(Watch::all().shape(|policy: &mut UpgradePolicy| {
            policy.status = policy.status.take().and_then(exclusions_alone);
            true
        }));
        let changed = Arc::new(Notify::new());
        let declared = fleet.then(|| watch_fleet_subscriptions(management, &changed));
        self.await_list(&policies, management).await;
        let wake = Arc::clone(&changed);
        policies.on_transition(move |old, new| {
            let identity = |policy: &UpgradePolicy| {
                (policy.uid(), policy.metadata.generation, policy.status.clone())
            };
            if old.map(identity) != new.map(identity) {
                wake.notify_one();
            }
        });
        let wake = Arc::clone(&changed);
        policies.on_metadata(move |old, new| {
            // Only an object that cannot be decoded is without a resource version.
            if old.into_iter().chain(new).any(|metadata| metadata.resource_version.is_none()) {
                wake.notify_one();
            }
        });

        let mut guests: Option<Store<PartialObjectMeta<Guest>>> = None;
        loop {
            let was_listed = declared.as_ref().is_some_and(|store| store.served(UNTRACKED));
            // Policies do not wait for this list, so until it arrives the last one stands.
            let fleet_subscriptions: Vec<_> = match declared.as_ref().filter(|_| was_listed) {
                Some(store) => store
                    .list(UNTRACKED)
                    .iter()
                    .map(|object| Arc::new(Template::new(object)))
                    .collect(),
                None => self
                    .0
                    .borrow()
                    .iter()
                    .flat_map(|last| last.fleet_subscriptions.clone())
                    .collect(),
            };
            if fleet
                && guests.is_none()
                && !(policies.list(UNTRACKED).is_empty() && fleet_subscriptions.is_empty())
            {
                let store = guests.insert(management.watch(Watch::all()));
                store.ready().await;
                let wake = Arc::clone(&changed);
                store.on_transition(move |old, new| {
                    if old.map(ResourceExt::labels) != new.map(ResourceExt::labels) {
                        wake.notify_one();
                    }
                });
            }
            let listed = policies.list(UNTRACKED);
            if fleet && guests.is_none() && !listed.is_empty() {
                continue;
            }
            let labelled = |guest: &PartialObjectMeta<Guest>| {
                Some((ObjectKey::of(&guest.metadata).to_string(), guest.labels().clone()))
            };
            let labels =
                guests.iter().flat_map(|guests| guests.pick(UNTRACKED, Scope::All, labelled));
            let unreadable = policies.undecodable(UNTRACKED, Scope::All).into_iter().next();
            self.0.send_replace(Some(Snapshot {
                policies: listed
                    .iter()
                    .map(|policy| (policy.uid().unwrap_or_default(), Arc::new(Policy::new(policy))))
                    .collect(),
                fleet_subscriptions,
                labels: labels.chain([(LOCAL.to_owned(), BTreeMap::new())]).collect(),
                unknown: unreadable.map(|policy| {
                    let name = policy.metadata.name.as_deref().unwrap_or_default();
                    format!("UpgradePolicy {name} cannot be read: {}", policy.error)
                }),
            }));
            match declared.as_ref().filter(|_| !was_listed) {
                Some(store) => {
                    tokio::select! { () = changed.notified() => {} () = store.until_served() => {} }
                }
                None => changed.notified().await,
            }
        }
    }

    /// Waits for the first list. RBAC refuses a list even if the kind does not exist, so discovery tells the two apart.
    async fn await_list(
        &self,
        policies: &Store<UpgradePolicy>,
        management: &towline_fleet::ManagedCluster,
    ) {
        let mut limit = LIST_TIME_LIMIT;
        while timeout(limit.fail(), policies.ready()).await.is_err() {
            let served =
                match management.client.list_api_group_resources("towline.dev/v1alpha1").await {
                    Ok(list) => {
                        list.resources.iter().any(|resource| resource.name == "upgradepolicies")
                    }
                    Err(kube::Error::Api(status)) if status.code == 404 => false,
                    Err(_) => continue,
                };
            let cause = "it cannot list upgradepolicies.towline.dev; grant install-plan-executor list and watch";
            let unknown = served.then(|| cause.to_owned());
            self.0.send_if_modified(|snapshot| {
                let is_current = snapshot
                    .as_ref()
                    .is_some_and(|old| old.unknown == unknown || !old.labels.is_empty());
                if !is_current {
                    *snapshot = Some(Snapshot { unknown, ..Snapshot::default() });
                }
                !is_current
            });
        }
    }

    /// Calls `take` with a guest's rules once they are known, and whenever they may have changed.
    pub(super) async fn follow(&self, guest: &str, take: impl Fn(Rules)) {
        let mut snapshots = self.0.subscribe();
        loop {
            let rules =
                snapshots.borrow_and_update().as_ref().and_then(|snapshot| snapshot.rules(guest));
            rules.into_iter().for_each(&take);
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }

    /// Calls `take` with the FleetSubscriptions and a guest's labels whenever either has changed.
    pub(crate) async fn follow_fleet(&self, guest: &str, take: impl Fn(FleetView)) {
        let (mut snapshots, mut last) = (self.0.subscribe(), None);
        loop {
            let view = snapshots.borrow_and_update().as_ref().and_then(|snapshot| {
                let templates = snapshot.fleet_subscriptions.clone();
                let labels = snapshot
                    .labels
                    .get(guest)
                    .cloned()
                    .or(templates.is_empty().then(BTreeMap::new))?;
                Some(FleetView { templates, labels })
            });
            if let Some(view) = view {
                let versions: Vec<_> = view
                    .templates
                    .iter()
                    .map(|template| (template.uid.clone(), template.generation))
                    .collect();
                if last.replace((versions, view.labels.clone())) != last {
                    take(view);
                }
            }
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }
}

/// Of a status, only the halts matter here, and the halts and bans of the policies that it follows.
fn exclusions_alone(
    UpgradePolicyStatus { mut rollouts, mut followed, .. }: UpgradePolicyStatus,
) -> Option<UpgradePolicyStatus> {
    rollouts.retain(|rollout| rollout.halt.is_some());
    for policy in &mut followed {
        (policy.state, policy.message) = Default::default();
        policy.packages.retain_mut(|package| {
            package.finished.clear();
            !(package.halted.is_empty() && package.banned.is_empty())
        });
    }
    followed.retain(|policy| !policy.packages.is_empty());
    (!(rollouts.is_empty() && followed.is_empty())).then(|| UpgradePolicyStatus {
        rollouts,
        followed,
        ..Default::default()
    })
}

fn watch_fleet_subscriptions(
    management: &towline_fleet::ManagedCluster,
    changed: &Arc<Notify>,
) -> Store<FleetSubscription> {
    let store = management.watch(Watch::all().metadata_keys(&[]).shape(
        |object: &mut FleetSubscription| {
            object.status = None;
            true
        },
    ));
    let wake = Arc::clone(changed);
    store.on_transition(move |old, new| {
        let identity = |object: &FleetSubscription| (object.uid(), object.metadata.generation);
        if old.map(identity) != new.map(identity) {
            wake.notify_one();
        }
    });
    store
}

impl Snapshot {
    /// `None` while the guest's labels have yet to arrive.
    fn rules(&self, guest: &str) -> Option<Rules> {
        let mut rules = Rules { unknown: self.unknown.clone(), ..Rules::default() };
        for (uid, policy) in &self.policies {
            if policy.selects(self.labels.get(guest)?) {
                rules.identity.push((uid.clone(), policy.generation()));
                rules.policies.push(Arc::clone(policy));
            }
        }
        Some(rules)
    }
}
