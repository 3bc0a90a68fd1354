//! Management clusters of their own: absent APIs, restarts, the operator's Deployment, and replicas.

use std::collections::BTreeSet;

use towline_testbed::prelude::*;

use super::fixture::{Site, file, install_crds, pair, put, shared_ingress};

const QUIET: Duration = Duration::from_secs(2);

fn operator(image: &str) -> Value {
    let labels = json!({"app": "operator"});
    let env = json!([{"name": "IMAGE_SHARED_INGRESS_HAPROXY", "value": image}]);
    let pod = json!({"containers": [{"name": "operator", "image": "operator:1", "env": env}]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "hypershift", "name": "operator"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn wait_for_reconciles(towline: &Towline, at_least: u32) {
    eventually("pools are reconciled", || {
        let metrics = towline.metrics();
        let lines = metrics
            .lines()
            .filter(|line| line.starts_with("towline_reconciles") && line.contains("\"nodepool\""));
        (lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum::<u32>()
            >= at_least)
            .then_some(())
    });
}

#[test]
fn a_pin_shields_a_pool_from_the_operators_new_image_on_a_cluster_that_gains_its_apis_late() {
    let plane = ControlPlane::bare();
    let audit = plane.audit();
    let towline = Towline::run(&plane);
    eventually("NodePools are asked for", || {
        audit.by("towline").iter().find(|r| r.resource == "nodepools").map(drop)
    });
    assert!(audit.by("towline").iter().all(|request| {
        !["machines", "hostedclusters", "nodeconfigs"].contains(&&*request.resource)
    }));
    assert!(!towline.log().contains("hypershift.openshift.io"), "{}", towline.log());

    install_crds(&plane);
    let (spec, router) = shared_ingress("203.0.113.7");
    let world = [router, operator("haproxy:a")];
    for object in &world {
        put(&plane, object);
    }
    let [pinned, loose] = ["pinned", "loose"].map(|name| Site::on(&plane, name, &spec));
    plane.install_towline_crds();
    pinned.go_live(&world);
    loose.go_live(&world);
    succeed(&mut pinned.command(&plane, &["pin", "workers"]));

    let path = file(&[operator("haproxy:b")]);
    for change in [["--default-image", "haproxy:b"], ["-f", path.to_str().unwrap()]] {
        let preview = capture(loose.command(&plane, &["preview", "-o", "json"]).args(change));
        assert_eq!(
            (preview.code, &preview.json()["checked"], &preview.json()["machines"]),
            (1, &json!(2), &json!(3))
        );
        assert_eq!(preview.json()["pools"][0]["namespace"], "loose");
        assert!(preview.stdout.contains("from haproxy:a to haproxy:b"));
    }
    put(&plane, &operator("haproxy:b"));
    assert_eq!(
        loose.wait("RolloutPending", "True", "HAProxyImage")["status"]["haproxyImageSource"],
        "environment"
    );
    pinned.api.wait_field("NodeConfig", "workers", "/status/haproxyImageSource", "annotation");
    pinned.wait("RolloutPending", "False", "UpToDate");
}

#[test]
fn a_restart_writes_nothing_and_neither_a_restore_nor_a_lost_secret_moves_a_hash() {
    let plane = ControlPlane::bare();
    plane.install_towline_crds();
    install_crds(&plane);
    let towline = Towline::run(&plane);
    let site = Site::on(&plane, "restarted", &json!({}));
    let (token, _) = site.publish();
    let uid = site.hosted.get("Secret", &token)["metadata"]["uid"].clone();

    site.wait("RolloutPending", "False", "UpToDate");
    towline.kill();
    let (audit, killed) = (plane.audit(), jiff::Timestamp::now());
    towline.restart();
    // The first reconcile fetches the release, the second the labels, and the third resolves.
    wait_for_reconciles(&towline, 3);
    consistently(QUIET, "nothing is written", || {
        // The audit log may record the old process's last write late.
        let old = |write: &Request| write.time.parse::<jiff::Timestamp>().unwrap() < killed;
        audit.writes_by("towline").iter().all(|write| write.resource == "leases" || old(write))
    });

    // A restore brings the Secrets back before their pool.
    towline.kill();
    site.api.delete("NodePool", "workers");
    site.api.delete("NodeConfig", "workers");
    towline.restart();
    wait_for_reconciles(&towline, 1);
    site.api.apply(site.object("workers"));
    assert_eq!(pair(&site.wait("Published", "True", "Published")).0, token);
    assert_eq!(site.hosted.get("Secret", &token)["metadata"]["uid"], uid);

    // After a restart the deleted Secret cannot be restored, because the inputs now give another hash.
    towline.kill();
    site.hosted.delete("Secret", &token);
    site.annotate("other:1");
    towline.restart();
    assert_eq!(pair(&site.wait("Ready", "False", "PublishedSecretLost")).0, token);
    assert_eq!(site.hosted.select("Secret", "towline.dev/published").len(), 1);
    site.annotate(Value::Null);
    site.hosted.wait("Secret", &token, |_| true);
}

#[test]
fn replicas_share_pools_by_hosted_cluster_and_take_over_from_one_that_leaves() {
    let plane = ControlPlane::bare();
    plane.install_towline_crds();
    install_crds(&plane);
    plane.create_namespace("fleet");
    let start =
        || Towline::run_with(&plane, |run| _ = run.args(["--fleet", "--namespace", "fleet"]));
    let replicas = [start(), start()];
    replicas.iter().for_each(Towline::wait_ready);
    let held = |replica: &Towline| {
        let metrics = replica.metrics();
        let lines = metrics.lines().filter(|line| line.starts_with("towline_nodepools{"));
        lines.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum::<usize>()
    };
    let site = Site::on(&plane, "shared", &json!({}));
    for index in 0..39 {
        let mut pool = site.object("workers");
        (pool["metadata"]["name"], pool["spec"]["clusterName"]) =
            (format!("p{index}").into(), format!("c{index}").into());
        site.api.apply(pool);
    }
    eventually("each replica holds some pools", || {
        let counts = replicas.each_ref().map(held);
        (counts[0] + counts[1] == 40 && !counts.contains(&0)).then_some(())
    });

    replicas[0].terminate();
    eventually_eq(40, || held(&replicas[1]));
    for index in 0..39 {
        site.api.patch("NodePool", &format!("p{index}"), json!({"spec": {"clusterName": "acme"}}));
    }
    eventually_eq(BTreeSet::from(["True".to_owned()]), || {
        site.api
            .list("NodeConfig")
            .iter()
            .map(|config| text(condition(config, "Ready"), "/status").to_owned())
            .collect::<BTreeSet<_>>()
    });
}
