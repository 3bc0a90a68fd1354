//! One deployment, three real guests.

mod budgets;
mod dead_parts;
pub(crate) mod hosted;
mod isolation;
mod managers;
pub(crate) mod mock;
mod prerequisites;
mod replicas;

use std::net::SocketAddr;

use towline_testbed::prelude::*;

/// Runs a command as an administrator of this cluster.
pub(crate) fn cli(plane: &ControlPlane, args: &[&str]) -> Output {
    capture(towline().args(args).arg("--kubeconfig").arg(plane.kubeconfig_for("operator")))
}

impl Reasons for Api {
    fn wait_reason(&self, guest: &str, type_: &str, reason: &str) -> Value {
        self.wait("Guest", guest, |guest| condition(guest, type_)["reason"] == reason)
    }
}

trait Reasons {
    fn wait_reason(&self, guest: &str, type_: &str, reason: &str) -> Value;
}

#[test]
fn guests_with_one_catalog_address_each_install_their_own_content() {
    let fleet = Fleet::take("same-address");
    let towline = fleet.run();
    let port = free_port();
    let tenants = [0u8, 1, 2].map(|index| {
        let (number, version) = (usize::from(index), format!("{}.0.0", index + 1));
        let server = Catalog::of(&[Bundle::new("a", &version)])
            .serve_at(SocketAddr::from(([127, 0, 7, index + 1], port)));
        let address = fleet.guests[number].proxy.expose("catalog.same-address.svc", server.address);
        let namespace = fleet.namespace(number);
        namespace.catalog_source("catalog", json!({"sourceType": "grpc", "address": address}));
        namespace.subscribe("a");
        fleet.add_guest(number, &format!("guest-{index}"), |_| {});
        (namespace, server, version)
    });
    for (index, (namespace, _, version)) in tenants.iter().enumerate() {
        namespace.wait_installed("a", &format!("a.v{version}"));
        assert_eq!(namespace.list("ClusterServiceVersion").len(), 1);
        let one = json!({"healthy": 1, "pending": 0, "failing": 0});
        let guest = fleet.home.wait("Guest", &format!("guest-{index}"), |guest| {
            [&guest["status"]["catalogs"], &guest["status"]["subscriptions"]] == [&one; 2]
                && condition(guest, "TunnelReachable")["status"] == "True"
        });
        assert_eq!(condition(&guest, "Ready")["status"], "True");
    }

    fleet.guests[2].proxy.kill();
    let guest = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        fleet.home.wait_reason("guest-2", "Ready", "ProxyUnreachable")
    }));
    fleet.guests[2].proxy.restart();
    assert!(!format!("{}{}", guest.unwrap()["status"], towline.log()).contains("tunnelpassword"));
    fleet.home.wait_condition("Guest", "guest-2", "Ready", "True");
}

#[test]
fn a_proxys_login_is_refused_in_a_new_url_and_kept_in_a_stored_one() {
    let fleet = Fleet::take("proxy-login");
    let (_towline, namespace) = (fleet.run(), fleet.namespace(2));
    let _server = namespace.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    let with_login = |name: &str, url: &str| {
        let spec = json!({"kubeconfigSecretRef": {"name": "acme"}, "proxy": {"url": url}, "runOperators": true});
        let guest = json!({"apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": {"name": name}, "spec": spec});
        fleet.home.try_apply(guest)
    };
    let url = &fleet.guests[2].proxy.url;
    let refusal = with_login("new", url).unwrap_err().message;
    assert!(
        refusal.contains("credentialsSecretRef") && !refusal.contains("tunnelpassword"),
        "{refusal}"
    );

    fleet.add_guest(2, "acme", |_| {});
    namespace.wait_catalog("catalog", "READY");
    assert!(with_login("acme", url).is_err());
    fleet.home.patch("Secret", "acme-login", json!({"stringData": {"password": "wrong"}}));
    namespace.wait_catalog("catalog", "TRANSIENT_FAILURE");

    // An earlier release's CRD lacked the proxy's validation rules, so such Guests may be stored.
    let mut crd = parse_yaml(&succeed(towline().arg("crds")))
        .into_iter()
        .find(|crd| crd["spec"]["names"]["kind"] == "Guest")
        .unwrap();
    let proxy = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/proxy";
    crd.pointer_mut(proxy).unwrap().as_object_mut().unwrap().remove("x-kubernetes-validations");
    fleet.management.apply(crd);
    eventually("the released CRD", || with_login("acme", url).ok());
    fleet.management.install_towline_crds();
    let dry_run = format!("{}?dryRun=All", fleet.home.path("Guest", "acme"));
    let other_login = json!({"spec": {"proxy": {"url": url.replace("tenant", "other")}}});
    eventually("the new CRD", || {
        fleet.home.request("PATCH", &dry_run, "application/merge-patch+json", &other_login).err()
    });
    fleet.home.patch("Guest", "acme", json!({"spec": {"proxy": {"noProxy": ["example.com"]}}}));
    namespace.subscribe("a");
    namespace.wait_installed("a", "a.v1.0.0");
    fleet.home.wait_condition("Guest", "acme", "Ready", "True");
}

#[test]
fn a_guest_is_observed_managed_paused_rotated_and_deleted_without_a_restart() {
    let fleet = Fleet::take("lifecycle");
    let (towline, namespace, plane) = (fleet.run(), fleet.namespace(0), &fleet.guests[0].plane);
    let chain =
        |length: usize| Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0", "3.0.0"][..length]));
    let server = namespace.serve(&chain(1));
    namespace.subscribe("a");

    let audit = plane.audit();
    fleet.add_guest(0, "acme", |guest| guest["spec"]["mode"] = "Observe".into());
    let guest = fleet.home.wait("Guest", "acme", |guest| {
        guest["status"]["findings"].to_string().contains("a.v1.0.0")
    });
    assert_eq!(
        (&guest["status"]["mode"], &condition(&guest, "Ready")["status"]),
        (&json!("Observe"), &json!("True"))
    );
    server.publish(&chain(2));
    fleet.home.wait("Guest", "acme", |guest| {
        guest["status"]["findings"].to_string().contains("a.v2.0.0")
    });
    assert!(!audit.by("towline").is_empty());
    assert!(audit.writes_by("towline").is_empty(), "{:#?}", audit.writes_by("towline"));

    fleet.home.patch("Guest", "acme", json!({"spec": {"mode": "Manage"}}));
    namespace.wait_installed("a", "a.v2.0.0");
    namespace.wait_plan("a.v2.0.0", "Complete");
    let released =
        |count: usize| eventually_eq(count, || towline.log().matches("released a guest").count());
    fleet.home.patch("Guest", "acme", json!({"spec": {"paused": true}}));
    fleet.home.wait_reason("acme", "Ready", "Paused");
    released(2);
    let audit = plane.audit();
    server.publish(&chain(3));
    consistently(Duration::from_secs(2), "a paused guest is left alone", || {
        audit.by("towline").is_empty()
    });
    fleet.home.patch("Guest", "acme", json!({"spec": {"paused": false}}));
    namespace.wait_installed("a", "a.v3.0.0");
    namespace.wait_plan("a.v3.0.0", "Complete");

    fleet.kubeconfig(
        "acme",
        &plane.kubeconfig_text("rotated", &format!("https://{}", plane.address)),
    );
    eventually("a request with the new credentials", || audit.by("rotated").pop());
    fleet.home.delete("Guest", "acme");
    released(4);
    namespace.wait_installed("a", "a.v3.0.0");
    assert!(!audit.by("rotated").iter().any(|request| request.verb == "delete"));
}

#[test]
fn a_kubeconfig_that_runs_code_or_reads_files_is_refused() {
    let fleet = Fleet::take("kubeconfigs");
    let (towline, plane) = (fleet.run(), &fleet.guests[0].plane);
    let good = plane.kubeconfig_text("towline", &format!("https://{}", plane.address));
    let marker = scratch("marker").join("ran");
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": marker}});
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
    let token_file = json!(write(scratch("token").join("token"), "token"));
    let audit = plane.audit();
    fleet
        .add_guest(0, "acme", |guest| guest["spec"]["kubeconfigSecretRef"]["name"] = "late".into());
    fleet.home.wait_reason("acme", "Ready", "CredentialsMissing");
    for (field, value) in [("exec", exec), ("auth-provider", provider), ("tokenFile", token_file)] {
        let mut kubeconfig: Value = serde_json::from_str(&good).unwrap();
        kubeconfig["users"][0]["user"][field] = value;
        fleet.kubeconfig("late", &kubeconfig.to_string());
        let guest = fleet.home.wait("Guest", "acme", |guest| {
            text(condition(guest, "Ready"), "/message").contains(&format!("{field};"))
        });
        assert_eq!(condition(&guest, "Ready")["reason"], "KubeconfigRefused");
    }
    assert!(!marker.exists() && audit.by("towline").is_empty());
    fleet.kubeconfig("late", &good);
    fleet.home.wait_condition("Guest", "acme", "Ready", "True");
    let key: Value = serde_json::from_str(&good).unwrap();
    assert!(!towline.log().contains(text(&key, "/users/0/user/client-key-data")));
}
