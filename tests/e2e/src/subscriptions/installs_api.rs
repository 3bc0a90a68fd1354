//! What Towline reports without changing anything: the `Installs` API, and an observed guest.

use super::*;

fn call(method: &str, request: &Value) -> Output {
    let address = shared().towline.grpc().to_string();
    let method = format!("towline.v1.Installs/{method}");
    capture(crate::grpc::grpcurl(&shared().towline.caller()).args([
        "-d",
        &request.to_string(),
        &address,
        &method,
    ]))
}

#[test]
fn installs_previews_explains_and_lists() {
    let ns = shared().namespace("api");
    let mut bundles = Bundle::chain("listed", &["1.0.0", "2.0.0"]);
    bundles.extend([
        Bundle::new("b", "1.0.0").requires_package("c", ">0.0.0"),
        Bundle::new("c", "1.0.0"),
    ]);
    let _server = ns.serve(&Catalog::of(&bundles));
    subscribe_annotated(&ns, "listed", json!({}), "towline.dev/version", "1.x");
    ns.wait_installed("listed", "listed.v1.0.0");
    wait_raised(&ns, "listed", "UpgradeHeld", "listed.v2.0.0");

    let imagined = |package| json!({"package": package, "catalogNamespace": ns.name, "catalogName": "catalog"});
    let request = json!({"guest": "local", "namespace": ns.name, "subscriptions": [imagined("b"), imagined("typo")]});
    let preview = call("Preview", &request).json();
    let install: Vec<_> = preview["install"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bundle| (text(bundle, "/name"), text(bundle, "/neededBy")))
        .collect();
    assert_eq!(install, [("b.v1.0.0", ""), ("c.v1.0.0", "b")]);
    assert!(
        text(&preview, "/subscriptions/2/message").contains("has no package typo"),
        "{preview}"
    );
    assert_eq!(ns.list(PLAN).len(), 1);

    let explained =
        call("Explain", &json!({"guest": "local", "namespace": ns.name, "name": "listed"})).json();
    let facts = ["/state", "/reason", "/installedCsv", "/nextCsv"]
        .map(|at| text(&explained["subscription"], at));
    assert_eq!(facts, ["OPERATOR_STATE_HELD", "VersionLimit", "listed.v1.0.0", "listed.v2.0.0"]);

    let listed = |range| {
        call("Inventory", &json!({"package": "listed", "versionRange": range})).json()["operators"]
            .take()
    };
    assert_eq!(listed("<2.0.0")[0]["namespace"], ns.name);
    assert!(listed(">=2.0.0").is_null());
    ns.delete(SUBSCRIPTION, "listed");
    eventually_eq("OPERATOR_STATE_UNMANAGED", || listed("")[0]["state"].take());

    for (method, request, code) in [
        ("Explain", json!({"guest": "local", "namespace": ns.name, "name": "nobody"}), "NotFound"),
        ("Preview", json!({"guest": "local"}), "InvalidArgument"),
        ("Preview", json!({"guest": "other", "namespace": ns.name}), "Unavailable"),
        ("Inventory", json!({"versionRange": "^1"}), "InvalidArgument"),
    ] {
        let output = call(method, &request);
        assert!(output.stderr.contains(code), "{request}: {output:?}");
    }
}

#[test]
fn an_observed_guest_reports_what_would_happen_and_gets_no_write() {
    let fleet = Fleet::take("observed");
    let ns = fleet.namespace(0).with_group_status();
    let mut bundles = Bundle::chain("a", &["1.0.0", "2.0.0"]);
    bundles.push(Bundle::new("private", "1.0.0").image(&format!("{}/private:1", free_address())));
    let _server = ns.serve(&Catalog::of(&bundles));
    // The CSV exists, but its Subscription has lost its status. OLM gets stuck in this state.
    let csv =
        read_yaml(Bundle::new("a", "1.0.0").write(&scratch("csv")).join("manifests/0000.yaml"));
    ns.apply_all(csv);
    ns.patch_status(CSV, "a.v1.0.0", json!({"phase": "Succeeded"}));
    for package in ["a", "private", "typo"] {
        ns.subscribe(package);
    }

    let audit = fleet.guests[0].plane.audit();
    let _towline = fleet.run();
    fleet.add_guest(0, "watched", |guest| guest["spec"]["mode"] = "Observe".into());
    let expected = [
        ("a", "WouldAdopt"),
        ("a", "WouldUpgrade"),
        ("private", "BundlePullFailed"),
        ("private", "WouldInstall"),
        ("typo", "ResolutionFailed"),
    ];
    eventually_eq(expected.map(|(name, reason)| format!("{name} {reason}")).to_vec(), || {
        let guest = fleet.home.get("Guest", "watched");
        let findings = guest["status"]["findings"].as_array().into_iter().flatten();
        let own = format!("Subscription {}/", ns.name);
        let mut findings: Vec<String> = findings
            .filter_map(|finding| {
                Some(format!(
                    "{} {}",
                    text(finding, "/object").strip_prefix(&own)?,
                    text(finding, "/reason")
                ))
            })
            .collect();
        findings.sort();
        findings
    });
    assert_eq!(fleet.home.get("Guest", "watched")["status"]["subscriptions"]["failing"], 2);
    assert!(audit.writes_by("towline").is_empty());
}
