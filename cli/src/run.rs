//! `towline run`: the four services in one process, in place of OLM's `catalog`.

use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;

use towline_fleet::Process;
use towline_server::ServiceName;
use towline_server::admin::PlainMetrics;
use towline_server::settings::{Flags, Settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten, next_help_heading = "Flags of OLM's catalog-operator")]
    olm: OlmFlags,
}

#[derive(clap::Args, Default, PartialEq)]
struct OlmFlags {
    /// Keep the ClusterOperator of this name, at the version in RELEASE_VERSION
    #[arg(long = "writeStatusName", value_name = "NAME")]
    write_status_name: Option<String>,
    /// Serve /healthz and /metrics over HTTPS on port 8443
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<String>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<String>,
    /// The CA of clients that may read the metrics
    #[arg(long, value_name = "FILE")]
    client_ca: Option<String>,
    /// Log at the debug level
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    debug: Option<bool>,
    /// Run catalog pods as user 1001
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    set_workload_user_id: Option<bool>,
    /// The image that serves a catalog with grpcPodConfig.extractContent
    #[arg(long = "opmImage", value_name = "IMAGE")]
    opm_image: Option<String>,
    /// The image that copies a catalog with grpcPodConfig.extractContent
    #[arg(long, value_name = "IMAGE")]
    util_image: Option<String>,
    /// Ignored: ConfigMap catalogs need no pod
    #[arg(long = "configmapServerImage", value_name = "IMAGE")]
    configmap_server_image: Option<String>,
    /// Ignored: nothing rests on a resync
    #[arg(long, value_name = "DURATION")]
    interval: Option<String>,
    /// Ignored: a failed pull is retried until it succeeds
    #[arg(long, value_name = "DURATION")]
    bundle_unpack_timeout: Option<String>,
    /// Ignored: a failed plan resumes when its cause goes
    #[arg(long, value_name = "DURATION")]
    install_plan_retry_timeout: Option<String>,
    /// Ignored
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    profiling: Option<bool>,
}

impl OlmFlags {
    /// The settings that these flags stand for.
    fn settings(&self) -> impl Iterator<Item = String> {
        let pairs = [
            ("cluster_operator", self.write_status_name.clone()),
            ("catalog.images.opm_image", self.opm_image.clone()),
            ("catalog.images.util_image", self.util_image.clone()),
            (
                "catalog.images.set_workload_user_id",
                self.set_workload_user_id.map(|set| set.to_string()),
            ),
            ("http.cert", self.tls_cert.clone()),
            ("http.key", self.tls_key.clone()),
            ("http.client_ca", self.client_ca.clone()),
            ("log", (self.debug == Some(true)).then(|| "debug".to_owned())),
        ];
        pairs.into_iter().filter_map(|(key, value)| {
            Some(format!("{key}={}", value.filter(|value| !value.is_empty())?))
        })
    }

    /// Whether any flag is given that only a manifest written for OLM would have.
    fn stands_in_for_olm(&self) -> bool {
        *self != Self { debug: self.debug, profiling: self.profiling, ..Self::default() }
    }

    /// OLM's port, which a manifest written for OLM probes. It is only a default, so it is skipped if taken.
    fn port(&self) -> Option<String> {
        let port = if self.tls_cert.is_some() { 8443 } else { 8080 };
        let free = || TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_ok();
        (self.stands_in_for_olm() && free()).then(|| format!("[::]:{port}"))
    }
}

pub(crate) fn run(Args { mut flags, olm }: Args) -> anyhow::Result<ExitCode> {
    flags.set.splice(0..0, olm.settings());
    let global = std::env::var("GLOBAL_CATALOG_NAMESPACE").ok();
    flags.namespace = global.filter(|name| !name.is_empty() && !flags.fleet).or(flags.namespace);
    let defaults = Vec::from_iter(olm.port().map(|address| ("http.listen", address)));
    let metrics =
        if olm.stands_in_for_olm() { PlainMetrics::Open } else { PlainMetrics::Authorized };
    Process::new("towline", Settings::load(&flags, &defaults)?)
        .plain_metrics(metrics)
        .with(ServiceName::Gate, reconcile_gate::start)?
        .with(ServiceName::Catalog, catalog_registry_proxy::start)?
        .with(ServiceName::Executor, install_plan_executor::start)?
        .with(ServiceName::NodePool, nodepool_config_generator::start)?
        .run()?;
    Ok(ExitCode::SUCCESS)
}
