//! Follows who manages one cluster, and claims the cluster when nobody else does.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep, timeout};
use towline_backoff::Backoff;
use towline_controller::{Fence, Link, Store, UNTRACKED, Watch};
use towline_kube_types::v1alpha1::{self, GuestMode};
use towline_server::describe;

use super::olm::Olm;
use super::record::{self, Holder, ManagerRecord};
use super::step::{self, Step};
use crate::ManagedCluster;
use crate::lease::member::LABEL;
use crate::verdict::{ManagedReason, Verdict};

/// The step in which a holder's silence is counted, and the shortest time between two writes of the record.
const TICK: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::new(TICK, Duration::from_secs(30)).with_jitter(0.0);
/// When the first lists take longer than this, the verdict says what holds them up.
const SLOW_START: Duration = Duration::from_secs(5);
/// An unreachable cluster must not delay the end of a worker. A successor then waits for the record to expire.
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

/// What a fleet knows about its own management cluster.
pub(crate) struct Management {
    pub(crate) guests: Store<v1alpha1::Guest>,
    pub(crate) client: kube::Client,
    pub(crate) uid: OnceCell<String>,
}

impl Management {
    /// The UID of the management cluster's `kube-system`. If it cannot be read, a successor only waits longer.
    async fn uid(&self) -> Option<&str> {
        let read = async || {
            let namespaces = Api::<Namespace>::all(self.client.clone());
            namespaces.get_metadata(record::NAMESPACE).await.map_err(drop)?.uid().ok_or(())
        };
        self.uid.get_or_try_init(read).await.ok().map(String::as_str)
    }

    /// The Guest that a record names, if it still exists.
    fn guest_of(&self, record: &ManagerRecord) -> Option<Arc<v1alpha1::Guest>> {
        let Holder::Fleet { guest, guest_uid, .. } = &record.holder else { return None };
        let (namespace, name) = guest.split_once('/')?;
        let guest = self.guests.get(UNTRACKED, namespace, name)?;
        (guest.metadata.uid.as_ref() == Some(guest_uid)).then_some(guest)
    }

    /// Whether the record was written for a Guest of this management cluster that has been deleted since.
    async fn has_deleted(&self, record: &ManagerRecord) -> bool {
        record.is_of_fleet()
            && self.guest_of(record).is_none()
            && self.uid().await == Some(&record.management_cluster)
    }

    /// Whether the record names another Guest of the same fleet as `ours`, and that Guest is still set to manage.
    async fn is_still_managing(&self, record: &ManagerRecord, ours: &Holder) -> bool {
        let Holder::Fleet { namespace, .. } = &record.holder else { return false };
        matches!(ours, Holder::Fleet { namespace: own, .. } if own == namespace)
            && self.guest_of(record).is_some_and(|guest| {
                guest.metadata.deletion_timestamp.is_none()
                    && guest.spec.mode == GuestMode::Manage
                    && !guest.spec.paused
            })
            && self.uid().await == Some(&record.management_cluster)
    }
}

/// The kinds of object that some work writes, which decides whom it could conflict with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// Operators and catalogs, which OLM and any other installation write too.
    Operators,
    /// Towline's own kinds, which only another installation that runs against this cluster writes too.
    /// Such work follows the record, and never writes it.
    OwnKinds,
}

/// This installation, as a candidate to manage one cluster.
pub(crate) struct Candidate<'a> {
    pub(crate) holder: Holder,
    pub(crate) subject: Subject,
    pub(crate) management: Option<&'a Management>,
    /// Until when this replica may write.
    pub(crate) lease: &'a watch::Receiver<Instant>,
    pub(crate) lease_duration: Duration,
}

/// How long another holder has given no sign of life.
#[derive(Default)]
struct Silence {
    /// The Leases of its replicas and their namespace, if it runs against this cluster.
    replicas: Option<(String, Store<Lease>)>,
    /// The resource versions of the record and of those Leases.
    versions: Vec<Option<String>>,
    length: Duration,
}

impl Silence {
    /// Resets the length when the record or the holder's Leases change, and whenever a change could have been missed.
    fn update(&mut self, guest: &ManagedCluster, other: Option<&ManagerRecord>) {
        match other.map(|record| &record.holder) {
            Some(Holder::Cluster { namespace }) => {
                if self.replicas.as_ref().is_none_or(|(watched, _)| watched != namespace) {
                    let leases =
                        Watch::all().namespace(namespace).labels(format!("{LABEL}=cluster"));
                    self.replicas = Some((namespace.clone(), guest.watch(leases)));
                }
            }
            _ => self.replicas = None,
        }
        let replicas = self.replicas.as_ref().map(|(_, leases)| leases);
        let versions = replicas
            .into_iter()
            .flat_map(|store| store.list(UNTRACKED))
            .map(|lease| lease.resource_version());
        let versions: Vec<_> = versions.chain(other.map(|record| record.version.clone())).collect();
        let may_have_missed = replicas.is_some_and(|leases| !leases.served(UNTRACKED))
            || guest.link.health.problem("/leases").is_some();
        if may_have_missed || versions != self.versions {
            (self.versions, self.length) = (versions, Duration::ZERO);
        }
    }
}

impl Candidate<'_> {
    /// Calls `report` with each verdict, and lets the guest's writes through once the cluster is ours.
    ///
    /// Whether a `ManagedCluster` is only observed is fixed when it is made. So this returns the first verdict that
    /// disagrees with that, and the caller restarts the work under the new verdict.
    pub(crate) async fn follow(
        &self,
        guest: &ManagedCluster,
        report: impl Fn(&Verdict),
    ) -> Verdict {
        let records: Store<Lease> =
            guest.watch(Watch::all().namespace(record::NAMESPACE).name(record::NAME));
        let olm = (self.subject == Subject::Operators)
            .then(|| Olm::watch(guest, towline_kube_types::olm_workload::CATALOG_OPERATOR));
        let listed = async || {
            records.ready().await;
            if let Some(olm) = &olm {
                tokio::join!(olm.deployments.ready(), olm.pods.ready());
            }
        };
        // Pods alone show whether OLM runs, so an account that may not list Deployments is not held up.
        let knows_enough = || {
            records.served(UNTRACKED) && olm.as_ref().is_some_and(|olm| olm.pods.served(UNTRACKED))
        };
        while timeout(SLOW_START, listed()).await.is_err() && !knows_enough() {
            let Verdict { reason, message } = Verdict::unconfirmed();
            let cause =
                guest.link.health.problem("").unwrap_or_else(|| "it is slow to answer".into());
            report(&Verdict::new(reason, format!("{message}: {cause}")));
        }

        let mut record_changes = records.changes();
        let mut olm_changes =
            olm.as_ref().map(|olm| (olm.deployments.changes(), olm.pods.changes()));
        let (mut silence, mut pace) =
            (Silence::default(), WritePace { next: None, backoff: BACKOFF });
        loop {
            let (verdict, waits) = if let Some(verdict) = olm.as_ref().and_then(Olm::verdict) {
                silence.update(guest, None);
                (Some(verdict), false)
            } else {
                self.advance(guest, &records, &mut silence, &mut pace).await
            };
            if let Some(verdict) = verdict {
                if verdict.only_observes() != guest.observing() {
                    return verdict;
                }
                if let Some(fence) = &guest.link.fence
                    && verdict.reason == ManagedReason::Managing
                {
                    fence.confirm();
                }
                report(&verdict);
            }
            let olm_event = async {
                let (deployments, pods) = olm_changes.as_mut()?;
                tokio::select! { tick = deployments.changed() => tick, tick = pods.changed() => tick }.ok()
            };
            // Ticks are counted instead of reading a clock, so that time in which this process was paused is left out.
            tokio::select! {
                () = sleep(TICK), if waits => silence.length += TICK,
                _ = record_changes.changed() => {}
                Some(()) = olm_event => {}
            }
        }
    }

    /// Takes the next step. Returns the verdict, unless a claim is pending, and whether to call again after a tick.
    async fn advance(
        &self,
        guest: &ManagedCluster,
        records: &Store<Lease>,
        silence: &mut Silence,
        pace: &mut WritePace,
    ) -> (Option<Verdict>, bool) {
        let lease = records.get(UNTRACKED, record::NAMESPACE, record::NAME);
        let record = lease.as_deref().and_then(ManagerRecord::read);
        let other = record.as_ref().filter(|record| !record.is_held_by(&self.holder));
        silence.update(guest, other);
        let mut step = step::next(record.as_ref(), &self.holder, silence.length);
        if let Some((management, other)) = self.management.zip(other) {
            if management.has_deleted(other).await {
                step = Step::Claim;
            } else if step == Step::Ask && management.is_still_managing(other, &self.holder).await {
                step = Step::Wait;
            }
        }
        if self.subject == Subject::OwnKinds {
            let local_holder = other.filter(|other| !other.is_of_fleet());
            let verdict = local_holder
                .filter(|_| step == Step::Wait)
                .map_or_else(Verdict::managing, yielding_to);
            return (Some(verdict), local_holder.is_some());
        }

        let current = other.map_or_else(Verdict::managing, yielding_to);
        match step {
            Step::Manage => {
                pace.backoff.reset();
                return (Some(current), false);
            }
            Step::Wait => return (Some(current), true),
            Step::Claim if !pace.allows() => return (None, true),
            Step::Answer | Step::Ask if !pace.allows() => return (Some(current), true),
            Step::Claim | Step::Answer | Step::Ask => {}
        }
        let write = async {
            let client = self.writer(&guest.link)?;
            match (step, &record) {
                (Step::Answer, Some(record)) => records.observe(record.answer(&client).await?),
                (Step::Ask, _) => drop(ManagerRecord::ask(&client).await?),
                _ => records.observe(self.claim(&client, lease.as_deref()).await?),
            }
            anyhow::Ok(())
        };
        let failure = write.await.err().filter(|error| !is_conflict(error));
        pace.written(failure.is_some() || step == Step::Claim);
        let failure = failure.as_ref().map(not_written);
        if step == Step::Claim {
            return (failure, true);
        }
        if let Some(Verdict { message, .. }) = failure {
            tracing::warn!(guest = guest.id, error = message, "cannot write the manager record");
        }
        (Some(current), true)
    }

    async fn claim(&self, client: &kube::Client, seen: Option<&Lease>) -> kube::Result<Lease> {
        let management_cluster = match self.management {
            Some(management) => management.uid().await,
            None => None,
        };
        // One duration passes before a crashed replica is replaced, and the second is for its successor to start.
        record::claim(client, seen, &self.holder, management_cluster, self.lease_duration * 2).await
    }

    /// Frees the cluster for another installation, if the record is ours. All work must have stopped.
    ///
    /// Returns whether the record is known not to be ours any longer.
    pub(crate) async fn release(&self, link: &Link) -> bool {
        let release = async {
            let client = self.writer(link)?;
            while let Some(record) = ManagerRecord::get(&client).await?
                && record.is_held_by(&self.holder)
            {
                match record.release(&client).await.map_err(anyhow::Error::from) {
                    Err(error) if is_conflict(&error) => sleep(TICK / 10).await,
                    outcome => return outcome,
                }
            }
            Ok(())
        };
        let outcome = timeout(RELEASE_LIMIT, release).await;
        let Err(error) = outcome.context("the API server did not answer in time").flatten() else {
            return true;
        };
        tracing::warn!(
            holder = self.holder.identity(),
            error = cause(&error),
            "cannot release the manager record, so a successor must wait for it"
        );
        false
    }

    /// Releases the record if an earlier worker has left it ours, and waits for the cluster to answer if need be.
    pub(crate) async fn release_leftover(&self, guest: &ManagedCluster) {
        let mut backoff = BACKOFF;
        loop {
            match ManagerRecord::get(&guest.client).await {
                Ok(Some(record)) if record.is_held_by(&self.holder) => {
                    if self.release(&guest.link).await {
                        return;
                    }
                }
                Ok(_) => return,
                // Credentials that are meant only for observing may lack the right.
                Err(kube::Error::Api(status)) if status.code == 403 => return,
                // The Guest's status already reports a cluster that does not answer.
                Err(_) => {}
            }
            sleep(backoff.fail()).await;
        }
    }

    /// A client for writing the record. The guest's own client refuses all writes until the record is ours.
    fn writer(&self, link: &Link) -> anyhow::Result<kube::Client> {
        link.fenced(Fence::new(self.lease.clone(), false)).client()
    }
}

/// Limits how often the record is written, since the cluster's administrator can cause writes by editing it.
struct WritePace {
    next: Option<Instant>,
    backoff: Backoff,
}

impl WritePace {
    fn allows(&self) -> bool {
        self.next.is_none_or(|next| next <= Instant::now())
    }

    /// Notes a write. The delay grows after a failure, and after a claim that the watch has not confirmed yet.
    fn written(&mut self, is_unconfirmed: bool) {
        if !is_unconfirmed {
            self.backoff.reset();
        }
        self.next = Some(Instant::now() + self.backoff.fail());
    }
}

fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

fn yielding_to(record: &ManagerRecord) -> Verdict {
    let remedy = if record.is_of_fleet() {
        format!(
            "delete that Guest or set its mode to Observe, or if that fleet is gone, delete the Lease {}/{}",
            record::NAMESPACE,
            record::NAME
        )
    } else {
        "stop that installation".to_owned()
    };
    let message = format!(
        "Towline only observes, because the cluster is managed by {record}; to hand the cluster over, {remedy}"
    );
    Verdict::new(ManagedReason::AnotherInstallation, message)
}

fn cause(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => format!("{:.300}", status.message),
        _ => format!("{:.300}", describe(&**error)),
    }
}

fn not_written(error: &anyhow::Error) -> Verdict {
    let cause = cause(error);
    let message = format!(
        "Towline writes nothing until it can name itself in the Lease {}/{}, which takes the rights to create and \
         patch it: {cause}",
        record::NAMESPACE,
        record::NAME
    );
    Verdict::new(ManagedReason::RecordNotWritten, message)
}
