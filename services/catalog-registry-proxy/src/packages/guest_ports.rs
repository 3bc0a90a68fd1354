//! In a fleet, keeps a port open for each Guest that has one, with that Guest's certificate. Every replica does.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_controller::{Informers, ObjectKey, Store, UNTRACKED, Watch};
use towline_fleet::Host;
use towline_kube_types::v1alpha1::{Guest, GuestPackages, GuestStatus, TlsVersion};
use towline_server::listen::listen;
use towline_server::tls::{self, Profile, ServerConfig};
use towline_weak_map::WeakMap;

use super::dispatch::Dispatcher;
use super::port;
use super::settings::PackageSettings;
use crate::state::Fault;

/// Changes within this time are handled together, since each one walks the whole fleet.
const BATCH: Duration = Duration::from_millis(50);
const BIND_RETRY: Duration = Duration::from_secs(1);
/// A new replica gets no traffic until its ports are open, or have had this long.
const START_LIMIT: Duration = Duration::from_secs(10);

/// Whether a guest's port is open in this replica. It is `None` until that has been tried.
pub(super) type PortState = watch::Sender<Option<Result<(), Fault>>>;

/// The state of each guest's port, by the guest's id.
#[derive(Default)]
pub(crate) struct PortStates(WeakMap<String, PortState>);

impl PortStates {
    pub(super) fn of(&self, guest: &str) -> Arc<PortState> {
        self.0.get_or_insert_with(guest.to_owned(), PortState::default)
    }
}

struct GuestPorts {
    dispatcher: Arc<Dispatcher>,
    management: Arc<Informers>,
    bind: IpAddr,
    linger: Duration,
    /// The spec of each open port, under its guest and its number. Dropping the sender gives the port up.
    open: Mutex<HashMap<(ObjectKey, u16), watch::Sender<GuestPackages>>>,
}

pub(super) fn start(host: &mut Host, dispatcher: Arc<Dispatcher>, settings: &PackageSettings) {
    let bind = host.settings.listen.ip();
    let of_grpc = host.settings.advertise.as_ref().map_or(Some(bind), |host| host.parse().ok());
    let (address, linger) = (settings.advertise.or(of_grpc), settings.linger);
    let management = Arc::clone(&host.informers);
    let ports =
        Arc::new(GuestPorts { dispatcher, management, bind, linger, open: Mutex::default() });
    let (advertised, draining) = (host.packages_address.clone(), CancellationToken::new());
    host.tasks.spawn_lasting("the ports for PackageManifests", {
        let (ports, advertised, draining) =
            (Arc::clone(&ports), advertised.clone(), draining.clone());
        let starting = host.delay_readiness();
        async move {
            let guests = ports.watch_guests();
            let advertise = async {
                // Without the Guests this replica is of no use as a server, but its other work shows why.
                let starting = timeout(START_LIMIT, guests.ready()).await.ok().map(|()| starting);
                guests.ready().await;
                ports.adjust(&guests);
                let _ = timeout(START_LIMIT, ports.all_tried()).await;
                advertised.send_replace(address);
                drop(starting);
            };
            tokio::join!(ports.follow(&guests), draining.run_until_cancelled(advertise));
        }
    });
    host.before_drain(async move {
        draining.cancel();
        if advertised.send_replace(None).is_some() && !ports.open.lock().is_empty() {
            tracing::info!(
                ?linger,
                "waiting for the guests' API servers to turn to other replicas"
            );
            sleep(linger).await;
        }
        ports.dispatcher.close_connections().await;
    });
}

impl GuestPorts {
    fn watch_guests(&self) -> Store<Guest> {
        self.management.watch(Watch::all().metadata_keys(&[]).shape(|guest: &mut Guest| {
            let packages_port = guest.status.take().and_then(|status| status.packages_port);
            guest.status = Some(GuestStatus { packages_port, ..GuestStatus::default() });
            guest.spec.proxy = None;
            guest.spec.packages.is_some()
        }))
    }

    async fn follow(self: &Arc<Self>, guests: &Store<Guest>) {
        let mut changes = guests.changes();
        while changes.changed().await.is_ok() {
            sleep(BATCH).await;
            changes.mark_unchanged();
            self.adjust(guests);
        }
    }

    fn adjust(self: &Arc<Self>, guests: &Store<Guest>) {
        let port_of = |guest: &Arc<Guest>| {
            let number = u16::try_from(guest.status.as_ref()?.packages_port?).ok()?;
            Some(((ObjectKey::of(&guest.metadata), number), guest.spec.packages.clone()?))
        };
        let wanted: HashMap<_, _> = guests.list(UNTRACKED).iter().filter_map(port_of).collect();
        let mut open = self.open.lock();
        open.retain(|key, _| wanted.contains_key(key));
        for (key, spec) in wanted {
            let start = || {
                let (sender, specs) = watch::channel(spec.clone());
                let serving = Arc::clone(self).serve(key.clone(), specs);
                self.management.tasks.spawn("a port for PackageManifests", serving);
                sender
            };
            let sender = open.entry(key.clone()).or_insert_with(start);
            sender.send_if_modified(|old| std::mem::replace(old, spec.clone()) != spec);
        }
    }

    async fn all_tried(&self) {
        let guests: Vec<_> = self.open.lock().keys().map(|(guest, _)| guest.to_string()).collect();
        for guest in guests {
            let state = self.dispatcher.replica.ports.of(&guest);
            let _ = state.subscribe().wait_for(Option::is_some).await;
        }
    }

    /// Serves one port until its sender has been dropped, and for [`Self::linger`] after that.
    async fn serve(
        self: Arc<Self>,
        (guest, number): (ObjectKey, u16),
        specs: watch::Receiver<GuestPackages>,
    ) {
        let (id, leaving) =
            (Arc::<str>::from(guest.to_string()), self.dispatcher.stopping.child_token());
        let (state, config) = (self.dispatcher.replica.ports.of(&id), Mutex::new(None));
        let mut changes = specs.clone();
        let given_up = async {
            while changes.changed().await.is_ok() {}
            leaving.cancel();
            sleep(self.linger).await;
        };
        let serving = async {
            let bind = async {
                loop {
                    match listen(SocketAddr::new(self.bind, number)) {
                        Ok(listener) => break listener,
                        Err(error) => {
                            let message =
                                format!("{error:#}; free that port, or change gate.packages_ports");
                            let fault = Some(Err(Fault {
                                reason: "PortUnavailable",
                                message: message.clone(),
                            }));
                            if state.send_replace(fault.clone()) != fault {
                                tracing::error!(
                                    guest = &*id,
                                    error = message,
                                    "cannot serve PackageManifests"
                                );
                            }
                        }
                    }
                    sleep(BIND_RETRY).await;
                }
            };
            let Some(listener) = leaving.run_until_cancelled(bind).await else { return };
            let certificate = self.follow_certificate(&guest.namespace, specs, &config, &state);
            let current = || config.lock().clone();
            tokio::join!(
                leaving.run_until_cancelled(certificate),
                port::serve(&self.dispatcher, id, listener, current, &leaving)
            );
        };
        tokio::select! {
            () = given_up => {}
            () = serving => {}
        }
    }

    /// Keeps `config` current. If the Secret becomes unusable, the last good certificate is still served.
    async fn follow_certificate(
        &self,
        namespace: &str,
        mut specs: watch::Receiver<GuestPackages>,
        config: &Mutex<Option<Arc<ServerConfig>>>,
        state: &PortState,
    ) {
        loop {
            let spec = specs.borrow_and_update().clone();
            let name = &spec.tls_secret_ref.name;
            let secrets = self
                .management
                .watch(Watch::<Secret>::all().namespace(namespace).name(name).metadata_keys(&[]));
            let follow = async {
                secrets.ready().await;
                let mut changes = secrets.changes();
                loop {
                    let read =
                        server_config(secrets.get(UNTRACKED, namespace, name).as_deref(), &spec);
                    let outcome =
                        read.map(|new| *config.lock() = Some(new)).map_err(|error| Fault {
                            reason: "CertificateUnusable",
                            message: format!("Secret {name} in the Guest's namespace: {error:#}"),
                        });
                    state.send_replace(Some(outcome));
                    let _ = changes.changed().await;
                }
            };
            tokio::select! {
                () = follow => {}
                changed = specs.changed() => if changed.is_err() { return },
            }
        }
    }
}

fn server_config(
    secret: Option<&Secret>,
    spec: &GuestPackages,
) -> anyhow::Result<Arc<ServerConfig>> {
    let data = secret.context("it does not exist")?.data.as_ref();
    let [cert, key] = ["tls.crt", "tls.key"].map(|file| {
        let bytes = data
            .and_then(|data| data.get(file))
            .with_context(|| format!("it has no key {file}"))?;
        tls::text(&*bytes.0).context(file)
    });
    let only_tls13 = spec.min_tls_version == TlsVersion::VersionTLS13;
    tls::api_server(&cert?, &key?, Profile { only_tls13, ciphers: &spec.ciphers })
}
