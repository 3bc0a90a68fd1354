//! Runs a process: loads its settings, binds its ports, takes its Lease, runs its work, and shuts down.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use clap::{Args, Command, FromArgMatches};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use towline_access::Access;
use towline_budget::Replica;
use towline_controller::{Gate, Informers, Link};
use towline_proxy_dialer::{AllowList, Dialer, ProxyVars};
use towline_server::admin::{Admin, PlainMetrics};
use towline_server::server::Server;
use towline_server::settings::{Common, Flags, Settings};
use towline_server::telemetry::Telemetry;
use towline_server::{Connections, Identity, ServiceName, Shutdown, Tasks};

use self::probe::Probes;
use crate::coordinator::Coordinator;
use crate::guests::Guests;
use crate::lease::member::Member;
use crate::lease::membership::Membership;
use crate::worker::Context;
use crate::{Host, LOCAL, Peers, load_kubeconfig};

mod gauges;
mod identity;
mod probe;

/// Every binary of Towline links this crate. With the C library's allocator, installs take a fifth more CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A download holds a thread while it lasts, and a guest may have eight. With tokio's default, a few
/// dozen stalled guests would leave none for the others.
const MAX_BLOCKING_THREADS: usize = 10_000;

/// How a service begins: it registers its routes and work, and returns.
pub type Start<S> = fn(&mut Host, S) -> anyhow::Result<()>;

type Starter = Box<dyn FnOnce(&mut Host) -> anyhow::Result<()>>;

/// The whole `main` of a service's own binary.
pub fn main<S: DeserializeOwned + Default + 'static>(
    service: ServiceName,
    about: &'static str,
    start: Start<S>,
) -> ExitCode {
    let command = Flags::augment_args(Command::new(service.as_str()))
        .about(about)
        .version(env!("CARGO_PKG_VERSION"));
    let run = || {
        let flags = Flags::from_arg_matches(&command.get_matches())?;
        Process::new(service.as_str(), Settings::load(&flags, &[])?).with(service, start)?.run()
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", towline_documents::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// One or more services that share a gRPC port, a Lease and their guests' connections.
pub struct Process {
    name: &'static str,
    settings: Settings,
    services: Vec<(ServiceName, Starter)>,
    plain_metrics: PlainMetrics,
}

impl Process {
    /// `name` goes into telemetry, the Lease's name and the user agent.
    pub fn new(name: &'static str, settings: Settings) -> Self {
        Self { name, settings, services: Vec::new(), plain_metrics: PlainMetrics::default() }
    }

    /// Says who may read the metrics over plain HTTP off loopback.
    #[must_use]
    pub fn plain_metrics(self, plain_metrics: PlainMetrics) -> Self {
        Self { plain_metrics, ..self }
    }

    /// Adds a service, and checks its settings.
    pub fn with<S: DeserializeOwned + Default + 'static>(
        mut self,
        service: ServiceName,
        start: Start<S>,
    ) -> anyhow::Result<Self> {
        let section = self.settings.section(service)?;
        self.services.push((service, Box::new(move |host| start(host, section))));
        Ok(self)
    }

    /// Runs until SIGTERM or SIGINT, and then drains.
    pub fn run(self) -> anyhow::Result<()> {
        towline_server::tls::install_provider();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .build()?;
        let outcome = runtime.block_on(async {
            let shutdown = Shutdown::on_signals()?;
            let telemetry = Telemetry::install(self.name, &self.settings.common.log)?;
            let outcome = self.serve(&telemetry, &shutdown).await;
            telemetry.flush().await;
            outcome
        });
        // Blocking work, such as a look-up or a large parse, must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }

    async fn serve(self, telemetry: &Telemetry, shutdown: &Shutdown) -> anyhow::Result<()> {
        let settings = self.settings.common;
        AllowList::parse(&settings.allowed_registries)
            .context("bad settings: allowed_registries")?;
        let (catalog_dialer, web_dialer) =
            (Dialer::from_env(ProxyVars::GRPC)?, Dialer::from_env(ProxyVars::WEB)?);
        let replica = format!("{}-{:08x}", self.name, fastrand::u32(..));
        let agent = format!("{}; {replica}", self.name);
        let config = load_kubeconfig(settings.kubeconfig.as_deref(), settings.context.as_deref());
        let local = Link::new(config.await?, &agent)?;
        let (client, tasks) = (local.client()?, Tasks::default());
        let names: Vec<_> = self.services.iter().map(|(service, _)| *service).collect();
        let informers = Informers::new(&local, client.clone(), LOCAL, tasks.clone());
        let identity = identity::start(&settings, names.clone(), informers);
        let server = Server::bind(settings.listen, identity.clone())?;
        let admin = Admin::bind(&settings.http, self.plain_metrics)?;

        let me = Member {
            name: self.name.to_owned(),
            services: names.iter().copied().collect(),
            address: advertised(&settings, server.address()?)?,
            duration: settings.lease.duration,
            ..Member::default()
        };
        let probes_tunnels = me.services.contains(&ServiceName::Catalog);

        let membership =
            Membership::new(&local, settings.lease_namespace(), settings.fleet, me, &tasks)?;

        let connections = Connections::new(identity.clone());
        let peers =
            Peers { connections, members: membership.members.subscribe(), fleet: settings.fleet };
        let mut host = Host::new(settings, peers, tasks, &local, &membership)?;
        for (service, start) in self.services {
            start(&mut host).with_context(|| format!("cannot start {service}"))?;
        }
        let Host { settings, peers, tasks, services, registered, before_drain, starting, .. } =
            host;
        let guests = (settings.fleet && !registered.each_guest.is_empty())
            .then(|| Guests::start(&local, &tasks))
            .transpose()?;
        let guests = guests.map(Arc::new);
        if let Some(guests) = guests.clone() {
            let (replica, gate, member_state) =
                (replica.clone(), peers.gate(), membership.member_state.subscribe());
            tasks.spawn_lasting("the reporter to the gate", async move {
                guests.reports.run(&replica, &names, gate, member_state).await
            });
        }

        let (grpc, http) = (server.address()?.to_string(), admin.address()?.to_string());
        tracing::info!(
            grpc,
            http,
            replica,
            fleet = settings.fleet,
            lease_namespace = settings.lease_namespace(),
            version = env!("CARGO_PKG_VERSION"),
            "listening"
        );
        let (access, member_state) =
            (Access::new(client.clone()), membership.member_state.subscribe());
        let probes =
            Probes { member_state, starting, tasks: tasks.clone(), access: access.clone() };
        tasks.spawn_lasting("the HTTP server", admin.serve(Box::new(probes), telemetry.registry()));

        let gate = Gate::new(peers.gate(), shutdown.clone());
        let (health, degradations) = (Arc::clone(&local.health), membership.degradations.clone());
        tasks.spawn_lasting("the check of the watches", async move {
            health.raise_failing_watches(&degradations).await
        });
        let context = Context {
            totals: Replica::new(&settings.budget),
            budgets: Arc::default(),
            degradations: membership.degradations.clone(),
            settings,
            agent,
            local,
            client,
            gate,
            catalog_dialer,
            web_dialer,
            registered,
            probes_tunnels,
            unmanaged: membership.unmanaged.clone(),
        };
        gauges::observe(&context, membership.member_state.subscribe());
        let coordinator = Coordinator::new(Arc::new(context), guests);
        let work = work(coordinator, &membership, &identity, &tasks, shutdown, before_drain);
        tokio::try_join!(server.serve(services, access, shutdown), work.map(Ok))?;
        tasks.failure().map_or(Ok(()), |failure| bail!(failure.message))
    }
}

/// Holds a Lease and does its share of the work, until a signal comes or a lasting task fails.
async fn work(
    coordinator: Coordinator,
    membership: &Membership,
    identity: &Identity,
    tasks: &Tasks,
    shutdown: &Shutdown,
    before_drain: Vec<BoxFuture<'static, ()>>,
) {
    let leave = CancellationToken::new();
    let drained = async {
        tokio::select! {
            _ = shutdown.requested().then(|()| join_all(before_drain)) => {}
            _ = tasks.failed() => {}
        }
        tracing::info!("draining");
        shutdown.drain().await;
    };
    let work = async {
        coordinator.run(membership.member_state.subscribe(), drained).await;
        leave.cancel();
    };
    // Nobody could call a replica that has no certificate, so it takes no work.
    let member = async {
        leave.run_until_cancelled(identity.ready()).await;
        membership.run(&leave).await;
    };
    tokio::join!(member, work);
}

fn advertised(settings: &Common, bound: SocketAddr) -> anyhow::Result<String> {
    match &settings.advertise {
        Some(host) => Ok(match host.parse() {
            Ok(ip) => SocketAddr::new(ip, bound.port()).to_string(),
            Err(_) => format!("{host}:{}", bound.port()),
        }),
        None if bound.ip().is_unspecified() => {
            bail!(
                "listen is {bound}, which other services cannot dial; set advertise to this pod's IP address or name"
            )
        }
        None => Ok(bound.to_string()),
    }
}
