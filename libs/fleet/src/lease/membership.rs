//! Renews this replica's Lease, deletes those of dead replicas, and publishes what this replica may work on.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_budget::Degradations;
use towline_controller::{Informers, Link, Store, UNTRACKED, Watch};
use towline_server::{Tasks, describe};

use super::member::{LABEL, Member};
use super::presence;
use super::view::View;
use crate::{LOCAL, Verdict};

const RETRY: Duration = Duration::from_millis(500);
const EVICTION_CHECK: Duration = Duration::from_millis(250);
const LEAVE_LIMIT: Duration = Duration::from_secs(1);

/// This replica's membership. It lasts for as long as one Lease does.
#[derive(Clone, Debug)]
pub(crate) struct MemberState {
    pub(crate) view: View,
    pub(crate) valid_until: watch::Receiver<Instant>,
    /// The coordinator sends here the members whose keys it has stopped working on.
    pub(crate) yielded: watch::Sender<BTreeSet<String>>,
}

/// Whether this replica has a Lease that has not lapsed.
pub(crate) fn is_valid(member_state: &watch::Receiver<Option<MemberState>>) -> bool {
    member_state.borrow().as_ref().is_some_and(|state| *state.valid_until.borrow() > Instant::now())
}

pub(crate) struct Membership {
    api: Api<Lease>,
    leases: Store<Lease>,
    mode: &'static str,
    /// The fields that each of this replica's Leases starts with. The name is used as a prefix.
    template: Member,
    pub(crate) members: watch::Sender<Vec<Member>>,
    pub(crate) member_state: watch::Sender<Option<MemberState>>,
    /// What the Lease gives as [`Member::unmanaged`].
    pub(crate) unmanaged: watch::Sender<Option<Verdict>>,
    /// What the Lease gives as [`Member::packages_address`].
    pub(crate) packages_address: watch::Sender<Option<IpAddr>>,
    /// Each renewal gives the first of these as [`Member::degraded`].
    pub(crate) degradations: Degradations,
}

impl Membership {
    pub(crate) fn new(
        link: &Link,
        namespace: &str,
        fleet: bool,
        template: Member,
        tasks: &Tasks,
    ) -> anyhow::Result<Self> {
        // Leases have a connection of their own, so that other work cannot delay a renewal.
        let client = link.client()?;
        let mode = if fleet { "fleet" } else { "cluster" };
        let watch = Watch::all().namespace(namespace).labels(format!("{LABEL}={mode}"));
        Ok(Self {
            leases: Informers::new(link, client.clone(), LOCAL, tasks.clone()).watch(watch),
            api: Api::namespaced(client, namespace),
            mode,
            template,
            members: watch::Sender::default(),
            member_state: watch::Sender::default(),
            unmanaged: watch::Sender::default(),
            packages_address: watch::Sender::default(),
            degradations: Degradations::default(),
        })
    }

    /// Stays a member until `leave` is cancelled, by which time all work must have stopped.
    pub(crate) async fn run(&self, leave: &CancellationToken) {
        while !leave.is_cancelled() {
            let name = format!("{}-{:012x}", self.template.name, fastrand::u64(..1 << 48));
            let presence = presence::claim(&name);
            let network = if presence.is_some() { presence::network() } else { String::new() };
            let me = Member { name, network, ..self.template.clone() };
            let (valid_until, yielded) =
                (watch::Sender::new(Instant::now()), watch::Sender::default());
            tokio::select! {
                () = self.keep(me.clone(), &valid_until, yielded.subscribe()) => {
                    tracing::warn!(lease = me.name, "this replica's Lease is gone; it has stopped work and joins again");
                }
                () = self.follow(&me.name, &valid_until, &yielded) => {}
                () = self.evict(&me) => {}
                () = leave.cancelled() => {
                    let _ = timeout(LEAVE_LIMIT, self.api.delete(&me.name, &DeleteParams::default())).await;
                }
            }
            valid_until.send_replace(Instant::now());
            self.member_state.send_replace(None);
        }
    }

    /// Creates and renews the Lease. Returns when it has been deleted.
    async fn keep(
        &self,
        mut me: Member,
        valid_until: &watch::Sender<Instant>,
        mut yielded: watch::Receiver<BTreeSet<String>>,
    ) {
        let (mut failing, mut unmanaged) = (false, self.unmanaged.subscribe());
        let mut packages_address = self.packages_address.subscribe();
        loop {
            me.packages_address = *packages_address.borrow_and_update();
            me.unmanaged.clone_from(&unmanaged.borrow_and_update());
            me.degraded = self.degradations.first();
            me.yielded.clone_from(&yielded.borrow_and_update());
            let sent = Instant::now();
            let outcome = timeout(me.duration / 3, self.write(&me)).await;
            let mut pause = me.duration / 5;
            match outcome.map_err(|elapsed| kube::Error::Service(elapsed.into())).flatten() {
                Ok(lease) => {
                    me.joined = Member::read(&lease).joined;
                    valid_until.send_replace(sent + me.duration * 2 / 3);
                    failing = false;
                }
                Err(kube::Error::Api(status)) if me.joined.is_some() && status.is_not_found() => {
                    return;
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        let (lease, error) =
                            (format!("{}/{}", self.api.resource_url(), me.name), describe(&error));
                        tracing::error!(
                            lease,
                            error,
                            "cannot write this replica's Lease, and no work is done without it"
                        );
                    }
                    pause = RETRY.min(pause);
                }
            }
            tokio::select! {
                () = sleep(pause) => {}
                _ = yielded.changed(), if !failing => {}
                _ = unmanaged.changed(), if !failing => {}
                _ = packages_address.changed(), if !failing => {}
            }
        }
    }

    /// A merge patch cannot create, so a renewal never brings back a Lease that was deleted.
    async fn write(&self, me: &Member) -> kube::Result<Lease> {
        let lease = me.lease(self.mode);
        if me.joined.is_some() {
            return self.api.patch(&me.name, &PatchParams::default(), &Patch::Merge(&lease)).await;
        }
        match self.api.create(&PostParams::default(), &lease).await {
            // The answer to an earlier try was lost.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                self.api.get(&me.name).await
            }
            created => created,
        }
    }

    async fn follow(
        &self,
        name: &str,
        valid_until: &watch::Sender<Instant>,
        yielded: &watch::Sender<BTreeSet<String>>,
    ) {
        self.leases.ready().await;
        let mut ticks = self.leases.changes();
        loop {
            let members: Vec<Member> =
                self.leases.list(UNTRACKED).iter().map(|lease| Member::read(lease)).collect();
            let view = View::of(name, &members);
            self.members.send_replace(members);
            self.member_state.send_if_modified(|member_state| {
                let changed =
                    member_state.as_ref().map(|member_state| &member_state.view) != view.as_ref();
                *member_state = view.map(|view| MemberState {
                    view,
                    valid_until: valid_until.subscribe(),
                    yielded: yielded.clone(),
                });
                changed
            });
            let _ = ticks.changed().await;
        }
    }

    async fn evict(&self, me: &Member) {
        // Only our own clock is trusted: a Lease ages from when we first saw its present version.
        let mut seen: HashMap<Option<String>, Instant> = HashMap::new();
        let mut changes = self.leases.changes();
        loop {
            let leases = self.leases.list(UNTRACKED);
            seen.retain(|version, _| {
                leases.iter().any(|lease| lease.metadata.resource_version == *version)
            });
            for lease in leases.iter().filter(|lease| lease.name_any() != me.name) {
                let other = Member::read(lease);
                let age =
                    seen.entry(lease.resource_version()).or_insert_with(Instant::now).elapsed();
                let neighbour = !me.network.is_empty() && other.network == me.network;
                if age > other.duration || neighbour && presence::claim(&other.name).is_some() {
                    let resource_version = lease.resource_version();
                    let params = DeleteParams::default()
                        .preconditions(Preconditions { resource_version, uid: None });
                    match self.api.delete(&other.name, &params).await {
                        Ok(_) => tracing::info!(
                            lease = other.name,
                            "removed the Lease of a replica that is gone"
                        ),
                        Err(_) => sleep(RETRY).await,
                    }
                }
            }
            tokio::select! {
                () = sleep(EVICTION_CHECK), if leases.len() > 1 => {}
                _ = changes.changed() => {}
            }
        }
    }
}
