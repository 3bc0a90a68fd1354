//! The Guests of a fleet: which there are, and how each becomes a [`Guest`](crate::Guest) to work on.

mod checks;
mod credentials;
mod kubeconfig;
mod route;
mod signals;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use towline_contracts::v1::GuestCheck;
use towline_resources::olm_workload::{self, OlmDeployment};
use towline_resources::v1alpha1::{self, GuestMode, GuestSpec};
use towline_service::{Pace, Turn};

use self::credentials::{Credentials, Reader};
use self::signals::Signals;
use crate::api::fence::Fence;
use crate::api::transport::{Link, PING_INTERVAL};
use crate::coordinator::{Context, serve};
use crate::reports::{Reports, Sheet};
use crate::{Guest, LOCAL, Store, Watch};

/// Changes within this time are handled together, since each one walks the whole fleet.
const BATCH: Duration = Duration::from_millis(20);
/// To all guests' API servers together. Waking for each is most of what an idle guest costs.
const PINGS_PER_SECOND: u32 = 20;
/// All at once, a thousand guests would time each other out, and the replica's Lease with them.
const STARTS_AT_ONCE: usize = 32;
/// A guest that takes longer to answer goes on, but no longer holds up others.
const START_LENGTH: Duration = Duration::from_secs(2);

/// One Guest, as far as a change to it calls for a fresh start.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub(crate) id: String,
    guest: Arc<v1alpha1::Guest>,
    olm_runs: bool,
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.guest.metadata, &other.guest.metadata);
        (&ours.uid, ours.generation, self.olm_runs)
            == (&theirs.uid, theirs.generation, other.olm_runs)
    }
}

/// Why a Guest cannot be worked on.
#[derive(Clone, Debug, PartialEq)]
struct Unusable {
    reason: &'static str,
    message: String,
}

pub(crate) struct Roster {
    guests: Store<v1alpha1::Guest>,
    olm_deployments: Store<OlmDeployment>,
    olm_pods: Store<PartialObjectMeta<Pod>>,
    reader: Reader,
    starts: Arc<Semaphore>,
    pings: Pace,
    tunnels: Pace,
    changed: Arc<Notify>,
    pub(crate) reports: Reports,
}

impl Roster {
    pub(crate) fn start(home: &Link) -> anyhow::Result<Self> {
        let (client, forever) = (home.client()?, CancellationToken::new());
        let pods = Watch::all()
            .labels(olm_workload::POD_LABEL)
            .fields("status.phase!=Succeeded,status.phase!=Failed");
        let deployments = Watch::all().name(olm_workload::NAME);
        let roster = Self {
            guests: Store::start(
                Watch::all(),
                client.clone(),
                home.health.clone(),
                LOCAL,
                &forever,
            ),
            olm_deployments: Store::start(
                deployments,
                client.clone(),
                home.health.clone(),
                LOCAL,
                &forever,
            ),
            olm_pods: Store::start(pods, client.clone(), home.health.clone(), LOCAL, &forever),
            reader: Reader {
                secrets: Signals::start::<Secret>(&client, home),
                config_maps: Signals::start::<ConfigMap>(&client, home),
                client,
            },
            starts: Arc::new(Semaphore::new(STARTS_AT_ONCE)),
            pings: Pace::new(PING_INTERVAL, PINGS_PER_SECOND),
            tunnels: checks::tunnel_pace(),
            changed: Arc::default(),
            reports: Reports::default(),
        };
        let changed = Arc::clone(&roster.changed);
        roster.guests.on_transition(move |old, new| {
            let version = |guest: &v1alpha1::Guest| (guest.uid(), guest.metadata.generation);
            if old.map(version) != new.map(version) {
                changed.notify_one();
            }
        });
        let (changed, mut deployments, mut pods) = (
            Arc::clone(&roster.changed),
            roster.olm_deployments.changes(),
            roster.olm_pods.changes(),
        );
        tokio::spawn(async move {
            while tokio::select! { tick = deployments.changed() => tick, tick = pods.changed() => tick }.is_ok() {
                changed.notify_one();
            }
        });
        Ok(roster)
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
        // Dropping this future is harmless: the coordinator looks at the roster whenever it wakes.
        sleep(BATCH).await;
    }

    pub(crate) fn assignments(&self) -> impl Iterator<Item = Assignment> {
        let known = self.olm_deployments.served() && self.olm_pods.served();
        let wanted = move |guest: &Arc<v1alpha1::Guest>| {
            !guest.spec.paused
                && guest.metadata.deletion_timestamp.is_none()
                && (known || !guest.spec.yield_to_olm)
        };
        self.guests.list().into_iter().filter(wanted).map(|guest| {
            let namespace = guest.namespace().unwrap_or_default();
            let olm_runs = guest.spec.yield_to_olm
                && (self
                    .olm_deployments
                    .get(&namespace, olm_workload::NAME)
                    .is_some_and(|olm| olm.wants_pods())
                    || !self.olm_pods.in_namespace(&namespace).is_empty());
            Assignment { id: format!("{namespace}/{}", guest.name_any()), guest, olm_runs }
        })
    }

    /// Works on one Guest until `stop`, starting afresh whenever its credentials change.
    pub(crate) async fn hold(
        &self,
        context: &Context,
        assignment: &Assignment,
        lease: &watch::Receiver<Instant>,
        stop: &CancellationToken,
    ) {
        let pings = self.pings.join();
        stop.run_until_cancelled(self.reader.secrets.settled()).await;
        let place = stop.run_until_cancelled(Arc::clone(&self.starts).acquire_owned()).await;
        let mut turn = Some(Turn::new(place, START_LENGTH));
        let mut source = self.reader.follow(&assignment.guest);
        let mut next = stop.run_until_cancelled(source.read(None)).await;
        while let Some(credentials) = next {
            let facts = self
                .reports
                .open(&assignment.id, assignment.guest.metadata.generation.unwrap_or_default());
            let changed = stop.run_until_cancelled(source.until_other_than(&credentials));
            let guest = match &credentials {
                Ok(credentials) => {
                    let (lease, facts) = (lease.clone(), Arc::clone(&facts));
                    assignment.connect(context, credentials, lease, facts, pings.interval())
                }
                Err(unusable) => Err(unusable.clone()),
            };
            let turn = turn.take();
            next = match guest {
                Ok(guest) => {
                    let (guest, setup) = (Arc::new(guest), assignment.setup());
                    guest.report(|facts| facts.setup = Some(setup));
                    let proxied = assignment
                        .guest
                        .spec
                        .proxy
                        .as_ref()
                        .is_some_and(|proxy| !proxy.url.is_empty());
                    let until = async {
                        tokio::select! {
                                                    next = changed => next,
                        () = checks::first_answer(&guest, turn) => None,
                                                    () = checks::api_server(&guest) => None,
                                                    () = checks::tunnel(&guest, &self.tunnels), if proxied && context.probes_tunnels => None,
                                                }
                    };
                    serve(Arc::clone(&guest), &context.duties.each_guest, Box::pin(until)).await
                }
                Err(Unusable { reason, message }) => {
                    drop(turn);
                    tracing::warn!(
                        guest = assignment.id,
                        reason,
                        error = message,
                        "a Guest cannot be used"
                    );
                    facts.update(|facts| {
                        facts.setup = Some(GuestCheck { ok: false, reason: reason.into(), message })
                    });
                    changed.await
                }
            };
        }
    }
}

impl Assignment {
    fn setup(&self) -> GuestCheck {
        let (reason, message) = match self.guest.spec.mode {
            GuestMode::Observe => ("Observing", "spec.mode is Observe"),
            GuestMode::Manage if self.olm_runs => (
                "OLMIsRunning",
                "OLM's catalog-operator runs in this namespace; `towline guest adopt` scales it to zero",
            ),
            GuestMode::Manage => ("Managing", "Towline installs and upgrades operators"),
        };
        GuestCheck { ok: true, reason: reason.into(), message: message.into() }
    }

    fn connect(
        &self,
        context: &Context,
        credentials: &Credentials,
        lease: watch::Receiver<Instant>,
        facts: Arc<Sheet>,
        ping_interval: Duration,
    ) -> Result<Guest, Unusable> {
        let spec: &GuestSpec = &self.guest.spec;
        let fence = Fence::new(lease, spec.mode == GuestMode::Observe || self.olm_runs);
        let connect = || {
            let config =
                kubeconfig::parse(&credentials.kubeconfig, spec.api_server_host.as_deref())?;
            let mut link = Link::new(config, &context.who)?.fenced(fence);
            link.ping_interval = ping_interval;
            anyhow::Ok((link.client()?, link))
        };
        let (client, link) = connect().map_err(|error| Unusable {
            reason: "KubeconfigRefused",
            message: format!(
                "the kubeconfig in Secret {}: {error:#}",
                spec.kubeconfig_secret_ref.name
            ),
        })?;
        let (dialer, registry_dialer) =
            route::dialers(context, &spec.proxy.clone().unwrap_or_default(), credentials, &client)
                .map_err(|error| Unusable {
                    reason: "ProxyInvalid",
                    message: format!("spec.proxy: {error:#}"),
                })?;
        Ok(Guest {
            id: self.id.clone(),
            client,
            dialer,
            registry_dialer,
            global_catalog_namespace: spec.global_catalog_namespace.clone(),
            cluster_operator: spec.cluster_operator.clone(),
            link,
            gate: context.gate.clone(),
            share: None,
            facts,
            released: CancellationToken::new(),
        })
    }
}
