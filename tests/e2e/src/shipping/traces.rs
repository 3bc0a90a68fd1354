//! What a real OTLP receiver is sent.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener};

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

const BUNDLE_SECRET: &str = "secret4TheOperator";
const PROXY_PASSWORD: &str = "secret4TheProxy";

/// The service and name of each span of a trace, from Rotel's debug log.
fn spans(log: &str, trace: &str) -> BTreeSet<(String, String)> {
    let field = |text: &str, name: &str| {
        let value = text.lines().find_map(|line| line.split_once(name));
        value.map(|(_, value)| value.trim_matches([' ', ':', ')']).to_owned()).unwrap_or_default()
    };
    let mut found = BTreeSet::new();
    for resource in log.split("ResourceSpans #").skip(1) {
        let service = field(resource, "service.name: Str(");
        let spans = resource.split("Span #").filter(|span| field(span, "Trace ID") == trace);
        found.extend(spans.map(|span| (service.clone(), field(span, " Name "))));
    }
    found
}

fn receiver() -> (Process, SocketAddr) {
    let address = free_address();
    let mut rotel = command("rotel-agent");
    rotel.args(["start", "--exporter=blackhole", "--debug-log-verbosity=detailed"]);
    rotel.args(["--debug-log=traces", "--debug-log=metrics"]).env("NO_COLOR", "1");
    rotel.arg(format!("--otlp-grpc-endpoint={address}"));
    rotel.arg(format!("--otlp-http-endpoint={}", free_address()));
    let receiver = Process::spawn("rotel", rotel);
    receiver.wait_for_port(address);
    (receiver, address)
}

fn catalog(versions: &[&str]) -> Catalog {
    let data = json!({"password": BASE64_STANDARD.encode(BUNDLE_SECRET)});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": data});
    let bundles =
        Bundle::chain("a", versions).into_iter().map(|bundle| bundle.object(secret.clone()));
    Catalog::of(&bundles.collect::<Vec<_>>())
}

#[test]
fn one_trace_follows_a_catalog_change_through_three_services_and_holds_no_secret() {
    let (receiver, address) = receiver();
    let (plane, proxy) =
        (ControlPlane::start(), Proxy::socks5_with_password("user", PROXY_PASSWORD));
    let kubeconfig = plane.kubeconfig();
    let services = Towline::services(&plane, |run| {
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"));
        run.env("OTEL_BSP_SCHEDULE_DELAY", "200").env("OTEL_METRIC_EXPORT_INTERVAL", "2000");
        run.env("GRPC_PROXY", &proxy.url)
            .args(["--set", "log=debug", "--kubeconfig"])
            .arg(&kubeconfig);
    });
    services.iter().for_each(Towline::wait_ready);
    let ns = Namespace::new(&plane, "traced").behind(&proxy.into());
    let server = ns.serve(&catalog(&["1.0.0"]));
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    server.publish(&catalog(&["1.0.0", "2.0.0"]));
    let plan = ns.wait_plan("a.v2.0.0", "Complete");

    let parent = plan["metadata"]["annotations"]["towline.dev/traceparent"].as_str().unwrap();
    let trace = parent.split('-').nth(1).unwrap();
    let expected = [
        ("catalog-registry-proxy", "load catalog"),
        ("reconcile-gate", "towline.internal.v1.Gate/Admit"),
        ("install-plan-executor", "resolve"),
        ("install-plan-executor", "step"),
    ];
    let expected = BTreeSet::from(expected.map(|(service, name)| (service.into(), name.into())));
    eventually_eq(expected.clone(), || &spans(&receiver.log(), trace) & &expected);
    receiver.wait_for_log("towline_plan_steps");
    assert!(services[1].json_log().iter().any(|line| line["trace_id"] == trace));

    let key = &read_yaml(&kubeconfig)[0]["users"][0]["user"]["client-key-data"];
    let encoded = BASE64_STANDARD.encode(BUNDLE_SECRET);
    let secrets = [BUNDLE_SECRET, &encoded, PROXY_PASSWORD, key.as_str().unwrap(), "PRIVATE KEY"];
    for output in services.iter().map(|service| service.log()).chain([receiver.log()]) {
        for secret in secrets {
            assert_eq!(output.lines().find(|line| line.contains(secret)), None);
        }
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_an_install_nor_an_exit() {
    let silent = TcpListener::bind(free_address()).unwrap();
    let cluster = Cluster::on(ControlPlane::start(), |run| {
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
        // An export blocks for longer than the test runs, and the queue is soon full.
        run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_SCHEDULE_DELAY", "10");
        run.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_METRIC_EXPORT_INTERVAL", "100");
    });
    silent.set_nonblocking(true).unwrap();
    let _export = eventually("an export", || silent.accept().ok());
    let ns = cluster.namespace("silent");
    let _server = ns.serve(&catalog(&["1.0.0"]));
    ns.subscribe("a");
    ns.wait_plan("a.v1.0.0", "Complete");
    assert!(cluster.towline.metrics().contains("towline_plan_steps_total"));
    assert!(cluster.towline.terminate().success());
}

#[test]
fn traces_and_metrics_reach_a_receiver_behind_mutual_tls() {
    let ((receiver, plain), ca, front) = (receiver(), Ca::generate(), free_address());
    let (server, client) = (ca.issue(&["127.0.0.1"]), ca.issue(&["client"]));
    let pem = write(server.dir.join("both.pem"), server.cert + &server.key);
    let config = format!(
        "global\n maxconn 100\nlisten tls\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
         bind {front} ssl crt {} ca-file {} verify required alpn h2\n server plain {plain}\n",
        pem.display(),
        ca.file.display()
    );
    let mut haproxy = command("haproxy");
    haproxy.args(["-db", "-f"]).arg(write(server.dir.join("haproxy.cfg"), config));
    let haproxy = Process::spawn("haproxy", haproxy);
    haproxy.wait_for_port(front);

    let export = |run: &mut std::process::Command| {
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://{front}"));
        run.env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", front.to_string());
        run.env("OTEL_EXPORTER_OTLP_CERTIFICATE", &ca.file);
        run.env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &client.cert_file);
        run.env("OTEL_BSP_SCHEDULE_DELAY", "200").env("OTEL_METRIC_EXPORT_INTERVAL", "500");
    };
    let mut keyless = towline();
    export(keyless.arg("run"));
    let refused = capture(&mut keyless);
    assert!(refused.code == 1 && refused.stderr.contains("CLIENT_KEY"), "{refused:?}");

    let cluster = Cluster::on(ControlPlane::start(), |run| {
        export(run.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", &client.key_file));
    });
    let ns = cluster.namespace("secure");
    let _server = ns.serve(&catalog(&["1.0.0"]));
    receiver.wait_for_log("load catalog");
    receiver.wait_for_log("towline_catalogs");
}
