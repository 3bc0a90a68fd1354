//! Finishing what OLM began, and the way back.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

use super::*;
use crate::fleet::cli;
use crate::fleet::mock::Mock;

/// The name that OLM gives the role of CSV `a.v1` for account `sa`.
const ROLE: &str = "a.v1-sa-6HIp6kY8eQMp87Ixs4JLen8CMeuyO98MlgmyRy";

fn csv() -> Value {
    let rules = json!([{"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]}]);
    let install =
        json!({"deployments": [], "permissions": [{"serviceAccountName": "sa", "rules": rules}]});
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "metadata": {"name": "a.v1"},
        "spec": {"displayName": "a", "version": "1.0.0", "install": {"strategy": "deployment", "spec": install}},
    })
}

/// Creates a plan as OLM does. A step is a kind, a name, a manifest and a status.
fn olms_plan(ns: &Namespace, steps: &[(&str, &str, &Value, &str)]) {
    olms_plan_with(ns, "a.v1", steps, json!({"phase": "Installing"}));
}

fn olms_plan_with(
    ns: &Namespace,
    csv: &str,
    steps: &[(&str, &str, &Value, &str)],
    mut status: Value,
) {
    ns.create(json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan", "metadata": {"name": "install-olm"},
        "spec": {"approval": "Automatic", "approved": true, "clusterServiceVersionNames": [csv], "generation": 1},
    }));
    let step = |&(kind, name, manifest, status): &(&str, &str, &Value, &str)| {
        json!({"resolving": csv, "status": status, "resource": {
            "group": "", "version": "v1", "kind": kind, "name": name, "manifest": manifest.to_string(),
            "sourceName": "catalog", "sourceNamespace": ns.name,
        }})
    };
    status["catalogSources"] = json!(["catalog"]);
    status["plan"] = steps.iter().map(step).collect();
    ns.patch_status("InstallPlan", "install-olm", status);
}

fn unpacked_reference(namespace: &str) -> Value {
    json!({
        "kind": "ConfigMap", "name": "unpacked", "namespace": namespace, "catalogSourceName": "catalog",
        "catalogSourceNamespace": namespace, "replaces": "a.v0", "properties": "{\"properties\":[]}",
    })
}

#[test]
fn a_plan_with_olms_inline_manifests_is_finished() {
    let ns = shared().namespace("inline");
    let live = create_as(&ns, "catalog", &csv());
    create_as(
        &ns,
        "catalog",
        &object("ConfigMap", "c", json!({"data": {"old": "1", "both": "1"}})),
    );
    ns.patch("ConfigMap", "c", json!({"data": {"added": "1"}}));
    let owner = json!([{"apiVersion": "operators.coreos.com/v1alpha1", "kind": CSV, "name": "a.v1", "uid": ""}]);
    let generated = object(
        "ServiceAccount",
        "sa",
        json!({"metadata": {"ownerReferences": owner, "creationTimestamp": null}}),
    );
    olms_plan(
        &ns,
        &[
            (CSV, "a.v1", &csv(), "Created"),
            ("BundleSecret", "token", &token_secret("token", "sa"), "Unknown"),
            (
                "ConfigMap",
                "c",
                &object("ConfigMap", "c", json!({"data": {"both": "2"}})),
                "Unknown",
            ),
            (
                "ServiceAccount",
                "sa",
                &object("ServiceAccount", "sa", json!({"metadata": {"labels": {"own": "1"}}})),
                "Unknown",
            ),
            ("ServiceAccount", "sa", &generated, "Unknown"),
        ],
    );
    ns.wait_plan("a.v1", "Complete");
    let account = ns.get("ServiceAccount", "sa");
    assert_eq!(account["metadata"]["ownerReferences"][0]["uid"], live["metadata"]["uid"]);
    assert_eq!(account["metadata"]["labels"]["own"], "1");
    assert_eq!(ns.get("ConfigMap", "c")["data"], json!({"added": "1", "both": "2"}));
    ns.wait("Secret", "token", |secret| secret["data"]["token"].is_string());
}

#[test]
fn a_plan_that_refers_to_olms_unpack_config_map_is_finished() {
    let ns = shared().namespace("unpacked");
    let packed = |content: String| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(content.as_bytes()).unwrap();
        BASE64_STANDARD.encode(BASE64_STANDARD.encode(gzip.finish().unwrap()))
    };
    let files = json!({
        "csv.json": packed(csv().to_string()),
        "settings.yaml": packed("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  k: v\n---\nkind: Pod\n".into()),
        "README": packed("just: [words".into()),
    });
    let metadata = json!({"annotations": {"olm.contentEncoding": "gzip+base64"}});
    ns.create(object("ConfigMap", "unpacked", json!({"metadata": metadata, "binaryData": files})));
    let reference = unpacked_reference(&ns.name);
    let steps = [
        (CSV, "a.v1"),
        ("ConfigMap", "c"),
        ("ServiceAccount", "sa"),
        ("Role", ROLE),
        ("RoleBinding", ROLE),
    ];
    olms_plan(&ns, &steps.map(|(kind, name)| (kind, name, &reference, "Unknown")));
    ns.wait_plan("a.v1", "Complete");
    let csv = ns.get(CSV, "a.v1");
    assert_eq!(csv["spec"]["replaces"], "a.v0");
    assert_eq!(
        csv["metadata"]["annotations"]["operatorframework.io/properties"],
        reference["properties"]
    );
    assert_eq!(ns.get("ConfigMap", "c")["data"]["k"], "v");
    assert_eq!(ns.get("RoleBinding", ROLE)["subjects"][0]["namespace"], *ns.name);
}

#[test]
fn a_plan_whose_config_map_is_gone_or_foreign_fails_for_good() {
    for (namespace, cause) in
        [(None, "it is gone"), (Some("default"), "neither the plan's nor the global one")]
    {
        let ns = shared().namespace("unreadable");
        olms_plan(
            &ns,
            &[(CSV, "a.v1", &unpacked_reference(namespace.unwrap_or(&ns.name)), "Unknown")],
        );
        let plan = wait_blocked(&ns, "a.v1", "Failed", &[cause]);
        assert_eq!(condition(&plan, "Installed")["reason"], "ContentChanged");
    }
}

#[test]
fn a_step_waits_for_an_owner_that_is_absent() {
    let ns = shared().namespace("ownerless");
    olms_plan(&ns, &[("ConfigMap", "c", &object("ConfigMap", "c", json!({})), "Unknown")]);
    wait_blocked(&ns, "a.v1", "Installing", &["ClusterServiceVersion a.v1"]);
    assert_eq!(ns.find("ConfigMap", "c"), None);
    let live = ns.create(csv());
    ns.wait_plan("a.v1", "Complete");
    assert_eq!(
        ns.get("ConfigMap", "c")["metadata"]["ownerReferences"][0]["uid"],
        live["metadata"]["uid"]
    );
}

#[test]
fn an_old_plan_does_not_undo_a_later_upgrade() {
    let ns = shared().namespace("overtaken");
    let mut successor = csv();
    (successor["metadata"]["name"], successor["spec"]["replaces"]) = ("a.v2".into(), "a.v1".into());
    successor["spec"]["installModes"] = json!([{"type": "OwnNamespace", "supported": true}]);
    successor["spec"]["install"]["spec"]["permissions"] = json!([]);
    ns.create(successor);
    ns.wait_field(CSV, "a.v2", "/status/phase", "Succeeded");
    olms_plan(
        &ns,
        &[
            (CSV, "a.v1", &csv(), "Created"),
            ("ConfigMap", "c", &object("ConfigMap", "c", json!({})), "Unknown"),
        ],
    );
    wait_blocked(&ns, "a.v1", "Failed", &["a.v2 has taken the place of a.v1"]);
    assert_eq!((ns.find(CSV, "a.v1"), ns.find("ConfigMap", "c")), (None, None));
}

#[test]
fn a_plan_that_failed_long_ago_needs_a_subscription_and_the_policys_consent() {
    let cluster = Cluster::start();
    cluster.install_towline_crds();
    let [unwanted, banned, frozen, pinned, misspelt, left, first] =
        ["unwanted", "banned", "frozen", "pinned", "misspelt", "left", "first"]
            .map(|label| cluster.namespace(label));
    let upgrading = [&banned, &frozen, &pinned, &misspelt, &left];
    let servers = upgrading.map(|ns| install(ns, &ns.name, Bundle::new(&ns.name, "1.0.0")));
    for ns in upgrading {
        ns.wait_installed(&ns.name, &format!("{}.v1.0.0", ns.name));
    }
    assert!(cluster.towline.terminate().success());
    first.subscribe(&first.name);
    for (ns, key) in [(&pinned, "towline.dev/version"), (&misspelt, "towline.dev/verison")] {
        ns.patch("Subscription", &ns.name, json!({"metadata": {"annotations": {key: "<2.0.0"}}}));
    }

    let freezes = json!([{"start": "2000-01-01T00:00:00Z", "end": "2999-01-01T00:00:00Z"}]);
    let packages = json!([
        {"name": banned.name, "banned": ">=2.0.0"}, {"name": first.name, "banned": ">=2.0.0"},
        {"name": frozen.name}, {"name": left.name},
    ]);
    cluster.apply(json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": "policy"},
        "spec": {"packages": packages, "freezes": freezes},
    }));
    let second = |ns: &Namespace| format!("{}.v2.0.0", ns.name);
    for ns in upgrading.into_iter().chain([&unwanted, &first]) {
        let mut manifest = csv();
        manifest["metadata"]["name"] = second(ns).into();
        manifest["spec"]["version"] = "2.0.0".into();
        manifest["spec"]["replaces"] = format!("{}.v1.0.0", ns.name).into();
        let failed = json!({"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"});
        olms_plan_with(ns, &second(ns), &[(CSV, &second(ns), &manifest, "Unknown")], failed);
    }
    for (ns, server) in upgrading.into_iter().zip(&servers) {
        server.publish(&Catalog::of(&Bundle::chain(&ns.name, &["1.0.0", "2.0.0"])));
    }
    for ns in upgrading.into_iter().chain([&first]) {
        let plan = json!({"name": "install-olm", "namespace": ns.name, "uid": ns.get("InstallPlan", "install-olm")["metadata"]["uid"]});
        ns.patch_status(
            "Subscription",
            &ns.name,
            json!({"currentCSV": second(ns), "installPlanRef": plan, "lastUpdated": "2020-01-01T00:00:00Z"}),
        );
    }
    cluster.towline.restart();

    for (ns, words) in
        [(&banned, "bans"), (&frozen, "freezes"), (&left, "freezes"), (&pinned, "<2.0.0")]
    {
        ns.wait("Subscription", &ns.name, |subscription| {
            assert_eq!(ns.find(CSV, &second(ns)), None);
            text(condition(subscription, "UpgradeHeld"), "/message").contains(words)
        });
    }
    wait_blocked(&misspelt, &second(&misspelt), "Installing", &["towline.dev/verison"]);
    // This cluster collects no garbage, so the test deletes what the Subscription owned.
    left.delete("Subscription", &left.name);
    for plan in left.list("InstallPlan").iter().filter(|plan| !owners(plan).is_empty()) {
        left.delete("InstallPlan", name(plan));
    }
    cluster.patch("UpgradePolicy", "policy", json!({"spec": {"freezes": null}}));
    frozen.wait_installed(&frozen.name, &second(&frozen));
    for ns in [&unwanted, &banned, &pinned, &misspelt, &left, &first] {
        assert_eq!(ns.find(CSV, &second(ns)), None);
    }
    assert_eq!(unwanted.get("InstallPlan", "install-olm")["status"]["phase"], "Failed");
}

#[test]
fn objects_of_old_releases_of_olm_are_labelled_at_the_start() {
    let plane = ControlPlane::start();
    let ns = Namespace::empty(&plane, "old");
    ns.operator_group(json!({"serviceAccountName": "installer"}));
    let owner = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": CSV, "name": "a.v1", "uid": "1"});
    let metadata = json!({"ownerReferences": [owner]});
    let rules = &csv()["spec"]["install"]["spec"]["permissions"][0]["rules"];
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ROLE});
    let subjects = json!([{"kind": "ServiceAccount", "name": "sa", "namespace": ns.name}]);
    let mut recorded = things(&ns, &["v1"]);
    recorded["metadata"]["annotations"] =
        json!({"operatorframework.io/installed-alongside-1": "old/a.v1"});
    let olms = [
        object("ServiceAccount", "installer", json!({})),
        object("ConfigMap", "owned", json!({"metadata": metadata})),
        object(
            "Service",
            "owned",
            json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
        ),
        object("Role", "old", json!({"metadata": metadata, "rules": rules})),
        object(
            "RoleBinding",
            "old",
            json!({"metadata": metadata, "roleRef": role, "subjects": subjects}),
        ),
        recorded,
    ];
    let others = [
        object("ServiceAccount", "a-users", json!({})),
        object("ConfigMap", "a-users", json!({})),
        object(
            "ConfigMap",
            "catalog",
            json!({"metadata": {"ownerReferences": [owner], "labels": {"olm.managed": "false"}}}),
        ),
    ];
    let before = others.map(|object| ns.create(object));
    for object in &olms {
        ns.create(object.clone());
    }

    let cluster = Cluster::on(plane, |_| {});
    for object in &olms {
        ns.wait_field(text(object, "/kind"), name(object), "/metadata/labels/olm.managed", "true");
    }
    for object in before {
        assert_eq!(ns.get(text(&object, "/kind"), name(&object)), object);
    }
    // olm-operator looks a role up by its hash, which must be the one that a plan gives it.
    ns.operator_group(json!({"targetNamespaces": [ns.name]}));
    ns.create(object("ConfigMap", "unpacked", json!({"data": {"csv.json": csv().to_string()}})));
    let reference = unpacked_reference(&ns.name);
    let steps = [(CSV, "a.v1"), ("Role", ROLE), ("RoleBinding", ROLE)];
    olms_plan(&ns, &steps.map(|(kind, name)| (kind, name, &reference, "Unknown")));
    wait_complete(&ns, "a.v1");
    for kind in ["Role", "RoleBinding"] {
        let hash = |name| ns.get(kind, name)["metadata"]["labels"]["olm.permissions.hash"].clone();
        assert!(hash("old").is_string() && hash("old") == hash(ROLE), "{kind}");
    }
    drop(cluster);
}

#[test]
fn hand_back_removes_only_unfinished_plans() {
    let cluster = Cluster::start();
    let (ns, half) = (cluster.namespace("back"), cluster.namespace("half"));
    let (_server, pending) = before_upgrade(&ns, a1(), a2());
    ns.wait_field("Subscription", "a", "/status/installPlanRef/name", name(&pending));
    let _half = half.serve(&Catalog::of(&[a1().object(token_secret("token", "late"))]));
    half.subscribe("a");
    wait_blocked(&half, "a.v1.0.0", "Installing", &["ServiceAccount late"]);
    half.wait_field("Subscription", "a", "/status/installedCSV", "a.v1.0.0");
    let hand_back = |flags: &[&str]| {
        capture(
            towline().arg("hand-back").arg("--kubeconfig").arg(cluster.kubeconfig()).args(flags),
        )
    };

    let narrowed = hand_back(&["--force", "-n", "olm"]);
    assert!(narrowed.code == 1 && narrowed.stderr.contains("leave out -n"), "{narrowed:?}");
    let refused = hand_back(&[]);
    assert!(
        refused.code == 1 && refused.stderr.contains("Towline is still running"),
        "{refused:?}"
    );
    assert!(cluster.towline.terminate().success());
    let refused = hand_back(&[]);
    assert!(refused.code == 1 && refused.stderr.contains("half installed"), "{refused:?}");
    half.delete("Subscription", "a");
    let preview = hand_back(&["--dry-run"]);
    assert!(
        preview.stdout.contains(&format!(
            "would delete InstallPlan {}/{}",
            ns.name,
            name(&pending)
        )),
        "{preview:?}"
    );
    assert_eq!(ns.list("InstallPlan").len(), 2);

    assert_eq!(hand_back(&[]).code, 0);
    let phases: Vec<Value> =
        cluster.list("InstallPlan").iter().map(|plan| plan["status"]["phase"].clone()).collect();
    assert_eq!(phases, ["Complete"]);
    let status = &ns.get("Subscription", "a")["status"];
    assert_eq!([&status["currentCSV"], &status["state"]], ["a.v1.0.0", "AtLatestKnown"]);
    assert_eq!(status["installPlanRef"], Value::Null);
    assert_eq!(hand_back(&[]).stdout, "OLM's catalog-operator can be started.\n");
    follow_the_guide(&cluster);
}

#[test]
fn hand_back_makes_manual_whatever_olm_would_move_and_towline_would_not() {
    let fleet = Fleet::take("held-back");
    let (ns, plane) = (fleet.namespace(0), &fleet.guests[0].plane);
    let packages = ["banned", "free", "frozen", "pinned"];
    let catalog = |versions: &[&str]| {
        Catalog::of(&packages.map(|package| Bundle::chain(package, versions)).concat())
    };
    let policy = |name: &str, spec: Value| json!({"apiVersion": "towline.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": name}, "spec": spec});
    let freeze = json!({"start": "2000-01-01T00:00:00Z", "end": "2999-01-01T00:00:00Z"});
    fleet.management.apply_all([
        policy("ban", json!({"packages": [{"name": "banned", "banned": ">=2.0.0"}]})),
        policy("freeze", json!({"packages": [{"name": "frozen"}], "freezes": [freeze]})),
    ]);
    let (_towline, server) = (fleet.run(), ns.serve(&catalog(&["1.0.0"])));
    fleet.add_guest(0, "acme", |_| {});
    for package in packages {
        ns.subscribe(package);
        ns.wait_installed(package, &format!("{package}.v1.0.0"));
    }
    // This pin does not hold an upgrade back at present.
    ns.patch(
        "Subscription",
        "pinned",
        json!({"metadata": {"annotations": {"towline.dev/version": "<3.0.0"}}}),
    );
    server.publish(&catalog(&["1.0.0", "2.0.0"]));
    for package in ["free", "pinned"] {
        ns.wait_installed(package, &format!("{package}.v2.0.0"));
        ns.wait_plan(&format!("{package}.v2.0.0"), "Complete");
    }
    for package in ["banned", "frozen"] {
        ns.wait_condition("Subscription", package, "UpgradeHeld", "True");
    }
    fleet.home.delete("Guest", "acme");
    eventually("the cluster to have no manager", || {
        let record = plane.within("kube-system").find("Lease", "towline-manager");
        record.is_none_or(|record| record["spec"]["holderIdentity"].is_null()).then_some(())
    });

    let manual = || {
        packages.map(|package| {
            ns.get("Subscription", package)["spec"]["installPlanApproval"] == "Manual"
        })
    };
    let listed = |output: Output, verb: &str| {
        assert_eq!(output.code, 0, "{output:?}");
        packages.map(|package| {
            output.stdout.contains(&format!("{verb} Subscription {}/{package} Manual", ns.name))
        })
    };
    let held = [true, false, true, true];
    assert_eq!(listed(cli(plane, &["hand-back", "--dry-run"]), "would make"), held);
    assert_eq!(manual(), [false; 4]);
    assert_eq!(listed(cli(plane, &["hand-back"]), "made"), held);
    assert_eq!(manual(), held);
    let frozen = ns.get("Subscription", "frozen");
    for type_ in ["UpgradeHeld", "OperatorWaiting"] {
        assert!(condition(&frozen, type_).is_null(), "{frozen}");
    }
}

/// Serves two pages of Subscriptions, and says the first time that the second has expired.
fn expiring_pages(line: &str, mut stream: std::net::TcpStream) {
    static EXPIRED: std::sync::Once = std::sync::Once::new();
    let page = |name: &str, next: &str| {
        let metadata =
            json!({"namespace": "ns", "name": name, "annotations": {"towline.dev/version": "1.x"}});
        json!({"metadata": {"continue": next}, "items": [{"metadata": metadata, "spec": {"name": name}}]})
    };
    let mut answer = (200, json!({"metadata": {}, "items": []}));
    if line.contains("continue=more") {
        answer.1 = page("second", "");
        EXPIRED.call_once(|| {
            answer = (410, json!({"kind": "Status", "status": "Failure", "reason": "Expired", "message": "too old", "code": 410}));
        });
    } else if line.contains("/subscriptions?") {
        answer.1 = page("first", "more");
    }
    let (code, body) = answer;
    let _ = write!(stream, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}");
}

#[test]
fn hand_back_lists_again_when_its_continue_token_expires() {
    let server = Mock::start(expiring_pages);
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "mock",
        "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", server.address)}}],
        "users": [{"name": "mock", "user": {}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
    });
    let kubeconfig = write(scratch("mock").join("kubeconfig"), kubeconfig.to_string());
    let output =
        capture(towline().args(["hand-back", "--dry-run", "--kubeconfig"]).arg(kubeconfig));
    assert_eq!((output.code, server.count("continue=more")), (0, 2), "{output:?}");
    for name in ["ns/first", "ns/second"] {
        assert_eq!(output.stdout.matches(name).count(), 1, "{output:?}");
    }
}

/// Runs each `sh` block of the migration guide as it is written, on a cluster whose Towline has stopped.
fn follow_the_guide(plane: &Cluster) {
    let (olm, labels) = (plane.within("olm"), json!({"app": "catalog-operator"}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "localhost/olm"}]}});
    olm.create(json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "catalog-operator"},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    }));
    let folder = binary("towline").with_file_name("");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let shell = |script: &str| {
        let mut shell = command("sh");
        shell.env("PATH", &path).env("KUBECONFIG", plane.kubeconfig()).env("HOME", scratch("home"));
        shell
            .env("GRPC_PROXY", &plane.proxy.url)
            .env("TMPDIR", scratch("tmp"))
            .args(["-ec", script]);
        shell
    };
    let replicas = || olm.get("Deployment", "catalog-operator")["spec"]["replicas"].clone();
    let guide = std::fs::read_to_string(repository("docs/migration.md")).unwrap();
    let blocks: Vec<_> =
        guide.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let [stop_olm, run, status, preview, back] = blocks[..] else {
        panic!("the guide has changed")
    };

    succeed(&mut shell(stop_olm));
    assert_eq!(replicas(), 0);
    let towline = Process::spawn("towline", shell(&format!("exec {run}")));
    eventually("the plan to be made again", || {
        (plane.list("InstallPlan").len() == 2).then_some(())
    });
    eventually("a status", || {
        let output = capture(&mut shell(status));
        (!output.stdout.is_empty() && !output.stderr.contains("error:")).then_some(())
    });
    assert!(succeed(&mut shell(preview)).contains("would delete"));
    assert!(towline.terminate().success());
    succeed(&mut shell(back));
    assert_eq!((plane.list("InstallPlan").len(), replicas()), (1, 1.into()));
}
