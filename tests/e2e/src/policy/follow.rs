//! Two management clusters, of which the second follows the first.

use super::*;

/// One kubeconfig with a context for each plane.
fn contexts(planes: &[(&str, String)]) -> std::path::PathBuf {
    let mut merged = json!({"clusters": [], "users": [], "contexts": []});
    for (name, kubeconfig) in planes {
        let mut own = parse_yaml(kubeconfig).remove(0);
        own["contexts"][0]["context"] = json!({"cluster": name, "user": name});
        for list in ["clusters", "users", "contexts"] {
            own[list][0]["name"] = (*name).into();
            merged[list].as_array_mut().unwrap().push(own[list][0].take());
        }
    }
    write(scratch("contexts").join("kubeconfig"), merged.to_string())
}

#[test]
fn a_version_that_halts_in_the_first_never_starts_in_the_second_and_one_that_finishes_does() {
    // The first cluster is a fleet of one, and the second has a guest.
    let first = ControlPlane::start();
    first.install_towline_crds();
    let first = Cluster::on(first, |_| {});
    let (fleet, followed) = (Fleet::take("follow"), scratch("followed"));
    let setting = format!("--set=gate.followed_clusters={}", followed.display());
    let second = Towline::run_with(fleet.management, |run| fleet.flags(run.arg(&setting)));
    fleet.add_guest(0, "acme", |_| {});
    let (early, late) = (first.namespace("follow"), fleet.namespace(0));
    let mut versions = vec![Bundle::new("app", "1.0.0")];
    let servers = [&early, &late].map(|namespace| namespace.serve(&Catalog::of(&versions)));
    for namespace in [&early, &late] {
        namespace.subscribe("app");
        namespace.wait_installed("app", "app.v1.0.0");
    }
    let mut publish = |bundle| {
        versions.push(bundle);
        for server in &servers {
            server.publish(&Catalog::of(&versions));
        }
    };
    let ready = |reason: &str| {
        let policy = fleet
            .management
            .wait(POLICY, "app", |policy| condition(policy, "Ready")["reason"] == reason);
        text(condition(&policy, "Ready"), "/message").to_owned()
    };
    let packages = json!([{"name": "app"}]);
    first.apply(policy("app", json!({"packages": packages, "waves": {}})));
    fleet
        .management
        .apply(policy("app", json!({"packages": packages, "follow": [{"cluster": "first"}]})));
    assert!(ready("FollowedUnreadable").contains("cannot read its kubeconfig"));

    let (kubeconfig, token) = follower_account(&first);
    write(followed.join("first"), kubeconfig.to_string());
    eventually("the refusal", || ready("FollowedUnreadable").contains("forbidden").then_some(()));
    bind_follower(&first);
    ready("Settled");
    first.wait_field(POLICY, "app", "/status/packages/0/finished", "1.0.0");

    publish(Bundle::new("app", "2.0.0").replaces("1.0.0").phase("Installing"));
    early.wait(CSV, "app.v2.0.0", |_| true);
    held(&late, "WaitingForFollowed");
    set_phase(&early, "app.v2.0.0", "Failed");
    assert!(held(&late, "Halted").contains("follows UpgradePolicy app in first"));
    ready("FollowedHalted");
    let newcomer = Namespace::new(&fleet.guests[0].plane, &format!("{}-new", fleet.name));
    newcomer.catalog_source("catalog", late.get("CatalogSource", "catalog")["spec"].take());
    newcomer.subscribe("app");
    newcomer.wait_installed("app", "app.v1.0.0");

    let administrator = |plane: &ControlPlane, address| {
        plane.kubeconfig_text("operator", &format!("https://{address}"))
    };
    let kubeconfig = contexts(&[
        ("first", administrator(&first, first.address)),
        ("second", administrator(fleet.management, fleet.management.address)),
        ("gone", administrator(&first, free_address())),
    ]);
    let ask = |args: &[&str]| capture(towline().args(args).arg("--kubeconfig").arg(&kubeconfig));
    let both = ["--context", "first", "--context", "second"];
    let rollouts = ask(&[&["rollout", "status", "--wait"], &both[..]].concat());
    assert!(
        rollouts.code == 1 && rollouts.stdout.contains("app in first: app 2.0.0 is halted"),
        "{rollouts:?}"
    );
    assert!(rollouts.stdout.contains("UpgradePolicy app in second: "), "{rollouts:?}");

    // The first cluster recovers and goes on to a fix, while the second is cut off from it and restarts.
    std::fs::rename(followed.join("first"), followed.join("away")).unwrap();
    ready("FollowedUnreadable");
    second.restart();
    set_phase(&early, "app.v2.0.0", "Succeeded");
    publish(Bundle::new("app", "3.0.0").replaces("2.0.0").skips(&["1.0.0"]));
    first.wait_field(POLICY, "app", "/status/packages/0/finished", "3.0.0");
    held(&late, "FollowedUnreadable");
    std::fs::rename(followed.join("away"), followed.join("first")).unwrap();
    for namespace in [&late, &newcomer] {
        namespace.wait_installed("app", "app.v3.0.0");
    }
    let writes = fleet.guests[0].plane.audit().rewind().writes_by("towline");
    let started = |name: &str| {
        writes.iter().any(|write| write.namespace.starts_with(&fleet.name) && write.name == name)
    };
    assert!(started("app.v3.0.0") && !started("app.v2.0.0"));
    assert!(!second.log().contains(&token));

    // Each cluster's Leases are in a namespace of its own, and the management cluster may have those of earlier tests.
    eventually_eq(json!(["first", "second", "second"]), || {
        let inventory =
            ask(&[&["inventory", "-p", "app", "-o", "json"], &both[..]].concat()).json();
        inventory["operators"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|found| found["context"].clone())
            .collect::<Value>()
    });
    for command in [&["status"][..], &["inventory"], &["rollout", "status"]] {
        let output = ask(&[command, &["--all-contexts"]].concat());
        assert!(output.code == 1 && output.stdout.contains("gone"), "{output:?}");
    }
    assert!(ask(&[&["explain", "app"], &both[..]].concat()).stderr.contains("give --context once"));

    first.apiserver.kill();
    ready("FollowedUnreadable");
}

/// A kubeconfig for a new account with no rights, and its token.
fn follower_account(first: &ControlPlane) -> (Value, String) {
    let home = first.within("default");
    home.apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "follower"}}),
    );
    let token = home.request(
        "POST",
        &(home.path("ServiceAccount", "follower") + "/token"),
        "application/json",
        &json!({"spec": {}}),
    );
    let token = text(&token.unwrap(), "/status/token").to_owned();
    let mut kubeconfig = read_yaml(first.kubeconfig()).remove(0);
    kubeconfig["users"][0]["user"] = json!({"token": token});
    (kubeconfig, token)
}

/// The chart's role for followers is all that the second cluster has in the first.
fn bind_follower(first: &ControlPlane) {
    let role = crate::shipping::chart::render(&[])
        .into_iter()
        .find(|role| text(role, "/metadata/name").ends_with("-follower"));
    let role = first.apply(role.unwrap());
    first.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "follower"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": "follower", "namespace": "default"}],
    }));
}
