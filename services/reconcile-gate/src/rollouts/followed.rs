//! Watches the UpgradePolicies of the management clusters that policies here follow.
//!
//! Their kubeconfigs are files, so that the gate needs no right to any Secret, and a policy can name only a cluster that
//! Towline's administrator has provided.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use towline_controller::{Informers, Link, Scope, UNTRACKED, Watch};
use towline_documents::read_file;
use towline_kube_types::v1alpha1::UpgradePolicy;
use towline_server::Tasks;
use towline_upgrade_policy::Reading;

const MAX_FILE_BYTES: usize = 1 << 20;
/// A mounted Secret changes with no event, so its files are read again this often.
const REREAD: Duration = Duration::from_secs(5);

/// What is known of one cluster's policies.
#[derive(Clone, Default)]
enum Listing {
    #[default]
    Connecting,
    Failed(String),
    /// Each by its name, or why it cannot be decoded.
    Listed(HashMap<String, Result<Arc<UpgradePolicy>, String>>),
}

/// The clusters that are watched. A watch ends when its cluster is no longer followed, or when this is dropped.
pub(super) struct FollowedClusters {
    folder: Option<PathBuf>,
    changed: Arc<Notify>,
    tasks: Tasks,
    watched: HashMap<String, (Arc<Mutex<Listing>>, AbortOnDropHandle<()>)>,
}

/// What was known of all of them at one moment.
pub(super) struct Listings(HashMap<String, Listing>);

impl FollowedClusters {
    /// `changed` is notified whenever what is known of a cluster changes.
    pub(super) fn new(folder: Option<PathBuf>, changed: Arc<Notify>, tasks: Tasks) -> Self {
        Self { folder, changed, tasks, watched: HashMap::new() }
    }

    /// Watches the clusters that these policies follow, and no others.
    pub(super) fn listings(&mut self, policies: &[Arc<UpgradePolicy>]) -> Listings {
        let followed = policies.iter().flat_map(|policy| &policy.spec.follow);
        let wanted: BTreeSet<_> = followed.map(|followed| &followed.cluster).collect();
        self.watched.retain(|cluster, _| wanted.contains(cluster));
        for cluster in wanted {
            self.watched.entry(cluster.clone()).or_insert_with(|| {
                let listing = Arc::<Mutex<Listing>>::default();
                let watcher = Watcher {
                    cluster: cluster.clone(),
                    folder: self.folder.clone(),
                    listing: Arc::clone(&listing),
                    changed: Arc::clone(&self.changed),
                    tasks: self.tasks.clone(),
                };
                let name = format!("the watch of the followed cluster {cluster}");
                (listing, AbortOnDropHandle::new(self.tasks.spawn(name, watcher.run())))
            });
        }
        Listings(
            self.watched
                .iter()
                .map(|(cluster, (listing, _))| (cluster.clone(), listing.lock().clone()))
                .collect(),
        )
    }
}

impl Listings {
    pub(super) fn read(&self, cluster: &str, policy: &str) -> Reading<'_> {
        match self.0.get(cluster) {
            None | Some(Listing::Connecting) => Reading::Connecting,
            Some(Listing::Failed(cause)) => Reading::Failed(cause.clone()),
            Some(Listing::Listed(policies)) => match policies.get(policy) {
                Some(Ok(object)) => Reading::Read(object),
                Some(Err(cause)) => Reading::Failed(format!("it cannot be decoded: {cause}")),
                None => Reading::Failed(
                    "that cluster has no such policy; make it, or correct spec.follow".to_owned(),
                ),
            },
        }
    }
}

struct Watcher {
    cluster: String,
    folder: Option<PathBuf>,
    listing: Arc<Mutex<Listing>>,
    changed: Arc<Notify>,
    tasks: Tasks,
}

impl Watcher {
    /// Starts afresh whenever the kubeconfig changes.
    async fn run(self) {
        let read = async || {
            let (folder, cluster) = (self.folder.clone(), self.cluster.clone());
            let text =
                tokio::task::spawn_blocking(move || kubeconfig(folder.as_deref(), &cluster)).await;
            text.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| format!("{error:#}"))
        };
        loop {
            let current = read().await;
            let watch = async {
                let cause = match &current {
                    Ok(text) => {
                        format!("its kubeconfig cannot be used: {:#}", self.watch(text).await)
                    }
                    Err(cause) => cause.clone(),
                };
                self.publish(Listing::Failed(cause));
                std::future::pending().await
            };
            let replaced = async {
                while read().await == current {
                    sleep(REREAD).await;
                }
            };
            tokio::select! { () = watch => {} () = replaced => {} }
        }
    }

    /// Returns only if it cannot begin.
    async fn watch(&self, kubeconfig: &str) -> anyhow::Error {
        self.publish(Listing::Connecting);
        loop {
            if let Err(error) = self.watch_until_recovery(kubeconfig).await {
                return error;
            }
        }
    }

    /// Ends when an outage does, since a watch that is resumed gives no sign that it has caught up.
    async fn watch_until_recovery(&self, kubeconfig: &str) -> anyhow::Result<()> {
        let link = Link::new(
            towline_fleet::parse_inline_kubeconfig(kubeconfig.as_bytes(), None)?,
            "reconcile-gate",
        )?;
        let informers = Informers::new(&link, link.client()?, &self.cluster, self.tasks.clone());
        let _stop = informers.stop.clone().drop_guard();
        let store = informers.watch(Watch::<UpgradePolicy>::all().metadata_keys(&[]));
        let (mut changes, mut observed) = (store.changes(), link.health.observed.subscribe());
        let (mut is_listed, mut has_failed) = (false, false);
        loop {
            match link.health.problem("/upgradepolicies") {
                Some(problem) => {
                    has_failed = true;
                    self.publish(Listing::Failed(problem));
                }
                None if !is_listed => {}
                None if has_failed => return Ok(()),
                None => {
                    let decoded = store
                        .list(UNTRACKED)
                        .into_iter()
                        .map(|policy| (policy.name_any(), Ok(policy)));
                    let others = store.undecodable(UNTRACKED, Scope::All).into_iter();
                    let others = others.map(|policy| {
                        (
                            policy.metadata.name.clone().unwrap_or_default(),
                            Err(policy.error.clone()),
                        )
                    });
                    self.publish(Listing::Listed(decoded.chain(others).collect()));
                }
            }
            tokio::select! {
                () = store.ready(), if !is_listed => is_listed = true,
                _ = changes.changed() => {}
                _ = observed.changed() => {}
            }
        }
    }

    fn publish(&self, listing: Listing) {
        *self.listing.lock() = listing;
        self.changed.notify_one();
    }
}

fn kubeconfig(folder: Option<&Path>, cluster: &str) -> anyhow::Result<String> {
    let folder = folder.context(
        "the gate has no kubeconfigs of other clusters; set the chart's followedClusters.secretName, or gate.followed_clusters",
    )?;
    // The CRD allows no other name, but a cluster's CRD may have been edited.
    ensure!(
        !cluster.starts_with('.') && !cluster.contains('/'),
        "{cluster:?} is not the name of a cluster"
    );
    let path = folder.join(cluster);
    read_file(&path, MAX_FILE_BYTES)
        .with_context(|| format!("cannot read its kubeconfig {}", path.display()))
}
