//! Stale caches, refused writes and killed processes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use super::*;

const LAG: Duration = Duration::from_secs(2);

/// Has the API server refuse the status writes of a namespace for which `allowed` is false.
fn refuse_status(ns: &Namespace, plural: &str, allowed: &str) {
    let rule = json!({
        "apiGroups": ["operators.coreos.com"], "apiVersions": ["*"], "operations": ["UPDATE"],
        "resources": [format!("{plural}/status")],
    });
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name}});
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": ns.name}, "spec": spec});
    ns.apply(object(
        "ValidatingAdmissionPolicy",
        json!({
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": [{"expression": allowed, "message": "refused by the test"}],
        }),
    ));
    ns.apply(object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": ns.name, "validationActions": ["Deny"]}),
    ));
}

/// Waits until the policy of [`refuse_status`] refuses `probe`, which is then deleted.
fn wait_refused(ns: &Namespace, probe: Value, status: &Value) {
    let probe = ns.create(probe);
    let kind = text(&probe, "/kind");
    let path = format!("{}/status", ns.path(kind, name(&probe)));
    eventually("the policy to be in force", || {
        let refusal = ns
            .request("PATCH", &path, "application/merge-patch+json", &json!({"status": status}))
            .err()?;
        format!("{refusal:?}").contains("refused by the test").then_some(())
    });
    ns.delete(kind, name(&probe));
}

/// Relays plain HTTP to `upstream`, and delivers what watches say [`LAG`] late.
fn lagging(upstream: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(upstream) else { continue };
            let watching = Arc::new(AtomicBool::new(false));
            let seen = Arc::clone(&watching);
            relay(&client, &server, move |request| {
                seen.store(
                    request.windows(10).any(|bytes| bytes == b"watch=true"),
                    Ordering::SeqCst,
                );
                Duration::ZERO
            });
            relay(&server, &client, move |_| LAG * u32::from(watching.load(Ordering::SeqCst)));
        }
    });
    address
}

fn relay(from: &TcpStream, to: &TcpStream, delay: impl Fn(&[u8]) -> Duration + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let _ =
                sender.send((Instant::now() + delay(&buffer[..count]), buffer[..count].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[test]
fn an_install_completes_with_one_plan_although_its_writes_are_throttled() {
    let plane = ControlPlane::start();
    // The first write to each path is refused, and so are more creations of the plan than one request tries.
    let (_proxies, kubeconfig) = plane.behind_haproxy(
        "stick-table type string len 256 size 1k store http_req_cnt
         http-request track-sc0 path if !METH_GET { path_sub /namespaces/throttled/ }
         http-request return status 429 hdr Retry-After 1 if { sc_http_req_cnt(0) eq 1 }
         http-request return status 429 hdr Retry-After 1 if METH_POST { path_end /installplans } { sc_http_req_cnt(0) le 6 }",
    );
    let towline = Towline::run_with(&plane, |run| {
        run.arg("--kubeconfig").arg(kubeconfig);
    });
    let ns = Namespace::new(&plane, "throttled");
    let _server = ns.serve(&one_of_each(&["a"]));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    assert_eq!(ns.list(PLAN).len(), 1);
    towline.wait_for_log("reconcile failed");
}

#[test]
fn lagging_watches_cause_no_second_plan_and_no_wrong_owner() {
    let plane = ControlPlane::start();
    let (_proxy, address) = plane.plain_http();
    let kubeconfig = plane.kubeconfig_text("towline", &format!("http://{}", lagging(address)));
    let mut run = towline();
    run.args(["run", "--run-operators", "--kubeconfig"])
        .arg(write(scratch("lag").join("kubeconfig"), kubeconfig));
    let _towline = Process::spawn("towline", run);

    let ns = Namespace::new(&plane, "twice");
    let server = ns.serve(&one_of_each(&["a"]));
    ns.wait_catalog("catalog", "READY");

    // A second pass runs before the watch has brought the first one's plan.
    let audit = plane.audit();
    ns.subscribe_with("a", manual());
    ns.patch(SUBSCRIPTION, "a", json!({"spec": {"channel": "stable"}}));
    let plan = pending_plan(&ns, "a", "a.v1.0.0");
    consistently(LAG + QUIET, "one plan, and one reference", || {
        ns.list(PLAN).len() == 1
            && ns.get(SUBSCRIPTION, "a")["status"]["installPlanRef"]["name"] == name(&plan)
    });
    assert_eq!(
        audit
            .writes_by("towline")
            .iter()
            .filter(|write| write.resource == "installplans" && !write.runs_operator())
            .count(),
        1
    );

    // The pass for the first Subscription runs after a new one of the same name has replaced it.
    let ns = Namespace::new(&plane, "namesake");
    ns.catalog_source(
        "catalog",
        json!({"sourceType": "grpc", "address": server.address.to_string()}),
    );
    ns.wait_catalog("catalog", "READY");
    ns.subscribe_with("a", manual());
    thread::sleep(LAG / 2);
    ns.delete(SUBSCRIPTION, "a");
    let uid = ns.subscribe_with("a", manual())["metadata"]["uid"].take();
    let plan = pending_plan(&ns, "a", "a.v1.0.0");
    assert_eq!(plan["metadata"]["ownerReferences"][0]["uid"], uid);
    ns.approve(&plan);
    settled(&ns, "a", "a.v1.0.0");
}

#[test]
fn a_plan_approved_before_it_has_a_status_completes() {
    let ns = shared().namespace("eager");
    refuse_status(&ns, "installplans", "object.spec.approved == true");
    let spec = json!({"approval": "Manual", "approved": false, "clusterServiceVersionNames": []});
    let probe = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": PLAN, "metadata": {"name": "probe"}, "spec": spec});
    wait_refused(&ns, probe, &json!({"phase": "Planning", "catalogSources": []}));
    let _server = ns.serve(&one_of_each(&["a"]));
    ns.subscribe_with("a", manual());
    assert_eq!(
        wait_raised(&ns, "a", "BundleUnpackFailed", "refused by the test")["reason"],
        "EnsureInstallPlanFailed"
    );

    let [plan] = &ns.list(PLAN)[..] else { panic!("there is one plan") };
    assert!(plan["status"].is_null());
    ns.approve(plan);
    assert_eq!(settled(&ns, "a", "a.v1.0.0")["status"]["installPlanRef"]["name"], name(plan));
    assert_eq!(ns.list(PLAN).len(), 1);
}

/// A cluster whose four services are four processes, behind a SOCKS5 proxy.
pub(super) struct SeparateServices {
    pub(super) services: [Towline; 4],
    proxy: Arc<Proxy>,
    plane: ControlPlane,
}

impl SeparateServices {
    pub(super) fn start() -> Self {
        let (plane, proxy) = (ControlPlane::start(), Arc::new(Proxy::socks5()));
        let services =
            Towline::services(&plane, |command| _ = command.env("GRPC_PROXY", &proxy.url));
        Self { services, proxy, plane }
    }

    pub(super) fn namespace(&self, name: &str) -> Namespace {
        Namespace::new(&self.plane, name).behind(&self.proxy)
    }

    /// Installs and upgrades once for each service, which is dead when the upgrade is published.
    pub(super) fn survives_each_death(
        &self,
        package: &str,
        spec: &Value,
        releases: [(&Catalog, &str); 2],
    ) {
        let [(first, first_csv), (second, second_csv)] = releases;
        for (service, name) in self.services.iter().zip(SERVICES) {
            let ns = self.namespace(name);
            let server = ns.serve(first);
            ns.subscribe_with(package, spec.clone());
            settled(&ns, package, first_csv);
            service.kill();
            server.publish(second);
            service.restart();
            settled(&ns, package, second_csv);
            let phases: Vec<Value> =
                ns.list(PLAN).iter().map(|plan| plan["status"]["phase"].clone()).collect();
            assert_eq!(phases, ["Complete", "Complete"], "after the death of {name}");
        }
    }
}

#[test]
fn four_processes_survive_each_death_and_a_lost_status_is_rebuilt() {
    let separate = SeparateServices::start();
    let (first, second) = (chain(&["1.0.0"]), chain(&["1.0.0", "2.0.0"]));
    separate.survives_each_death("a", &json!({}), [(&first, "a.v1.0.0"), (&second, "a.v2.0.0")]);

    let ns = separate.namespace("unrecorded");
    refuse_status(&ns, "subscriptions", "false");
    wait_refused(
        &ns,
        ns.subscription("probe", json!({})),
        &json!({"lastUpdated": "2026-01-01T00:00:00Z"}),
    );
    let _server = ns.serve(&first);
    ns.subscribe("a");
    let plan = ns.wait_plan("a.v1.0.0", "Complete");
    assert!(ns.get(SUBSCRIPTION, "a")["status"].is_null());
    let executor = SERVICES.iter().position(|&name| name == "install-plan-executor").unwrap();
    separate.services[executor].kill();
    ns.delete("ValidatingAdmissionPolicyBinding", &ns.name);
    separate.services[executor].restart();
    assert_eq!(settled(&ns, "a", "a.v1.0.0")["status"]["installPlanRef"]["name"], name(&plan));
    assert_eq!(ns.list(PLAN).len(), 1);
}
