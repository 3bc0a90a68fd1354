//! The live state of one CatalogSource.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use towline_budget::{Exceeded, Meter, Raised};
use towline_catalog::Snapshot;
use towline_controller::{ObjectKey, Reads, Tracked};
use towline_fleet::LOCAL;
use towline_kube_types::olm::{CatalogSourceSpec, ConfigMapReference};
use towline_proto::v1::CatalogHealth;
use towline_proxy_dialer::Dialer;
use towline_server::{Pace, Tasks};

use crate::client::Target;
use crate::metrics;
use crate::packages::indexes::Packages;
use crate::pull::default_catalogs;
use crate::snapshots::{Charged, Snapshots};

/// Errors quote what a catalog sent, and go into status and every Watch message.
const MAX_ERROR_BYTES: usize = 2048;

/// Where a catalog's content comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// A running server. `spec.address` overrides `spec.image`, as in OLM.
    Address(String),
    Image,
    /// One of HyperShift's default catalogs, whose image the management cluster names.
    Default(&'static str),
    ConfigMap(String),
    /// Why the spec cannot be acted on.
    Invalid(String),
}

impl Origin {
    /// The address that the CatalogSource gives.
    pub(crate) fn address(&self) -> Option<String> {
        match self {
            Self::Address(address) => Some(address.clone()),
            Self::Default(name) => Some(format!("{name}:{}", default_catalogs::PORT)),
            _ => None,
        }
    }

    pub(crate) fn of(spec: &CatalogSourceSpec) -> Self {
        let invalid = |cause: &str| Self::Invalid(bounded(cause));
        match spec.source_type.as_str() {
            "grpc" if !spec.address.is_empty() => match Target::parse(&spec.address) {
                Ok(_) => Self::Address(spec.address.clone()),
                Err(error) => invalid(&format!("spec.address: {error}")),
            },
            "grpc" if !spec.image.is_empty() => Self::Image,
            "grpc" => invalid("sourceType grpc needs spec.image or spec.address: set one"),
            "configmap" | "internal" if spec.config_map.is_empty() => {
                invalid("spec.configMap is empty: name a ConfigMap")
            }
            "configmap" | "internal" => Self::ConfigMap(spec.config_map.clone()),
            other => invalid(&format!("spec.sourceType is {other:?}: use grpc or configmap")),
        }
    }
}

/// What a catalog's controller has set up in the cluster, for the CatalogSource's status.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setup {
    pub(crate) service: Service,
    /// A condition that keeps its status keeps its transition time, whatever is given here.
    pub(crate) conditions: Vec<Condition>,
    /// `None` keeps what the status has.
    pub(crate) polled: Option<Time>,
    pub(crate) config_map: Option<ConfigMapReference>,
    /// Shown in preference to the state's error, as it is likely the cause.
    pub(crate) fault: Option<Fault>,
}

impl Setup {
    pub(crate) fn new(service: Service) -> Self {
        Self { service, conditions: Vec::new(), polled: None, config_map: None, fault: None }
    }
}

/// Where packageserver finds a catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    /// At `spec.address`.
    Address,
    /// Behind this Service of the catalog's namespace.
    Pod { name: String, port: u16 },
    /// In this process, if that runs inside the cluster.
    Here,
}

/// A status reason and its message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) health: CatalogHealth,
    pub(crate) error: String,
    /// The last snapshot that loaded.
    pub(crate) snapshot: Option<Charged>,
    /// The server that it came from, if any.
    pub(crate) loaded_from: Option<String>,
    /// How often a server has been loaded.
    pub(crate) server_loads: u64,
    /// For a default catalog, how its last pull ended.
    pub(crate) pull: Option<Result<(), String>>,
    pub(crate) epoch: u64,
    /// How often one snapshot has replaced another.
    pub(crate) updates: u64,
    /// The server that is followed.
    pub(crate) address: Option<String>,
    pub(crate) setup: Option<Setup>,
    pub(crate) traceparent: Option<String>,
    /// Whether its CatalogSource is gone, or has a new `Catalog` because its UID or origin has changed.
    pub(crate) is_retired: bool,
}

/// What all the catalogs of one guest share.
pub(crate) struct Context {
    pub(crate) guest: String,
    pub(crate) dialer: Dialer,
    pub(crate) tasks: Tasks,
    pub(crate) snapshots: Arc<Snapshots>,
    /// Limits the rate of the replica's health checks.
    pub(crate) probes: Pace,
    pub(crate) changed: watch::Sender<()>,
    /// Locked while one of the guest's catalogs waits for a load permit, or has one.
    pub(crate) load_lock: Arc<tokio::sync::Mutex<()>>,
}

/// The state and the loader of one CatalogSource, for as long as that keeps its UID and its origin.
pub(crate) struct Catalog {
    pub(crate) key: ObjectKey,
    pub(crate) uid: String,
    pub(crate) origin: Origin,
    pub(crate) context: Arc<Context>,
    /// The value of [`State::updates`] that the status reflects.
    pub(crate) announced: AtomicU64,
    /// Whether the status has been written since this process began to serve the catalog to packageserver.
    pub(crate) announced_here: AtomicBool,
    pub(crate) redial: Notify,
    pub(crate) state: Tracked<State>,
    pub(crate) packages: Tracked<Packages>,
    /// The same packages. It is locked while they are being described.
    pub(crate) describing: tokio::sync::Mutex<Packages>,
    pub(super) follower: Mutex<FollowerTask>,
    /// Shows in the Guest's status that the last load did not fit its budget.
    refusal: Mutex<Option<Raised>>,
}

pub(super) enum FollowerTask {
    Idle,
    Running { address: String, _task: AbortOnDropHandle<()> },
    Retired,
}

impl Catalog {
    /// `before` is the catalog that the same CatalogSource had with another origin. Its content is carried over.
    pub(crate) fn start(
        read: &Reads,
        key: ObjectKey,
        uid: String,
        origin: Origin,
        context: Arc<Context>,
        before: Option<&Self>,
    ) -> Arc<Self> {
        let (health, error, before) = match &origin {
            Origin::Invalid(cause) => (CatalogHealth::Invalid, cause.clone(), None),
            _ => (CatalogHealth::Loading, String::new(), before),
        };
        let carry = |before: &Self| {
            let packages = before.packages.pick(&read.children(), Packages::clone);
            (before.state(&read.children()), packages)
        };
        let (State { snapshot, loaded_from, server_loads, .. }, packages) =
            before.map(carry).unwrap_or_default();
        let setup = matches!(origin, Origin::Address(_)).then(|| Setup::new(Service::Address));
        let state = State {
            health,
            error,
            snapshot,
            loaded_from,
            server_loads,
            epoch: next_epoch(),
            setup,
            ..State::default()
        };
        Arc::new(Self {
            key,
            uid,
            origin,
            context,
            announced: AtomicU64::new(0),
            announced_here: AtomicBool::new(false),
            redial: Notify::new(),
            state: Tracked::new(state),
            packages: Tracked::new(packages.clone()),
            describing: packages.into(),
            follower: Mutex::new(FollowerTask::Idle),
            refusal: Mutex::default(),
        })
    }

    pub(crate) fn state(&self, read: &Reads) -> State {
        self.state.pick(read, State::clone)
    }

    /// The last snapshot that loaded.
    pub(crate) fn snapshot(&self, read: &Reads) -> Option<Charged> {
        self.state.pick(&read.children(), |state| state.snapshot.clone())
    }

    pub(crate) fn setup(&self, read: &Reads) -> Option<Setup> {
        self.state.pick(&read.children(), |state| state.setup.clone())
    }

    pub(crate) fn has_error(&self, read: &Reads) -> bool {
        self.state.pick(&read.children(), |state| !state.error.is_empty())
    }

    pub(crate) fn unfollow(&self) {
        let mut follower = self.follower.lock();
        if matches!(*follower, FollowerTask::Running { .. })
            && !matches!(self.origin, Origin::Address(_))
        {
            *follower = FollowerTask::Idle;
            self.update(|state| state.address = None);
        }
    }

    /// Dials the followed address afresh and reloads, as another server may be behind it now.
    pub(crate) fn reconnect(&self) {
        self.redial.notify_one();
    }

    /// Marks the catalog as retired, and ends the follower task, which would otherwise keep it alive.
    pub(crate) fn retire(&self) {
        *self.follower.lock() = FollowerTask::Retired;
        *self.refusal.lock() = None;
        self.state.update(|state| state.is_retired = true);
    }

    /// Starts charging a load to the guest's budget.
    pub(crate) fn meter(&self) -> Meter {
        Meter::new(&self.context.tasks.budget)
    }

    /// Ends the load that `meter` was for, and charges the snapshot that it has made instead.
    pub(crate) fn charge<E>(
        &self,
        meter: &Meter,
        loaded: Result<Arc<Snapshot>, E>,
        refused: impl FnOnce(Exceeded) -> E,
    ) -> Result<Charged, E> {
        meter.finish();
        let (budget, mut refusal) = (&self.context.tasks.budget, meter.refusal());
        let charge = |snapshot| {
            Charged::new(snapshot, budget).map_err(|error| refused(refusal.insert(error).clone()))
        };
        let outcome = loaded.and_then(charge);
        *self.refusal.lock() = refusal.and_then(|refusal| budget.raise(&refusal));
        outcome
    }

    /// Refuses an update that leaves out, as invalid, a package that is being served.
    pub(crate) fn check_update(&self, read: &Reads, update: &Snapshot) -> Result<(), String> {
        self.snapshot(read).map_or(Ok(()), |serving| check_update(&serving, update))
    }

    /// Marks the catalog as ready, with content that was read here.
    pub(crate) fn publish(&self, snapshot: Charged) {
        self.publish_from(snapshot, None);
    }

    /// Like [`Self::publish`], for content that may have come from the server at an address.
    pub(super) fn publish_from(&self, snapshot: Charged, server: Option<&str>) {
        *self.refusal.lock() = None;
        let digest = snapshot.digest();
        let changed = self.update(|state| {
            if state.health != CatalogHealth::Ready {
                state.epoch = next_epoch();
            }
            state.server_loads += u64::from(server.is_some());
            state.loaded_from = server.map(str::to_owned);
            let before = state.snapshot.replace(snapshot);
            state.updates += u64::from(before.is_some_and(|before| before.digest() != digest));
            (state.health, state.error) = (CatalogHealth::Ready, String::new());
        });
        if changed {
            tracing::info!(guest = self.context.guest, catalog = %self.key, %digest, "catalog is ready");
            if self.context.guest == LOCAL {
                towline_server::metrics::CATALOG_SOURCE_SNAPSHOTS
                    .increment(&metrics::labels(&self.key));
            }
        }
    }

    /// Marks the catalog as failing.
    pub(crate) fn fail(&self, error: impl Display) {
        self.set_error(error, |_| CatalogHealth::Failing);
    }

    /// Reports that an update is unusable. The last good snapshot goes on serving, if there is one.
    pub(crate) fn refuse(&self, error: impl Display) {
        self.set_error(error, |state| {
            if state.snapshot.is_some() { CatalogHealth::Ready } else { CatalogHealth::Failing }
        });
    }

    /// Like [`Self::refuse`], for a catalog whose last good snapshot was loaded by an earlier process.
    pub(crate) fn restore(&self, snapshot: Charged, error: impl Display) {
        let (digest, error) = (snapshot.digest(), bounded(&error.to_string()));
        self.update(|state| {
            (state.snapshot, state.epoch) = (Some(snapshot), next_epoch());
            (state.health, state.error) = (CatalogHealth::Ready, error.clone());
        });
        tracing::warn!(guest = self.context.guest, catalog = %self.key, %digest, error, "catalog is served from the cache");
    }

    fn set_error(&self, error: impl Display, health: impl FnOnce(&State) -> CatalogHealth) {
        let error = bounded(&error.to_string());
        if self.update(|state| (state.health, state.error) = (health(state), error.clone())) {
            tracing::warn!(guest = self.context.guest, catalog = %self.key, error, "catalog cannot be read");
        }
    }

    /// Tells clients that what failed for this catalog is worth trying again at once.
    pub(crate) fn renew_epoch(&self) {
        self.update(|state| state.epoch = next_epoch());
    }

    pub(crate) fn record_pull(&self, outcome: Result<(), String>) {
        self.update(|state| state.pull = Some(outcome));
    }

    pub(crate) fn record_setup(&self, mut setup: Setup) {
        if let Some(fault) = &mut setup.fault {
            fault.message = bounded(&fault.message);
        }
        self.update(|state| state.setup = Some(setup));
    }

    /// Returns whether clients can see a change.
    pub(super) fn update(&self, edit: impl FnOnce(&mut State)) -> bool {
        let visible = |state: &State| {
            (
                state.health,
                state.error.clone(),
                state.epoch,
                state.pull.clone(),
                state.snapshot.as_ref().map(|snapshot| snapshot.digest()),
            )
        };
        let mut changed = false;
        self.state.update(|state| {
            let before = visible(state);
            edit(state);
            changed = visible(state) != before;
            if changed {
                state.traceparent = towline_server::trace::traceparent();
            }
        });
        if changed {
            self.context.changed.send_replace(());
        }
        changed
    }
}

/// Refuses an update that leaves out, as invalid, a package of `serving`.
pub(crate) fn check_update(serving: &Snapshot, update: &Snapshot) -> Result<(), String> {
    let Some(omissions) = update.omissions() else { return Ok(()) };
    match omissions.packages.iter().find(|name| serving.graph().package(name).is_some()) {
        Some(name) => Err(format!("the update breaks package {name:?}: {}", omissions.message)),
        None => Ok(()),
    }
}

pub(crate) fn bounded(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_ERROR_BYTES)].to_owned()
}

/// A new epoch. Epochs start from the clock, so that neither a restart nor another replica repeats one.
fn next_epoch() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max(jiff::Timestamp::now().as_microsecond().unsigned_abs(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}
