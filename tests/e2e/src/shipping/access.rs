//! Who may do what in a fleet that the chart has installed: users at the services, and the services at the API server.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::LazyLock;

use prost::Message;
use tonic::{Code, Status};
use towline_testbed::prelude::*;

use super::release::{ACCOUNTS, Release, object};
use crate::grpc::{Client, message, request, wait};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A fleet with the Guests `a/acme` and `b/other`, and a HostedCluster. Both Guests lead to the management cluster.
struct Site {
    release: Release,
    services: Vec<Process>,
    ca: String,
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let release = Release::install(&["fleet.enabled=true", "fleet.guestCredentials={at-home}"]);
    let (plane, services) = (&release.plane, release.start("", |_| {}));
    let kubeconfig = plane.kubeconfig_text("guest", &format!("https://{}", plane.address));
    for (namespace, name, mode) in [("a", "acme", "Manage"), ("b", "other", "Observe")] {
        let home = plane.create_namespace(namespace);
        home.apply(object("v1", "Secret", name, json!({"stringData": {"kubeconfig": kubeconfig}})));
        let spec = json!({"kubeconfigSecretRef": {"name": name}, "mode": mode, "proxy": {"noProxy": ["127.0.0.1"]}});
        home.apply(object("towline.dev/v1alpha1", "Guest", name, json!({"spec": spec})));
        home.wait_condition("Guest", name, "Ready", "True");
    }
    let cluster =
        object("hypershift.openshift.io/v1beta1", "HostedCluster", "demo", json!({"spec": {}}));
    plane.create_namespace("clusters").apply(cluster);
    plane.create_namespace("clusters-demo").wait(
        "RoleBinding",
        "towline:towline-pool-secrets",
        |_| true,
    );

    for (account, role, namespace) in [
        ("nobody", "", ""),
        ("viewer-of-a", "viewer", "a"),
        ("viewer-of-b", "viewer", "b"),
        ("approver-of-a", "approver", "a"),
        ("approver-of-b", "approver", "b"),
        ("administrator", "administrator", ""),
    ] {
        let home = plane.within("towline");
        home.apply(object("v1", "ServiceAccount", account, json!({})));
        home.apply(binding("RoleBinding", account, "Role", "towline-connect", account));
        if !role.is_empty() {
            let kind = if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" };
            let role = format!("towline:towline-{role}");
            plane.within(namespace).apply(binding(kind, account, "ClusterRole", &role, account));
            eventually("the binding", || {
                release.may(account, namespace, "get guests.towline.dev").then_some(())
            });
        }
    }
    Site { ca: plane.published_ca("towline"), release, services }
});

fn binding(kind: &str, name: &str, role_kind: &str, role: &str, account: &str) -> Value {
    let fields = json!({
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": "towline", "name": account}],
    });
    object(&format!("{RBAC}/v1"), kind, name, fields)
}

impl Site {
    fn process(&self, service: &str) -> (&Process, SocketAddr) {
        let listening = |process| {
            let log = Process::json_log(process);
            let line = log.iter().find(|line| line["message"] == "listening")?;
            text(line, "/replica")
                .starts_with(service)
                .then(|| (process, text(line, "/grpc").parse().unwrap()))
        };
        self.services.iter().find_map(listening).unwrap()
    }

    /// The code with which a call about `guest` begins.
    fn call(
        &self,
        route: &str,
        guest: &str,
        identity: Option<&Identity>,
        token: Option<&str>,
    ) -> Code {
        let service = match route.split(['.', '/']).nth_back(1).unwrap() {
            "Catalogs" | "Checks" | "Packages" => SERVICES[0],
            "Installs" | "Approvals" | "Handovers" | "Lifecycle" => SERVICES[1],
            "NodePools" => SERVICES[2],
            _ => SERVICES[3],
        };
        let mut client = Client::tls(self.process(service).1, service, &self.ca, identity);
        let mut request = request(route, message(1, guest), None);
        let header = token
            .map(|token| (http::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap()));
        request.headers_mut().extend(header);
        let response = wait(client.0.send_request(request)).unwrap();
        Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code())
    }

    fn cli(&self, account: &str, args: &[&str]) -> Output {
        capture(towline().args(args).arg("--kubeconfig").arg(self.release.kubeconfig(account)))
    }
}

/// For each route, who may call it about the Guest `a/acme`. Every other caller must be refused.
const ALLOWED: [(&str, &str); 25] = [
    ("v1.Catalogs/Watch", "viewer approver administrator root executor"),
    ("v1.Catalogs/GetGraph", "viewer approver administrator root executor"),
    ("v1.Catalogs/DescribePackages", "viewer approver administrator root"),
    ("v1.Catalogs/GetManifests", "root executor"),
    ("v1.Checks/CheckCatalogs", "viewer approver administrator root"),
    ("v1.Installs/Preview", "viewer approver administrator root"),
    ("v1.Installs/Explain", "viewer approver administrator root"),
    ("v1.Installs/Inventory", "viewer approver administrator root"),
    ("v1.Gate/Explain", "viewer approver administrator root"),
    ("v1.Gate/ListGuests", "viewer approver administrator root"),
    ("v1.Approvals/Approve", "approver administrator root"),
    ("v1.Handovers/HoldSubscriptions", "administrator root"),
    ("v1.Lifecycle/Diff", "viewer approver administrator root"),
    ("v1.Lifecycle/Repair", "administrator root"),
    ("v1.Lifecycle/Rollback", "administrator root"),
    ("v1.Lifecycle/Uninstall", "administrator root"),
    ("v1.Lifecycle/PreviewFleetSubscription", "administrator root"),
    ("v1.NodePools/Render", "administrator root"),
    ("v1.NodePools/Preview", "administrator root"),
    ("internal.v1.Gate/Admit", "catalog executor nodepool gate"),
    ("internal.v1.Gate/Report", "catalog executor nodepool gate"),
    ("internal.v1.Gate/ReportGuests", "catalog executor"),
    ("internal.v1.Packages/Forward", "catalog"),
    ("internal.v1.FleetSubscriptions/FollowFleetSubscriptions", "executor"),
    ("internal.v1.Rollouts/FollowRollouts", "executor"),
];

#[test]
fn every_rpc_is_open_to_its_roles_and_to_no_other_caller() {
    let mut routes = BTreeSet::new();
    for file in prost_types::FileDescriptorSet::decode(towline_proto::DESCRIPTORS).unwrap().file {
        let Some(package) = file.package().strip_prefix("towline.") else { continue };
        for service in &file.service {
            routes.extend(
                service
                    .method
                    .iter()
                    .map(|method| format!("{package}.{}/{}", service.name(), method.name())),
            );
        }
    }
    assert_eq!(routes, ALLOWED.map(|(route, _)| route.to_owned()).into());

    let Site { release, .. } = &*SITE;
    let token = |account, audiences: &[&str]| (None, Some(release.token(account, audiences)));
    let certificate = |identity| (Some(identity), None);
    let service = |name| certificate(release.certificate(&format!("towline-{name}-certificate")));
    let (denied, unknown) = (Code::PermissionDenied, Code::Unauthenticated);
    let callers = [
        ("no credential", (None, None), unknown),
        ("a wrong token", (None, Some("wrong".to_owned())), unknown),
        ("a token for another audience", token("administrator", &["other.test"]), unknown),
        ("a service's name from another CA", certificate(Ca::generate().issue(&SERVICES)), unknown),
        (
            "an administrator's name from another CA",
            certificate(Ca::generate().issue_user("a", "system:masters")),
            unknown,
        ),
        (
            "a service's name from the cluster's CA",
            certificate(release.plane.ca.issue(&SERVICES)),
            denied,
        ),
        ("no role", token("nobody", &[]), denied),
        ("a viewer of another guest", token("viewer-of-b", &[]), denied),
        ("an approver of another guest", token("approver-of-b", &[]), denied),
        ("viewer", token("viewer-of-a", &[]), denied),
        ("viewer", token("towline-viewer", &["towline.dev"]), denied),
        ("approver", token("approver-of-a", &["towline.dev"]), denied),
        ("administrator", token("administrator", &[]), denied),
        ("root", certificate(release.plane.ca.issue_user("root", "system:masters")), denied),
        ("catalog", service("catalog"), denied),
        ("executor", service("executor"), denied),
        ("nodepool", service("nodepool"), denied),
        ("gate", service("gate"), denied),
    ];
    for (caller, (identity, token), refusal) in &callers {
        let call = |route: &str| SITE.call(route, "a/acme", identity.as_ref(), token.as_deref());
        for (route, allowed) in ALLOWED {
            let code = call(&format!("towline.{route}"));
            if allowed.split(' ').any(|name| name == *caller) {
                assert!(
                    ![denied, unknown, Code::Unimplemented].contains(&code),
                    "{caller}: {route}: {code:?}"
                );
            } else {
                assert_eq!(code, *refusal, "{caller}: {route}");
            }
        }
        assert_eq!(call("towline.v1.Gate/Unlisted"), denied, "{caller}");
    }
    let nobody = release.token("nobody", &[]);
    for route in ["Installs/Inventory", "Gate/Explain", "Gate/ListGuests"] {
        assert_eq!(
            SITE.call(&format!("towline.v1.{route}"), "", None, Some(&nobody)),
            denied,
            "{route}"
        );
    }
    for process in &SITE.services {
        assert!(!process.log().contains(&nobody));
    }
}

#[test]
fn a_team_sees_only_its_own_guests_and_its_approval_names_it() {
    let plane = &SITE.release.plane;
    let ns = Namespace::new(plane, "team").with_group_status();
    let _server = ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual"}));
    ns.wait_plan("a.v1.0.0", "RequiresApproval");
    for command in [&["status", "--all"][..], &["inventory"], &["gate", "explain", "team"]] {
        eventually("both guests", || {
            let all = SITE.cli("towline-viewer", command).stdout;
            (all.contains("a/acme") && all.contains("b/other")).then_some(())
        });
        let own = SITE.cli("viewer-of-a", command);
        assert!(
            own.code == 0 && own.stdout.contains("a/acme") && !own.stdout.contains("b/other"),
            "{own:?}"
        );
        let none = SITE.cli("nobody", command);
        assert!(none.code == 1 && none.stderr.contains("may not get"), "{none:?}");
    }

    let approve = |account| SITE.cli(account, &["approve", "a", "-n", "team", "--guest", "acme"]);
    let refused = approve("viewer-of-a");
    assert!(
        refused.code == 1 && refused.stderr.contains("may not create guests/approvals"),
        "{refused:?}"
    );
    assert_eq!(approve("approver-of-b").code, 1);
    assert_eq!(ns.list("InstallPlan")[0]["spec"]["approved"], false);
    assert_eq!(approve("approver-of-a").code, 0);
    ns.wait_plan("a.v1.0.0", "Complete");
    let caller = format!("{ACCOUNTS}approver-of-a");
    let events = plane.within("a").try_get("/api/v1/namespaces/a/events").unwrap()["items"].take();
    assert_eq!(events.as_array().unwrap().len(), 1, "{events}");
    assert_eq!(
        events[0]["involvedObject"]["uid"],
        plane.within("a").get("Guest", "acme")["metadata"]["uid"]
    );
    assert!(
        text(&events[0], "/message").starts_with(&format!("{caller} approved InstallPlan team/")),
        "{events}"
    );
    assert!(
        SITE.process(SERVICES[1])
            .0
            .json_log()
            .iter()
            .any(|line| line["caller"] == caller && line["guest"] == "a/acme")
    );
}

#[test]
fn each_service_has_its_rights_in_only_the_namespaces_that_need_them() {
    for (namespace, right, holders) in [
        ("towline", "get secrets towline-authority", "certificates"),
        ("towline", "get secrets towline-gate-certificate", "certificates"),
        ("towline", "list secrets", ""),
        ("towline", "watch secrets", ""),
        ("towline", "get secrets at-home", "catalog executor"),
        ("towline", "create pods", ""),
        ("towline", "create leases.coordination.k8s.io", "catalog executor nodepool gate"),
        ("", "list secrets", ""),
        ("", "list configmaps", ""),
        ("", "list pods", ""),
        ("kube-system", "get secrets", ""),
        ("kube-system", "create leases.coordination.k8s.io", ""),
        ("default", "get secrets", ""),
        ("a", "get secrets", "catalog executor"),
        ("a", "create secrets", ""),
        ("a", "create events.events.k8s.io", "executor"),
        ("a", "patch guests.towline.dev", "gate"),
        ("a", "delete rolebindings.rbac.authorization.k8s.io viewer-of-a", ""),
        ("a", "delete networkpolicies.networking.k8s.io other", ""),
        ("clusters", "get secrets", "nodepool"),
        ("clusters", "create secrets", ""),
        ("clusters-demo", "create secrets", "nodepool"),
        ("clusters", "patch nodepools.hypershift.openshift.io", ""),
        ("kube-public", "patch configmaps towline-towline", "gate"),
        ("kube-public", "patch configmaps cluster-info", ""),
        ("", "bind clusterroles.rbac.authorization.k8s.io cluster-admin", ""),
        ("", "create clusterrolebindings.rbac.authorization.k8s.io", ""),
        ("", "patch upgradepolicies.towline.dev", ""),
        ("", "patch fleetsubscriptions.towline.dev", ""),
    ] {
        let accounts =
            ["catalog", "executor", "nodepool", "gate", "certificates", "viewer"].into_iter();
        let may =
            |account: &&str| SITE.release.may(&format!("towline-{account}"), namespace, right);
        assert_eq!(
            accounts.filter(may).collect::<Vec<_>>().join(" "),
            holders,
            "{right} in {namespace:?}"
        );
    }
}

#[test]
fn admission_policies_confine_the_gates_bindings_and_the_nodepool_services_secrets() {
    let Site { release, .. } = &*SITE;
    let connect =
        |account| Api::connect(&std::fs::read_to_string(release.kubeconfig(account)).unwrap());
    let (gate, nodepool) = (connect("towline-gate"), connect("towline-nodepool"));
    // A dry run passes through admission too.
    let is_admitted = |api: &Api, namespace: &str, object: Value| {
        let path = release
            .plane
            .within(namespace)
            .path(text(&object, "/kind"), text(&object, "/metadata/name"));
        let path = format!("{path}?fieldManager=test&force=true&dryRun=All");
        let outcome = api.request("PATCH", &path, "application/apply-patch+yaml", &object);
        outcome
            .inspect_err(|refusal| {
                assert!(refusal.message.contains("denied request"), "{refusal:?}")
            })
            .is_ok()
    };
    let role = "towline:towline-guest-credentials";
    for (namespace, bound, account, admitted) in [
        ("towline", role, "towline-catalog", false),
        ("kube-system", role, "towline-catalog", false),
        ("default", role, "towline-gate", false),
        ("default", role, "towline-nodepool", false),
        ("default", "towline:towline-pool-secrets", "towline-catalog", false),
        ("default", role, "towline-catalog", true),
    ] {
        let binding = binding("RoleBinding", role, "ClusterRole", bound, account);
        eventually_eq(admitted, || is_admitted(&gate, namespace, binding.clone()));
    }

    let home = release.plane.within("clusters-demo");
    home.apply(object("v1", "Secret", "theirs", json!({})));
    let ours = json!({"towline.dev/published": "true"});
    for (name, labels, type_, admitted) in [
        ("new", json!({}), "Opaque", false),
        ("theirs", ours.clone(), "Opaque", false),
        ("new", ours.clone(), "kubernetes.io/service-account-token", false),
        ("new", ours, "Opaque", true),
    ] {
        let mut secret = object("v1", "Secret", name, json!({"type": type_}));
        secret["metadata"]["labels"] = labels;
        secret["metadata"]["annotations"] =
            json!({"kubernetes.io/service-account.name": "default"});
        eventually_eq(admitted, || is_admitted(&nodepool, "clusters-demo", secret.clone()));
    }
    let deletion =
        nodepool.request("DELETE", &home.path("Secret", "theirs"), "application/json", &json!({}));
    assert!(deletion.unwrap_err().message.contains("denied request"));
}

#[test]
fn rights_follow_the_guests_of_a_namespace() {
    let Site { release, .. } = &*SITE;
    let home = release.plane.create_namespace("passing");
    let spec = json!({"kubeconfigSecretRef": {"name": "absent"}, "paused": true});
    let may = || release.may("towline-executor", "passing", "get secrets");
    home.apply(object("towline.dev/v1alpha1", "Guest", "passing", json!({"spec": spec})));
    eventually_eq(true, may);
    let owner = &home.get("RoleBinding", "towline:towline-guest-credentials")["metadata"]["ownerReferences"]
        [0];
    assert_eq!(owner["uid"], home.get("ClusterRole", "towline:towline-gate")["metadata"]["uid"]);
    home.delete("Guest", "passing");
    eventually_eq(false, may);
}

#[test]
fn the_job_keeps_certificates_that_are_good_and_replaces_one_from_another_ca() {
    let (release, name) = (&SITE.release, "towline-nodepool-certificate");
    let home = release.plane.within("towline");
    assert_eq!(release.run_job().matches("keeps its").count(), 4);
    let old = home.get("Secret", name);
    home.patch("Secret", name, json!({"data": {"ca.crt": old["data"]["tls.crt"]}}));
    assert_eq!(release.run_job().matches("has a new").count(), 1);
    let new = home.get("Secret", name);
    assert!(
        new["data"]["tls.key"] != old["data"]["tls.key"]
            && new["data"]["ca.crt"] == old["data"]["ca.crt"]
    );
}
