use std::net::{Ipv4Addr, SocketAddr};

use towline_testbed::prelude::*;

/// What `make compose` runs once it has built the binaries.
#[test]
#[ignore = "needs Docker"]
fn cluster_compose_installs_the_example_through_the_proxy() {
    // A copy, so that a developer's own `make compose` is left alone.
    let (copy, project) = (scratch("compose"), format!("towline-test-{}", std::process::id()));
    let files = ["docker-compose.yml", "deploy", "examples"].map(repository);
    succeed(command("cp").arg("-R").args(files).arg(&copy));
    let script = copy.join("deploy/compose/compose.sh");
    let (api_port, prometheus) =
        (free_port(), SocketAddr::from((Ipv4Addr::LOCALHOST, free_port())));
    let compose = || {
        let mut compose = command(&script);
        compose.env("COMPOSE_PROJECT_NAME", &project).env("API_PORT", api_port.to_string());
        compose.env("PROMETHEUS_PORT", prometheus.port().to_string());
        compose
    };
    at_exit(&format!("COMPOSE_PROJECT_NAME={project} '{}' down", script.display()));
    succeed(compose().arg("up").arg(binary("towline").parent().unwrap()));

    let api = Api::connect(&std::fs::read_to_string(copy.join(".compose/kubeconfig")).unwrap());
    let greeter = api.within("greeter");
    greeter.wait_field("Subscription", "greeter", "/status/installedCSV", "greeter.v0.2.0");
    greeter.wait("Secret", "greeter-token", |secret| secret["data"]["token"].is_string());
    let proxy = format!("label=com.docker.compose.project={project}");
    let filters = ["ps", "-q", "-f", &proxy, "-f", "label=com.docker.compose.service=proxy"];
    let proxy = succeed(command("docker").args(filters));
    let log = capture(command("docker").args(["logs", proxy.trim()]));
    assert!(log.stderr.contains("catalog.olm.svc:50051"), "{log:?}");
    eventually_eq(json!("4"), || {
        let reply = http_get(prometheus, "/api/v1/query?query=sum(up)").unwrap_or_default();
        serde_json::from_str::<Value>(&reply).unwrap_or_default()["data"]["result"][0]["value"][1]
            .clone()
    });
    succeed(compose().arg("down"));
}
