//! NodeConfig status, published Secrets and their janitor.

use std::net::TcpListener;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towline_testbed::prelude::*;

use super::fixture::{
    EXPIRY, GRACE, PASSWORD, ROUTER_IMAGE, Releases, Site, data, example, management, pair, put,
    token_secret,
};

fn expiry(secret: &Value) -> &Value {
    &secret["metadata"]["annotations"][EXPIRY]
}

#[test]
fn the_annotation_moves_status_secrets_and_janitor_alike() {
    let audit = management().0.audit();
    let site = Site::new("annotated");
    site.wait("RolloutPending", "Unknown", "NoLiveSecret");
    let live = site.go_live(&[]);
    let written = || {
        audit
            .writes_by("towline")
            .into_iter()
            .filter(|write| write.namespace.starts_with("annotated"))
    };
    assert!(
        written().all(|write| write.resource.starts_with("nodeconfigs")),
        "Shadow wrote more than the NodeConfig"
    );

    let mut previous = site.publish();
    for (annotation, image, source) in [
        (json!(" one:1 "), "one:1", "annotation"),
        (json!("two:2"), "two:2", "annotation"),
        (json!("  "), ROUTER_IMAGE, "release"),
        (json!("one:1"), "one:1", "annotation"),
        (Value::Null, ROUTER_IMAGE, "release"),
    ] {
        site.annotate(annotation);
        let config = site.api.wait_field("NodeConfig", "workers", "/status/haproxyImage", image);
        let (hash, (token, user_data)) =
            (text(&config, "/status/configVersionHash"), pair(&config));
        assert_eq!(config["status"]["haproxyImageSource"], source);
        assert_eq!(hash == live, source == "release");
        assert_eq!(
            condition(&config, "RolloutPending")["reason"],
            if hash == live { "UpToDate" } else { "HAProxyImage" }
        );
        assert!(
            token.ends_with(hash)
                && data(&site.hosted.get("Secret", &user_data), "value").contains(hash)
        );
        assert!(expiry(&site.hosted.get("Secret", &token)).is_null());

        site.hosted.wait("Secret", &previous.0, |retired| expiry(retired).is_string());
        site.hosted.wait_gone("Secret", &previous.1);
        previous = (token, user_data);
    }
    assert!(written().all(|write| write.resource.starts_with("nodeconfigs")
        || !write.name.starts_with("token-workers")));
}

#[test]
fn published_secrets_follow_rotation_come_back_and_wait_out_a_pause() {
    let site = Site::new("published");
    let (token, user_data) = site.publish();
    let value = write(
        scratch("ignition").join("user-data"),
        data(&site.hosted.get("Secret", &user_data), "value"),
    );
    let validated = capture(command("ignition-validate").arg(value));
    assert_eq!((validated.code, validated.stdout + &validated.stderr), (0, String::new()));

    let rotation = json!({"token": "rotated-token", "old_token": "old", "reason": "AsExpected"});
    let config =
        data(&site.hosted.patch("Secret", &token, json!({"stringData": rotation})), "config");
    let carries = |value: &str| {
        let header = format!("Bearer {}", BASE64_STANDARD.encode(value));
        site.hosted.wait("Secret", &user_data, |secret| data(secret, "value").contains(&header));
    };
    carries("rotated-token");
    site.wait("PayloadGenerated", "True", "AsExpected");
    assert_eq!(data(&site.hosted.get("Secret", &token), "old_token"), "old");

    site.hosted.delete("Secret", &user_data);
    carries("rotated-token");
    site.hosted.delete("Secret", &token);
    let returned = site.hosted.wait("Secret", &token, |_| true);
    assert_eq!(data(&returned, "config"), config);
    carries(&data(&returned, "token"));

    site.api.patch("NodePool", "workers", json!({"spec": {"pausedUntil": "true"}}));
    site.annotate("held:1");
    let held = site.api.wait_field("NodeConfig", "workers", "/status/haproxyImage", "held:1");
    assert_eq!(
        (condition(&held, "Published")["reason"].as_str(), pair(&held).0),
        (Some("Paused"), token.clone())
    );
    assert_eq!(site.hosted.select("Secret", "towline.dev/published").len(), 2);
    let soon = format!("{:.0}", jiff::Timestamp::now() + Duration::from_secs(2));
    site.api.patch("NodePool", "workers", json!({"spec": {"pausedUntil": soon}}));
    assert_ne!(pair(&site.wait("Published", "True", "Published")).0, token);

    let log = management().1.log();
    assert!(
        !log.contains("rotated-token")
            && !log.contains(&data(&returned, "token"))
            && !log.contains(PASSWORD)
    );
}

#[test]
fn broken_pools_say_why_delay_no_other_and_heal() {
    let (plane, towline) = management();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/release:4.20.3", silent.local_addr().unwrap());
    let stalled = Site::of(plane, "stalled", example(&json!({})), &image, r#"{"auths":{}}"#);
    // There are more stalled pools than the controller has workers.
    for index in 0..40 {
        let mut pool = stalled.object("workers");
        pool["metadata"]["name"] = format!("more-{index}").into();
        stalled.api.apply(pool);
    }
    stalled.api.wait("NodeConfig", "more-39", |config| !config["status"].is_null());

    let site = Site::new("healing");
    site.wait("Ready", "True", "Resolved");
    site.api.patch(
        "ConfigMap",
        "max-pods",
        json!({"data": {"config": "kind: Pod\napiVersion: v1\n"}}),
    );
    let broken = site.wait("Ready", "False", "InvalidConfig");
    assert!(text(condition(&broken, "Ready"), "/message").contains("ConfigMap healing/max-pods"));
    eventually("the failure is counted", || {
        towline
            .metrics()
            .lines()
            .find(|line| {
                line.starts_with("towline_nodepools{")
                    && line.contains("InvalidConfig")
                    && line.contains("failed")
            })
            .map(drop)
    });
    site.api.apply(site.object("max-pods"));
    site.wait("Ready", "True", "Resolved");

    // The same image has already been fetched with another cluster's login.
    let releases = Releases::shared();
    let stranger = Site::of(
        plane,
        "stranger",
        example(&json!({})),
        &releases.image("4.20.3"),
        r#"{"auths":{}}"#,
    );
    stranger.wait("Ready", "False", "ImageLookupFailed");
    stranger.api.patch(
        "Secret",
        "acme-pull-secret",
        json!({"stringData": {".dockerconfigjson": releases.pull_secret()}}),
    );
    stranger.wait("Ready", "True", "Resolved");

    site.api.patch(
        "NodePool",
        "workers",
        json!({"spec": {"release": {"image": releases.image("4.20.1")}}}),
    );
    site.wait("Ready", "False", "ImageLookupFailed");
    releases.push("4.20.1");
    site.api.wait_field("NodeConfig", "workers", "/status/version", "4.20.1");
}

#[test]
fn the_janitor_spares_what_machines_name_and_what_is_not_ours() {
    let site = Site::new("janitor");
    let (token, user_data) = site.publish();
    let bootstrap = json!({"bootstrap": {"dataSecretName": user_data}});
    for (kind, spec) in
        [("Machine", bootstrap.clone()), ("MachineSet", json!({"template": {"spec": bootstrap}}))]
    {
        site.hosted.apply(json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": kind, "metadata": {"name": "m"}, "spec": spec}));
    }
    let mut lookalike = site.hosted.get("Secret", &user_data);
    lookalike["metadata"] = json!({
        "name": "user-database",
        "labels": lookalike["metadata"]["labels"],
        "annotations": lookalike["metadata"]["annotations"],
    });
    site.hosted.apply(lookalike);
    site.annotate("next:1");
    site.api.wait_field("NodeConfig", "workers", "/status/haproxyImage", "next:1");
    site.hosted.wait("Secret", &token, |token| expiry(token).is_null());

    site.hosted.delete("MachineSet", "m");
    let set =
        expiry(&site.hosted.wait("Secret", &token, |token| expiry(token).is_string())).clone();
    consistently(GRACE * 2, "a Machine's user data stays", || {
        site.hosted.find("Secret", &user_data).is_some()
    });
    site.hosted.delete("Machine", "m");
    site.hosted.wait_gone("Secret", &user_data);
    assert_eq!(*expiry(&site.hosted.get("Secret", &token)), set);
    site.hosted.get("Secret", "user-database");
}

#[test]
fn secrets_without_a_pool_go_only_after_the_grace_period_and_an_uncached_read() {
    let site = Site::new("orphaned");
    let (token, user_data) = site.publish();
    let (audit, start) = (management().0.audit(), Instant::now());
    site.api.delete("NodePool", "workers");
    site.hosted.wait_gone("Secret", &token);
    assert!(start.elapsed() >= GRACE);
    site.hosted.wait_gone("Secret", &user_data);
    let requests =
        audit.by("towline").into_iter().filter(|request| request.namespace.starts_with("orphaned"));
    let before: Vec<_> = requests.take_while(|request| request.verb != "delete").collect();
    assert!(
        before.iter().any(|request| request.resource == "nodepools" && request.code == 404),
        "{before:?}"
    );
    assert!(before.iter().any(|request| request.resource == "machines"), "{before:?}");
}

#[test]
fn a_settled_pool_with_a_foreign_hash_is_an_unsupported_operator() {
    let site = Site::new("unsupported");
    let finished = |hash: &str| {
        let annotations = json!({"hypershift.openshift.io/nodePoolCurrentConfigVersion": hash});
        site.api.patch("NodePool", "workers", json!({"metadata": {"annotations": annotations}}));
    };
    let live = site.go_live(&[]);
    finished(&live);
    // Once Towline has reproduced a pool's hash, a later difference counts as a change.
    site.api.patch(
        "HostedCluster",
        "acme",
        json!({"spec": {"configuration": {"proxy": {"httpProxy": "http://p.example.com:1"}}}}),
    );
    assert_eq!(
        condition(&site.wait("RolloutPending", "True", "Unexplained"), "Ready")["status"],
        "True"
    );

    site.hosted.delete("Secret", &format!("token-workers-{live}"));
    put(&site.hosted, &token_secret("unsupported-acme", "0123abcd", "kind: Future\n", "4.20.3"));
    finished("0123abcd");
    site.wait("Ready", "False", "UnsupportedOperator");
}
