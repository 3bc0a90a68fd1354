//! JSON logs on standard error, metrics for Prometheus, and OTLP export set by the `OTEL_*` variables.

use std::time::Duration;

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{KeyValue, global};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, InstrumentKind, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::JsonFields;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use self::collector::variable;
use crate::log::JsonLine;

mod collector;

/// A dead collector must not hold up an exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// The limit of series for an observed gauge. It is high because such a gauge drops the series of deleted objects, and
/// may have eight for each Guest. It is no higher because the SDK allocates a table of this size for each gauge.
const MAX_OBSERVED_SERIES: usize = 50_000;
/// These crates log the bodies and headers they handle, which can hold Secret data.
const SILENCED: [&str; 3] = ["kube_client", "h2", "hyper"];

/// The exporters of a process.
pub struct Telemetry {
    traces: SdkTracerProvider,
    metrics: SdkMeterProvider,
    registry: prometheus::Registry,
}

impl Telemetry {
    /// Installs the global subscriber and meter provider. Call it once, inside the runtime.
    pub fn install(process: &'static str, log: &str) -> anyhow::Result<Self> {
        let filter = EnvFilter::try_new(log).with_context(|| {
            format!("bad settings: log is {log:?}; give a level such as info or debug")
        })?;
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        if variable("OTEL_SERVICE_NAME").is_none() {
            resource = resource.with_service_name(process);
        }
        let resource = resource.build();

        let mut traces = SdkTracerProvider::builder().with_resource(resource.clone());
        if exports("TRACES") {
            let build =
                || anyhow::Ok(connect(SpanExporter::builder().with_tonic(), "TRACES")?.build()?);
            let exporter = build().context("cannot export traces; check OTEL_EXPORTER_OTLP_*")?;
            traces = traces.with_batch_exporter(exporter);
        }
        let traces = traces.build();

        let registry = prometheus::Registry::new();
        let scrape = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false);
        let mut metrics = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(scrape.build()?)
            .with_view(widen_gauges);
        if exports("METRICS") {
            let build =
                || anyhow::Ok(connect(MetricExporter::builder().with_tonic(), "METRICS")?.build()?);
            let exporter = build().context("cannot export metrics; check OTEL_EXPORTER_OTLP_*")?;
            metrics = metrics.with_periodic_exporter(exporter);
        }
        let metrics = metrics.build();
        global::set_meter_provider(metrics.clone());

        let logs = tracing_subscriber::fmt::layer()
            .fmt_fields(JsonFields::new())
            .event_format(JsonLine)
            .with_writer(std::io::stderr)
            .with_filter(filter);
        let spans = tracing_opentelemetry::layer()
            .with_tracer(traces.tracer("towline"))
            .with_location(false)
            .with_threads(false)
            .with_filter(filter_fn(|metadata| *metadata.level() <= tracing::Level::INFO));
        let silence = filter_fn(|metadata| {
            !SILENCED.iter().any(|prefix| metadata.target().starts_with(prefix))
        });
        tracing_subscriber::registry().with(silence).with(spans).with(logs).try_init()?;
        Ok(Self { traces, metrics, registry })
    }

    /// What `/metrics` serves.
    pub fn registry(&self) -> prometheus::Registry {
        self.registry.clone()
    }

    /// Sends what is buffered, waiting a second at most.
    pub async fn flush(self) {
        let Self { traces, metrics, .. } = self;
        let both = futures::future::join(
            tokio::task::spawn_blocking(move || traces.shutdown()),
            tokio::task::spawn_blocking(move || metrics.shutdown()),
        );
        if tokio::time::timeout(FLUSH_LIMIT, both).await.is_err() {
            tracing::warn!("the collector did not take the last telemetry in time");
        }
    }
}

fn connect<B: WithTonicConfig>(builder: B, signal: &str) -> anyhow::Result<B> {
    Ok(collector::secure_channel(signal)?.into_iter().fold(builder, B::with_channel))
}

fn widen_gauges(instrument: &Instrument) -> Option<Stream> {
    (instrument.kind() == InstrumentKind::ObservableGauge)
        .then(|| Stream::builder().with_cardinality_limit(MAX_OBSERVED_SERIES).build().ok())?
}

/// Unlike the specification's default, nothing is exported until an endpoint or an exporter is named.
fn exports(signal: &str) -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable(&format!("OTEL_{signal}_EXPORTER")) {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")))
            .is_some(),
    }
}
