//! A cluster has one manager at a time: OLM, or one installation of Towline.

use std::process::Command;

use towline_testbed::prelude::*;

use super::hosted::olm_deployment;
use super::{Reasons, cli};

/// With these flags, a manager keeps a cluster for eight seconds after it stops answering.
const SHORT_LEASE: [&str; 2] = ["--set", "lease.duration=4s"];
const QUIET: Duration = Duration::from_secs(2);

/// Starts `towline run` against a guest of the fleet, with its Leases in `namespace` there.
fn run_on(guest: &GuestCluster, namespace: &str) -> Towline {
    guest.plane.create_namespace(namespace);
    Towline::run_with(&guest.plane, |run| {
        run.env("GRPC_PROXY", &guest.proxy.url).args(SHORT_LEASE);
        run.arg(format!("--set=lease.namespace={namespace}"));
        run.arg("--kubeconfig").arg(guest.plane.kubeconfig_for(namespace));
    })
}

/// Waits until `towline status` lists something with this reason, and returns the message.
#[track_caller]
fn status_says(plane: &ControlPlane, flags: &[&str], reason: &str) -> String {
    eventually(reason, || {
        let output = cli(plane, &[&["status", "-A", "-o", "json"], flags].concat());
        let status: Value = serde_json::from_str(&output.stdout).ok()?;
        let item = status["items"].as_array()?.iter().find(|item| item["reason"] == reason)?;
        Some(text(item, "/message").to_owned())
    })
}

/// The writes of the installation in the namespace `user`, except for its Leases and its CA.
fn writes_to_others(audit: &Audit, user: &str) -> Vec<Request> {
    let writes =
        audit.requests().into_iter().filter(|request| request.user == user && request.is_write());
    let own = ["towline-authority".to_owned(), format!("towline-{user}")];
    writes.filter(|write| write.resource != "leases" && !own.contains(&write.name)).collect()
}

fn chain(length: usize) -> Catalog {
    Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0", "3.0.0"][..length]))
}

#[test]
fn nothing_is_written_while_olm_runs_in_the_cluster() {
    let fleet = Fleet::take("olm-runs");
    let (guest, namespace) = (&fleet.guests[0], fleet.namespace(0));
    let plane = &guest.plane;
    let server = namespace.serve(&chain(1));
    namespace.subscribe("a");
    namespace.apply(olm_deployment(1));
    let audit = plane.audit();

    let single = run_on(guest, "beside-olm");
    let message = status_says(plane, &["--towline-namespace", "beside-olm"], "OLMIsRunning");
    assert!(message.contains(&format!("{}/catalog-operator", fleet.name)), "{message}");
    consistently(QUIET, "only its own objects are written", || {
        writes_to_others(&audit, "beside-olm").is_empty()
    });
    let metrics = single.metrics();
    let gauge = metrics.lines().find(|line| line.starts_with("towline_cluster_unmanaged{"));
    assert!(
        gauge.is_some_and(|line| line.contains("reason=\"OLMIsRunning\"") && line.ends_with(" 1")),
        "{metrics}"
    );
    assert!(single.terminate().success());

    let _towline = fleet.run();
    fleet.add_guest(0, "acme", |_| {});
    assert_eq!(
        fleet.home.wait_reason("acme", "Managed", "OLMIsRunning")["status"]["mode"],
        "Observe"
    );
    status_says(fleet.management, &["--towline-namespace", &fleet.name], "OLMIsRunning");
    assert!(
        audit.requests().iter().all(|request| request.user != "towline" || !request.is_write())
    );

    // A pod that is still terminating is no longer counted by its Deployment.
    namespace.apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}),
    );
    let mut pod = olm_deployment(0)["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        ("v1".into(), "Pod".into(), "last".into());
    namespace.create(pod);
    namespace.apply(olm_deployment(0));
    fleet.home.wait("Guest", "acme", |guest| {
        text(condition(guest, "Managed"), "/message").contains(&format!("pod {}/last", fleet.name))
    });
    namespace.delete("Deployment", "catalog-operator");
    consistently(QUIET, "no plan is made", || namespace.list("InstallPlan").is_empty());
    namespace.delete("Pod", "last");
    namespace.wait_installed("a", "a.v1.0.0");

    namespace.apply(olm_deployment(1));
    fleet.home.wait_reason("acme", "Managed", "OLMIsRunning");
    server.publish(&chain(2));
    fleet.home.wait("Guest", "acme", |guest| {
        guest["status"]["findings"].to_string().contains("a.v2.0.0")
    });
    assert_eq!(namespace.find("ClusterServiceVersion", "a.v2.0.0"), None);
    namespace.delete("Deployment", "catalog-operator");
    namespace.wait_installed("a", "a.v2.0.0");
}

#[test]
fn a_second_installation_observes_until_the_first_hands_over_or_is_gone() {
    let fleet = Fleet::take("two-towlines");
    let (guest, namespace) = (&fleet.guests[0], fleet.namespace(0));
    let plane = &guest.plane;
    let flags = |command: &mut Command| fleet.flags(command.args(SHORT_LEASE));
    let services = Towline::services(fleet.management, flags);
    let spec = json!({"packages": [{"name": "a", "banned": "2.0.0"}]});
    fleet.management.apply(
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": "ban"}, "spec": spec}),
    );
    fleet.add_guest(0, "acme", |_| {});
    let server = namespace.serve(&chain(1));
    namespace.subscribe("a");
    namespace.wait_installed("a", "a.v1.0.0");
    server.publish(&chain(2));
    namespace.wait_condition("Subscription", "a", "UpgradeHeld", "True");

    let refused = cli(plane, &["hand-back"]);
    assert!(
        refused.code == 1 && refused.stderr.contains("Towline is still running"),
        "{refused:?}"
    );
    assert!(refused.stderr.contains(&format!("{}/acme", fleet.name)), "{refused:?}");

    // The fleet keeps the cluster while it is down, for longer than it would against another fleet.
    let (audit, second) = (plane.audit(), run_on(guest, "second"));
    let message = status_says(plane, &["--towline-namespace", "second"], "AnotherInstallation");
    assert!(message.contains(&format!("{}/acme", fleet.name)), "{message}");
    for service in &services {
        service.kill();
    }
    consistently(Duration::from_secs(13), "the second only observes", || {
        writes_to_others(&audit, "second").is_empty()
    });

    // Once its record is deleted, the fleet is the one that observes.
    plane.within("kube-system").delete("Lease", "towline-manager");
    namespace.wait_installed("a", "a.v2.0.0");
    for service in &services {
        service.restart();
    }
    let observed = fleet.home.wait_reason("acme", "Managed", "AnotherInstallation");
    assert!(text(condition(&observed, "Managed"), "/message").contains("namespace second"));
    let audit = plane.audit();
    consistently(QUIET, "the fleet only observes", || {
        audit.writes_by("towline").iter().all(|write| write.user != "towline")
    });

    // Two installations in the cluster itself see each other too, and `status` needs no help to choose.
    let third = run_on(guest, "third");
    assert!(status_says(plane, &[], "AnotherInstallation").contains("namespace second"));
    assert!(third.terminate().success() && second.terminate().success());
    fleet.home.wait_reason("acme", "Managed", "Managing");

    fleet.home.patch("Guest", "acme", json!({"spec": {"mode": "Observe"}}));
    plane.within("kube-system").wait_field(
        "Lease",
        "towline-manager",
        "/spec/holderIdentity",
        Value::Null,
    );
}

#[test]
fn a_second_guest_for_one_cluster_observes_and_the_record_goes_with_its_guest() {
    let fleet = Fleet::take("two-guests");
    let kube_system = fleet.guests[0].plane.within("kube-system");
    let holder = || kube_system.get("Lease", "towline-manager")["spec"]["holderIdentity"].take();
    let towline = Towline::run_with(fleet.management, |run| fleet.flags(run.args(SHORT_LEASE)));
    fleet.add_guest(0, "first", |_| {});
    fleet.home.wait_reason("first", "Managed", "Managing");
    let (first, audit) = (holder(), fleet.guests[0].plane.audit());
    let on_leases = || {
        let requests = audit.requests().into_iter();
        requests.filter(|request| request.user == "towline" && request.resource == "leases")
    };
    let version =
        || kube_system.get("Lease", "towline-manager")["metadata"]["resourceVersion"].take();
    let written = version();

    fleet.add_guest(0, "second", |_| {});
    fleet.home.wait_reason("second", "Managed", "AnotherInstallation");
    consistently(Duration::from_secs(6), "the record is left alone", || version() == written);

    fleet.home.patch("Guest", "first", json!({"spec": {"paused": true}}));
    fleet.home.wait_reason("second", "Managed", "Managing");
    fleet.home.patch("Guest", "first", json!({"spec": {"paused": false}}));
    fleet.home.wait_reason("first", "Managed", "AnotherInstallation");
    fleet.home.delete("Guest", "second");
    fleet.home.wait_reason("first", "Managed", "Managing");
    assert_eq!(holder(), first);

    // A paused Guest is deleted.
    fleet.home.patch("Guest", "first", json!({"spec": {"paused": true}}));
    fleet.home.wait_reason("first", "Ready", "Paused");
    assert_eq!(holder(), first);
    fleet.home.delete("Guest", "first");
    eventually_eq(Value::Null, holder);

    // A Guest loses its Secret, gets a new worker that has never had credentials, and is deleted.
    fleet.add_guest(0, "bare", |_| {});
    fleet.home.wait_reason("bare", "Managed", "Managing");
    fleet.home.delete("Secret", "bare");
    fleet.home.wait_reason("bare", "Ready", "CredentialsMissing");
    fleet.home.patch("Guest", "bare", json!({"spec": {"paused": true}}));
    fleet.home.wait_reason("bare", "Ready", "Paused");
    consistently(QUIET, "the record stays", || holder() != Value::Null);
    fleet.home.delete("Guest", "bare");
    eventually_eq(Value::Null, holder);

    // A Guest that has yielded to OLM is deleted.
    fleet.add_guest(0, "yielding", |guest| guest["spec"]["yieldToOlm"] = true.into());
    fleet.home.wait_reason("yielding", "Managed", "Managing");
    fleet.home.apply(olm_deployment(1));
    fleet.home.wait_reason("yielding", "Managed", "OLMIsRunning");
    assert_ne!(holder(), Value::Null);
    fleet.home.delete("Guest", "yielding");
    eventually_eq(Value::Null, holder);
    fleet.home.delete("Deployment", "catalog-operator");

    // The mode is set to Observe while the fleet is down.
    fleet.add_guest(0, "last", |_| {});
    fleet.home.wait_reason("last", "Managed", "Managing");
    assert!(towline.terminate().success());
    fleet.home.patch("Guest", "last", json!({"spec": {"mode": "Observe"}}));
    assert_ne!(holder(), Value::Null);
    towline.restart();
    eventually_eq(Value::Null, holder);
    fleet.home.wait_reason("last", "Managed", "Observing");
    fleet.home.patch("Guest", "last", json!({"spec": {"mode": "Manage"}}));
    fleet.home.wait_reason("last", "Managed", "Managing");
    assert!(on_leases().all(|request| request.verb != "get"), "the documented rights lack get");

    // A fleet that is gone does not keep the cluster from OLM.
    towline.kill();
    let output = cli(&fleet.guests[0].plane, &["hand-back"]);
    assert_eq!((output.code, holder()), (0, Value::Null), "{output:?}");
}
