//! A kill after every write of two rollbacks and an uninstall.

use super::*;
use crate::interposer::Victim;
use crate::operators::may_read;
use crate::policy::events;

pub(super) fn killed_after_every_write(
    plane: &ControlPlane,
    configure: fn(&mut std::process::Command),
) {
    let victim = Victim::start(plane, configure);
    // The second version of one never runs, as if its image could not be pulled. That of the other has succeeded.
    let [(stuck, _first), (finished, _second)] =
        [("stuck", "Installing"), ("finished", "Succeeded")].map(|(label, phase)| {
            let (ns, group) =
                (Namespace::new(plane, &format!("killed-{label}")), format!("{label}.killed.test"));
            let bundles = [
                Bundle::new("a", "1.0.0"),
                Bundle::new("a", "2.0.0").replaces("1.0.0").phase(phase),
            ]
            .map(|bundle| {
                with_cluster_permissions(bundle)
                    .owns(&group, "Thing")
                    .object(object("v1", "Secret", "login", json!({})))
                    .object(reader(&format!("killed-{label}")))
            });
            let server = ns.serve(&Catalog::of(&bundles));
            ns.subscribe_with(
                "a",
                json!({"startingCSV": "a.v1.0.0", "config": config()["config"]}),
            );
            ns.wait_plan("a.v2.0.0", "Complete");
            ns.patch("Secret", "login", json!({"stringData": {"password": "theirs"}}));
            ns.apply(object("v1", "ConfigMap", "theirs", json!({})));
            ns.apply(object(&format!("{group}/v1"), "Thing", "one", json!({})));
            (ns, server)
        });
    eventually_eq(["a.v1.0.0 Replacing", "a.v2.0.0 Installing"], || phases(&stuck));
    wait_alone(&finished, "a.v2.0.0");

    victim.kill_after_writes_about("killed-");
    // One after the other, so that no kill for one saves the other from its own.
    let in_rollbacks = [&stuck, &finished].map(|ns| {
        let secret = ns.get("Secret", "login");
        annotate(ns, "a", json!({ROLLBACK_FROM: "2.0.0"}));
        let kills = victim.despite_kills("the rollback", || {
            phases(ns) == ["a.v1.0.0 Succeeded"]
                && condition(&ns.get("Subscription", "a"), "RolledBack")["status"] == "True"
        });
        assert!(has_config(ns, "a") && may_read(plane, &ns.name, "a", "default"));
        assert!(ns.find("ClusterRole", &ns.name).is_some());
        let now = ns.get("Secret", "login");
        assert_eq!(
            (&now["metadata"]["uid"], &now["data"]),
            (&secret["metadata"]["uid"], &secret["data"])
        );
        kills
    });

    // No newer installation is left, so the role that both bundles ship is the first one's again.
    assert_eq!(
        plane.get("ClusterRole", "killed-finished")["metadata"]["labels"]["olm.owner"],
        "a.v1.0.0"
    );

    // An object outside the OperatorGroup is not an operand, and so keeps its CRD.
    let outside = plane.create_namespace("outside");
    outside.apply(object("stuck.killed.test/v1", "Thing", "one", json!({})));
    let order = json!({"towline.dev/on-delete": "uninstall", "towline.dev/operands": "delete", "towline.dev/crds": "delete-unused"});
    stuck.patch(
        "Subscription",
        "a",
        json!({"metadata": {"annotations": order, "finalizers": ["towline.dev/uninstall"]}}),
    );
    stuck.delete("Subscription", "a");
    let in_uninstall =
        victim.despite_kills("the uninstall", || stuck.list("Subscription").is_empty());
    assert!(stuck.list(CSV).is_empty() && stuck.list("Thing.stuck.killed.test").is_empty());
    assert_eq!(
        stuck.find("ClusterRole", "killed-stuck"),
        None,
        "{:?}",
        events(&stuck, "ObjectsKept")
    );
    let mut bindings = stuck.list("ClusterRoleBinding");
    bindings.retain(|binding| binding["subjects"][0]["namespace"] == stuck.name);
    assert!(bindings.is_empty(), "{bindings:?}");
    assert!(
        stuck.find("ConfigMap", "theirs").is_some()
            && outside.find("Thing.stuck.killed.test", "one").is_some()
    );
    assert!(finished.find("Thing.finished.killed.test", "one").is_some());
    println!("{in_rollbacks:?} kills in the rollbacks, {in_uninstall} in the uninstall");
    assert!(in_rollbacks.iter().all(|kills| *kills >= 10) && in_uninstall >= 8);
}
