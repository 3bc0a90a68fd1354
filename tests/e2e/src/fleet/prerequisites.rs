//! A cluster that lacks OLM's CRDs, or does not answer, is not called healthy.

use towline_testbed::prelude::*;

use super::{Reasons, cli};

#[test]
fn a_missing_crd_of_olm_is_named_until_it_comes() {
    let fleet = Fleet::take("missing-crds");
    let plane = &ControlPlane::bare();
    let _fleet_services = Towline::services(fleet.management, |command| fleet.flags(command));
    let single = Towline::run_with(plane, |run| {
        run.args(["--set", "lease.duration=5s"]);
    });
    single.wait_ready();
    fleet.add_guest(0, "acme", |guest| {
        guest["spec"]["mode"] = "Observe".into();
        guest["spec"]["kubeconfigSecretRef"]["name"] = "bare".into();
    });
    fleet
        .kubeconfig("bare", &plane.kubeconfig_text("fleet", &format!("https://{}", plane.address)));

    let (management, in_fleet) =
        (fleet.management, ["--towline-namespace", &fleet.name, "--guest", "acme"]);
    let commands = || {
        ["status", "check"].into_iter().flat_map(move |verb| {
            [
                cli(plane, &[verb, "-o", "json"]),
                cli(management, &[&[verb, "-o", "json"], &in_fleet[..]].concat()),
            ]
        })
    };
    let names_exactly = |plurals: &[&str]| {
        let names: Vec<_> =
            plurals.iter().map(|plural| format!("{plural}.operators.coreos.com")).collect();
        let list =
            format!("{} {},", if names.len() == 1 { "CRD" } else { "CRDs" }, names.join(", "));
        let guest = fleet.home.wait("Guest", "acme", |guest| {
            text(condition(guest, "Ready"), "/message").contains(&list)
        });
        assert_eq!(condition(&guest, "Ready")["status"], "False");
        eventually("every command to name them", || {
            commands().all(|output| output.code == 1 && output.stdout.contains(&list)).then_some(())
        });
    };
    names_exactly(&[
        "catalogsources",
        "clusterserviceversions",
        "installplans",
        "operatorgroups",
        "subscriptions",
    ]);

    plane.install_olm_crds();
    fleet.home.wait_reason("acme", "Ready", "Connected");
    plane.delete("CustomResourceDefinition", "operatorgroups.operators.coreos.com");
    names_exactly(&["operatorgroups"]);

    plane.install_olm_crds();
    fleet.home.wait_reason("acme", "Ready", "Connected");
    eventually("every command to pass", || commands().all(|output| output.code == 0).then_some(()));

    plane.apiserver.freeze();
    eventually_eq(None, || http_get(single.http(), "/readyz"));
    plane.apiserver.thaw();
    single.wait_ready();
}
