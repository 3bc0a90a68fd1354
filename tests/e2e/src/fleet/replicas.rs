//! The services as separate processes: replicas, and mutual TLS.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use towline_testbed::prelude::*;

use crate::process::replica;

/// `towline/0.1.0 (install-plan-executor; install-plan-executor-1a2b3c4d)` is a replica of that service.
fn is_of(request: &Request, service: &str) -> bool {
    request.agent.contains(&format!("({service};"))
}

/// Every write to a guest comes from a replica that has a Lease at that moment, and the writer
/// changes only after the members have.
fn assert_one_writer(service: &str, leases: &[Request], writes: &[Request]) {
    let mut changes: Vec<_> =
        leases.iter().filter(|lease| lease.name.starts_with(service)).collect();
    // A creation whose answer came too late for its client still counts.
    changes.retain(|lease| match &*lease.verb {
        "create" => lease.code != 409,
        verb => verb == "delete" && lease.code == 200,
    });
    let mut writes: Vec<_> = writes.iter().filter(|write| is_of(write, service)).collect();
    writes.sort_by_key(|write| &write.time);
    let mut handovers = 0;
    for (index, write) in writes.iter().enumerate() {
        let past: Vec<_> = changes.iter().filter(|change| change.time < write.time).collect();
        let is_live =
            |name: &str| !past.iter().any(|change| change.verb == "delete" && change.name == name);
        let has_lease = past.iter().any(|change| {
            change.verb == "create" && change.agent == write.agent && is_live(&change.name)
        });
        assert!(has_lease, "a write without a Lease: {write:?} after {past:#?}");
        handovers += usize::from(index > 0 && writes[index - 1].agent != write.agent);
        assert!(handovers < past.len(), "two writers take turns: {write:?}");
    }
}

#[test]
fn killing_or_pausing_any_replica_during_installs_loses_nothing() {
    let fleet = Fleet::take("replicas");
    let (leases, audits) =
        (fleet.management.audit(), fleet.guests.each_ref().map(|guest| guest.plane.audit()));
    let replicas = [0, 1].map(|_| {
        Towline::services(fleet.management, |command| {
            fleet.flags(command.args(["--set", "lease.duration=5s"]))
        })
    });
    let namespaces = [0, 1, 2].map(|index| fleet.namespace(index));
    let bundles: Vec<Bundle> =
        (0..32).map(|index| Bundle::new(&format!("p{index}"), "1.0.0")).collect();
    let catalog = Catalog::of(&bundles);
    let _servers = namespaces.each_ref().map(|namespace| namespace.serve(&catalog));
    for index in 0..3 {
        fleet.add_guest(index, &format!("guest-{index}"), |_| {});
    }
    let mut packages = 0..;
    let mut install_during = |fault: &dyn Fn()| {
        let package = format!("p{}", packages.next().unwrap());
        for namespace in &namespaces {
            namespace.subscribe(&package);
        }
        fault();
        for namespace in &namespaces {
            namespace.wait_installed(&package, &format!("{package}.v1.0.0"));
            namespace.wait_plan(&format!("{package}.v1.0.0"), "Complete");
            namespace.get("ServiceAccount", &package);
        }
    };
    let members = || eventually_eq(8, || fleet.home.list("Lease").len());
    members();
    install_during(&|| {});

    for (index, service) in SERVICES.iter().enumerate() {
        // Once the first replica is killed, the second has all the work when it is paused.
        let [first, second] = [&replicas[0][index], &replicas[1][index]];
        install_during(&|| first.kill());
        let lease = fleet.home.list("Lease").into_iter().find(|lease| {
            lease["metadata"]["annotations"]["towline.dev/address"] == second.grpc().to_string()
        });
        let lease = lease.unwrap_or_else(|| panic!("{service} has no Lease"));
        install_during(&|| {
            second.freeze();
            first.restart();
        });
        fleet.home.wait_gone("Lease", text(&lease, "/metadata/name"));
        install_during(&|| second.thaw());
        members();
    }

    let gates = [&replicas[0][3], &replicas[1][3]];
    install_during(&|| gates.iter().for_each(|gate| gate.kill()));
    install_during(&|| {});
    eventually("the guests to be left alone while the gate is down", || {
        let quiet = fleet.guests.each_ref().map(|guest| guest.plane.audit());
        std::thread::sleep(Duration::from_secs(2));
        quiet.iter().all(|audit| audit.by("towline").is_empty()).then_some(())
    });

    let leases = leases.writes_by("towline");
    let mut executors = BTreeSet::new();
    for (audit, namespace) in audits.iter().zip(&namespaces) {
        let writes = audit.writes_by("towline");
        for service in SERVICES {
            assert_one_writer(service, &leases, &writes);
        }
        executors.extend(
            writes.into_iter().filter(|write| is_of(write, SERVICES[1])).map(|write| write.agent),
        );
        let plans = namespace.list("InstallPlan");
        let csvs: BTreeSet<_> = plans
            .iter()
            .map(|plan| plan["spec"]["clusterServiceVersionNames"].to_string())
            .collect();
        assert_eq!(csvs.len(), plans.len(), "two plans for one install");
    }
    assert!(
        executors.len() >= 2
            && executors.iter().any(|agent| agent.contains(&replica(&replicas[0][1])))
    );
}

fn grpcurl(identity: &Identity, server: &Towline, method: &str) -> Output {
    let address = server.grpc().to_string();
    capture(crate::grpc::grpcurl(identity).args(["-authority", "reconcile-gate", &address, method]))
}

#[test]
fn services_speak_mutual_tls_tell_callers_apart_and_follow_a_rotation() {
    let fleet = Fleet::take("mutual-tls");
    let ca = Ca::generate();
    let identities = SERVICES.map(|service| ca.issue(&[service]));
    let [catalogs, _executor, _nodepools, gate] = [0, 1, 2, 3].map(|index| {
        let configure = |command: &mut Command| {
            fleet.flags(command.env("TOWLINE_TLS__DIR", &identities[index].dir))
        };
        Towline::service(SERVICES[index], fleet.management, configure)
    });
    let namespace = fleet.namespace(0);
    let server = namespace.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    namespace.subscribe("a");
    fleet.add_guest(0, "acme", |_| {});
    namespace.wait_installed("a", "a.v1.0.0");
    fleet.home.wait_condition("Guest", "acme", "Ready", "True");

    let report =
        |caller: &Identity| grpcurl(caller, &gate, "towline.internal.v1.Gate/Report").stderr;
    assert!(report(&identities[1]).contains("InvalidArgument"));
    assert!(report(&gate.caller()).contains("PermissionDenied"));
    let shared_client = grpcurl(&ca.issue(&["towline-client"]), &gate, "towline.v1.Gate/Explain");
    assert!(shared_client.stderr.contains("Unauthenticated"), "{shared_client:?}");
    let old = ca.issue(&[SERVICES[1]]);

    let next = Ca::generate();
    for (service, identity) in SERVICES.iter().zip(&identities) {
        let fresh = next.issue(&[service]);
        for file in ["tls.crt", "tls.key", "ca.crt"] {
            fs::copy(fresh.dir.join(file), identity.dir.join(file)).unwrap();
        }
    }
    eventually_eq(&*next.pem, || fleet.management.published_ca(&fleet.name));
    assert_eq!(grpcurl(&gate.caller(), &gate, "towline.v1.Gate/Explain").code, 0);
    assert!(report(&identities[1]).contains("InvalidArgument"));
    assert!(report(&old.trusting(&next.pem)).contains("Unauthenticated"));
    catalogs.restart();
    server.publish(&Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0"])));
    namespace.wait_installed("a", "a.v2.0.0");
}

#[test]
fn processes_without_certificates_share_a_ca_and_follow_its_replacement() {
    let fleet = Fleet::take("own-ca");
    let services = Towline::services(fleet.management, |command| fleet.flags(command));
    let check =
        || crate::fleet::cli(fleet.management, &["check", "--towline-namespace", &fleet.name]).code;
    eventually_eq(0, check);
    let old = services[3].caller();

    fleet.home.delete("Secret", "towline-authority");
    eventually("a new CA", || {
        (fleet.management.published_ca(&fleet.name) != crate::grpc::ca_of(&old)).then_some(())
    });
    eventually_eq(0, check);
    assert_ne!(grpcurl(&old, &services[3], "towline.v1.Gate/Explain").code, 0);
}

#[test]
fn the_command_line_believes_only_a_lease_in_a_published_namespace() {
    let fleet = Fleet::take("unpublished");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let annotations = json!({
        "towline.dev/services": SERVICES.join(","), "towline.dev/address": listener.local_addr().unwrap().to_string(),
    });
    fleet.home.apply(json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": "a", "labels": {"towline.dev/replica-of": "fleet"}, "annotations": annotations},
    }));
    let output =
        crate::fleet::cli(fleet.management, &["check", "--towline-namespace", &fleet.name]);
    assert!(output.code == 1 && output.stderr.contains("upgrade it"), "{output:?}");
    assert!(listener.accept().is_err());
    fleet.home.delete("Lease", "a");
}
