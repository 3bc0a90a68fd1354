//! Failures that were reported against HyperShift.

use serde_json::json;

use super::previews::{preview, showing_contents};
use super::secrets::verdicts;
use super::{World, pool};
use crate::janitor::Verdict;
use crate::preview::Proposal;
use crate::publish::Role;
use crate::token::EXPIRY;
use crate::{Parser, cluster_settings};

#[test]
fn a_new_default_image_rolls_only_the_pool_without_a_pin() {
    let mut unpinned = World::example().on_shared_ingress();
    unpinned.operator.shared_ingress_image = "haproxy:a".into();
    let predict = |world: World| {
        let proposal = Proposal { default_image: Some("haproxy:b".into()), ..Proposal::default() };
        let scenario = proposal.against(&world.clone().settled().index(), &world.operator);
        scenario.cases.first().and_then(|case| {
            case.predict(&world.image_info(), &Parser::default(), &showing_contents()).unwrap()
        })
    };
    assert!(predict(World::example()).is_none());
    assert!(predict(unpinned.clone().annotated("haproxy:a")).is_none());
    let rollout = predict(unpinned).unwrap();
    assert_eq!(rollout.changes[0].message, "the HAProxy image changes from haproxy:a to haproxy:b");
    assert!(
        rollout.diff.contains("-    image: haproxy:a\n+    image: haproxy:b\n"),
        "{}",
        rollout.diff
    );
}

#[test]
fn a_control_plane_upgrade_rolls_only_nodes_behind_a_proxy_and_says_so() {
    let upgrade = |live: World| {
        let release =
            json!({"spec": {"release": {"image": "registry.example.com/release:4.20.4"}}});
        preview(
            &live,
            &live.clone().with_release("4.20.4").edit("HostedCluster", &release),
            "HostedCluster",
        )
    };
    assert!(upgrade(World::example().settled()).is_empty());
    let rollouts = upgrade(World::example().proxied("http://proxy:3128", "").settled());
    assert_eq!(
        rollouts[0].changes.iter().map(|change| change.reason).collect::<Vec<_>>(),
        ["ForwarderImage"]
    );
}

#[test]
fn an_override_stays_out_of_a_new_pool_and_in_a_settled_one() {
    let mut world = World::example();
    world.operator.overrides = "registry.example.com=mirror.example.com".parse().unwrap();
    world.images["releases"]["mirror.example.com/release:4.20.3"] =
        world.images["releases"]["registry.example.com/release:4.20.3"].clone();
    let at = |version: &str| {
        world
            .clone()
            .edit("NodePool", &json!({"status": {"version": version}}))
            .resolved()
            .haproxy_image
    };
    assert!(at("").starts_with("registry.") && at("4.20.2").starts_with("registry."));
    assert!(at("4.20.3").starts_with("mirror."));
}

#[test]
fn an_unset_import_mode_is_left_out_of_the_hashed_text() {
    let texts = |image| {
        let world = World::example()
            .edit("HostedCluster", &json!({"spec": {"configuration": {"image": image}}}));
        (
            world.resolved().context.global,
            cluster_settings::check_hash(&world.inputs().cluster.unwrap()).unwrap(),
        )
    };
    let unset = texts(json!({"externalRegistryHostnames": ["r"]}));
    assert!(!unset.0.contains("imageStreamImportMode"));
    assert_eq!(
        texts(json!({"externalRegistryHostnames": ["r"], "imageStreamImportMode": ""})),
        unset
    );
    assert_ne!(
        texts(json!({"externalRegistryHostnames": ["r"], "imageStreamImportMode": "Legacy"})).1,
        unset.1
    );
}

#[test]
fn no_proxy_matches_whole_labels() {
    let variant =
        |no_proxy| World::example().proxied("http://proxy:3128", no_proxy).resolved().variant();
    assert_eq!([variant(".example.com"), variant("me.example.com")], ["HAProxy", "HTTPProxy"]);
}

#[test]
fn the_first_service_network_decides_the_address_family() {
    let listen = |networks| {
        let world = World::example()
            .edit("HostedCluster", &json!({"spec": {"networking": {"serviceNetwork": networks}}}));
        world.resolved().content.api_proxy.unwrap().listen.to_string()
    };
    assert_eq!(listen(json!([{"cidr": "fd02::/112"}])), "[fd00::1]:6443");
    assert_eq!(
        listen(json!([{"cidr": "172.31.0.0/16"}, {"cidr": "fd02::/112"}])),
        "172.20.0.1:6443"
    );
}

#[test]
fn a_restored_clusters_token_is_marked_as_reached() {
    let restored = json!({"metadata": {"annotations": {crate::well_known::RESTORED: ""}}});
    let (world, _) = World::example().edit("HostedCluster", &restored).published(None);
    assert_eq!(
        world.index().published(&pool())[0].annotations["hypershift.openshift.io/ignition-reached"],
        "True"
    );
}

#[test]
fn a_superseded_token_gets_two_hours_once() {
    let (world, old) = World::example().published(None);
    let (world, new) = world.annotated("new:1").published(Some(&old));
    let world = world.booting("Machine", "m", &Role::UserData.secret_name("workers", &old));
    let [Verdict::Patch(patch), Verdict::Keep] = &verdicts(&world, &new, &old)[..] else {
        panic!()
    };
    assert_eq!(patch["metadata"]["annotations"][EXPIRY], "2026-01-01T02:00:00Z");
    assert_eq!(
        verdicts(&world.edit(&Role::Token.secret_name("workers", &old), patch), &new, &old)[0],
        Verdict::Keep
    );
}
