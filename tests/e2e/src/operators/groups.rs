//! OperatorGroups: their targets, and what they mean for the CSVs under them.

use super::*;

#[test]
fn an_operators_rights_copies_and_pods_follow_its_groups_targets() {
    let (ns, csv) = (running().empty_namespace("follow"), "follow.v1.0.0");
    let [first, second] = ["first", "second"].map(|label| running().empty_namespace(label));
    let choose = |tenant: &Namespace, value: Option<&str>| {
        tenant.patch("Namespace", &tenant.name, json!({"metadata": {"labels": {"follow": value}}}))
    };
    let group = ns.operator_group(json!({"targetNamespaces": [first.name]}));
    let _server = install(&ns, &Bundle::new("follow", "1.0.0"));
    let label = format!("olm.operatorgroup.uid/{}", text(&group, "/metadata/uid"));
    let serves = |targets: &str, expected: [bool; 2]| {
        eventually_eq(json!(targets), || {
            template(&ns, "follow")["metadata"]["annotations"]["olm.targetNamespaces"].take()
        });
        eventually_eq(expected, || {
            [&first, &second].map(|tenant| may_read(&ns, &ns.name, "follow", &tenant.name))
        });
        eventually_eq(expected, || [&first, &second].map(|tenant| tenant.find(CSV, csv).is_some()));
        let is_labelled = |tenant: &Namespace| {
            tenant.get("Namespace", &tenant.name)["metadata"]["labels"][&label] == ""
        };
        eventually_eq(expected.map(|is_target| is_target && !targets.is_empty()), || {
            [&first, &second].map(is_labelled)
        });
    };
    serves(&first.name, [true, false]);
    ns.operator_group(json!({}));
    serves("", [true, true]);
    choose(&second, Some("yes"));
    ns.operator_group(json!({"selector": {"matchLabels": {"follow": "yes"}}}));
    serves(&second.name, [false, true]);
    choose(&first, Some("yes"));
    serves(&format!("{},{}", first.name, second.name), [true, true]);

    for slip in [
        json!({"targetNamespaces": [""]}),
        json!({"selector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}),
    ] {
        ns.operator_group(slip);
        ns.wait_condition("OperatorGroup", "group", "InvalidTargets", "True");
        assert_eq!(
            ns.get("OperatorGroup", "group")["status"]["namespaces"],
            json!([first.name, second.name])
        );
        ns.operator_group(json!({"selector": {"matchLabels": {"follow": "yes"}}}));
        ns.wait_field("OperatorGroup", "group", "/status/conditions", Value::Null);
    }

    // A selector that matches nothing must never come to mean all namespaces.
    choose(&first, None);
    serves(&second.name, [false, true]);
    choose(&second, None);
    wait_state(&ns, csv, "Failed", "NoTargetNamespaces", "");
    serves(&second.name, [false, false]);

    ns.apply(object(
        "operators.coreos.com/v1",
        "OperatorGroup",
        "other",
        json!({"spec": {"targetNamespaces": [ns.name]}}),
    ));
    wait_state(&ns, csv, "Failed", "TooManyOperatorGroups", "");
    ns.wait_condition("OperatorGroup", "group", "MultipleOperatorGroup", "True");
    ns.delete("OperatorGroup", "group");
    wait_succeeded(&ns, csv);
    ns.delete("OperatorGroup", "other");
    wait_state(&ns, csv, "Failed", "NoOperatorGroup", "");
    eventually_eq(0, || {
        ns.select("ClusterRole", &format!("olm.owner.namespace={}", ns.name)).len()
    });
    assert!(ns.find("Deployment", "follow").is_some());
}

#[test]
fn of_two_groups_that_come_to_provide_one_api_in_one_place_the_changed_one_stops() {
    let bundle = Bundle::new("overlap", "1.0.0").owns("overlap.test", "Thing");
    let [old, new] = ["old", "new"].map(|label| running().namespace(label));
    let _servers = [install(&old, &bundle), install(&new, &bundle)];
    let kept = old.get("Deployment", "overlap")["metadata"]["uid"].take();
    new.operator_group(json!({"targetNamespaces": [new.name, old.name]}));
    wait_state(
        &new,
        &bundle.name(),
        "Failed",
        "InterOperatorGroupOwnerConflict",
        &format!("{}/group provides Thing.v1.overlap.test", old.name),
    );
    new.wait_gone("Deployment", "overlap");
    assert_eq!(old.get("Deployment", "overlap")["metadata"]["uid"], kept);
    wait_succeeded(&old, &bundle.name());

    new.operator_group(json!({"targetNamespaces": [new.name]}));
    wait_succeeded(&new, &bundle.name());
    new.operator_group(json!({"targetNamespaces": [new.name], "staticProvidedAPIs": true}));
    annotate(&new, "OperatorGroup", "group", "olm.providedAPIs", Some(""));
    wait_state(
        &new,
        &bundle.name(),
        "Failed",
        "CannotModifyStaticOperatorGroupProvidedAPIs",
        "add Thing.v1.overlap.test",
    );
}

#[test]
fn two_installations_for_all_namespaces_each_get_their_rights() {
    let (bundle, tenant) = (Bundle::new("twice", "1.0.0"), running().empty_namespace("tenant"));
    let homes = ["one", "other"].map(|label| running().empty_namespace(label));
    // Its copy would take the name of the second CSV, so the groups are widened only once both exist.
    let _servers = homes.each_ref().map(|ns| {
        ns.operator_group(json!({"targetNamespaces": [ns.name]}));
        install(ns, &bundle)
    });
    for ns in &homes {
        ns.operator_group(json!({}));
        eventually("its rights", || may_read(ns, &ns.name, "twice", &tenant.name).then_some(()));
    }
    homes[0].delete("Subscription", "twice");
    homes[0].delete(CSV, &bundle.name());
    wait_state(&tenant, &bundle.name(), "Succeeded", "Copied", &homes[1].name);
    eventually_eq([false, true], || {
        homes.each_ref().map(|ns| may_read(ns, &ns.name, "twice", &tenant.name))
    });
}
