//! Unchanged meaning keeps the live bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{World, token_secret};
use crate::document::{join, unjoin};
use crate::{Change, ImageSource, token, yaml};

const OLD: &str = "2025-01-01T00:00:00Z";
const NEW: &str = "2025-06-01T00:00:00Z";
const KUBELET: &str = "apiVersion: machineconfiguration.openshift.io/v1\nkind: KubeletConfig\n";

fn generated(world: &World) -> String {
    world.resolved().content.api_proxy.unwrap().write()
}

#[test]
fn the_image_comes_from_the_annotation_the_environment_the_default_or_the_release() {
    let choice =
        |world: &World| (world.resolved().haproxy_image, world.resolved().haproxy_image_source);
    let mut plain = World::example();
    plain.operator.shared_ingress_image = "env/haproxy".into();
    let release = ("registry.example.com/haproxy-router:4.20.3".to_owned(), ImageSource::Release);
    assert_eq!(choice(&plain), release);
    assert_eq!(choice(&plain.clone().annotated(" \t")), release);
    let shared = plain.clone().on_shared_ingress();
    assert_eq!(choice(&shared), ("env/haproxy".into(), ImageSource::Environment));
    assert_eq!(choice(&shared.annotated(" mine:1\n")), ("mine:1".into(), ImageSource::Annotation));
    assert_eq!(choice(&World::example().on_shared_ingress()).1, ImageSource::Default);

    plain.images["releases"]["registry.example.com/release:4.20.3"]["images"] =
        json!({"hypershift": "cpo"});
    assert!(plain.error().contains("release 4.20.3 has no haproxy-router"));
}

#[test]
fn the_operators_deployment_beats_our_settings() {
    let mut world = World::example().on_shared_ingress();
    world.operator.shared_ingress_image = "ours".into();
    world.images["releases"]["mirror/release:4.20.3"] =
        world.images["releases"]["registry.example.com/release:4.20.3"].take();
    world.images["releases"].as_object_mut().unwrap().retain(|_, release| !release.is_null());
    let container = json!({
        "name": "operator",
        "args": ["run", "--registry-overrides=registry.example.co=no,registry.example.com=mirror"],
        "env": [{"name": "IMAGE_SHARED_INGRESS_HAPROXY", "value": "theirs"}],
    });
    let world = world.with(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "hypershift", "name": "operator"},
        "spec": {"selector": {}, "template": {"spec": {"containers": [container]}}},
    }));
    assert_eq!(world.resolved().haproxy_image, "theirs");
}

#[test]
fn respelling_a_document_rolls_nothing_and_changing_it_keeps_the_other_bytes() {
    let (world, hash) = World::example().running(&World::example(), OLD);
    assert_ne!(World::example().hash(), hash);
    let respelled = format!(
        "# why\n{KUBELET}spec: {{unknown: 1, kubeletConfig: {{maxPods: 500.0}}}}\nmetadata:\n  name: max-pods"
    );
    assert_eq!(world.clone().configured(&respelled.replace('\n', "\r\n")).hash(), hash);

    let changed = world.clone().configured(&respelled.replace("500.0", "250"));
    assert_eq!(changed.reasons(), ["DocumentChanged"]);
    assert_eq!(changed.resolved().rendering.config.matches("creationTimestamp: null").count(), 3);
    assert_eq!(
        world.configured(&format!("{respelled}\n---\n{respelled}")).reasons(),
        ["DocumentAdded"]
    );
}

#[test]
fn a_revert_in_mid_rollout_returns_to_the_old_hash() {
    let (world, old) = World::example().running(&World::example(), OLD);
    let (world, new) = world.running(&World::example().annotated("new:1"), NEW);
    let world = world.booting("MachineDeployment", "workers", &format!("user-data-workers-{new}"));
    assert_eq!(world.clone().annotated("new:1").resolved().rollout(), Some(false));
    assert_eq!((world.hash(), world.reasons()), (old, vec!["HAProxyImage"]));
}

#[test]
fn among_several_tokens_the_named_one_is_live_and_else_the_newest_that_is_not_expiring() {
    let (world, old) = World::example().running(&World::example(), OLD);
    let (world, new) = world.running(&World::example().annotated("new:1"), NEW);
    let world = world.with(json!({
        "kind": "Secret",
        "metadata": {"namespace": "clusters-acme", "name": "token-workers-gpu-00000000", "creationTimestamp": "2025-12-01T00:00:00Z"},
    }));
    let live = |world: &World| world.resolved().live.unwrap().hash;
    assert_eq!(live(&world), new);
    assert_eq!(
        live(&world.clone().booting("MachineSet", "workers", &format!("user-data-workers-{old}"))),
        old
    );
    let expiry = json!({"metadata": {"annotations": {token::EXPIRY: NEW}}});
    assert_eq!(live(&world.edit(&format!("token-workers-{new}"), &expiry)), old);
}

#[test]
fn a_deleted_live_token_is_not_replaced_by_an_older_one() {
    let (world, _) = World::example().running(&World::example(), OLD);
    let world = world.booting("MachineDeployment", "workers", "user-data-workers-0123abcd");
    assert_eq!(world.resolved().rollout(), None);
}

#[test]
fn an_unreadable_live_token_is_an_error_and_an_unreadable_older_one_is_passed_over() {
    let mut broken = token_secret("clusters-acme", "0123abcd", "", "4.20.3");
    broken["stringData"]["config"] = "bm90IGd6aXA=".into();
    let world = World::example().with(broken);
    assert!(world.error().contains("clusters-acme/token-workers-0123abcd"));
    assert_eq!(world.running(&World::example(), NEW).0.resolved().rollout(), Some(false));
    let bomb = token_secret("clusters-acme", "0123abcd", &" ".repeat((16 << 20) + 1), "4.20.3");
    assert!(World::example().with(bomb).error().contains("16 MiB"));
}

#[test]
fn a_live_document_is_read_despite_unbracketed_ipv6_and_html_escapes() {
    let spec = json!({"platform": {"type": "IBMCloud"}, "networking": {"serviceNetwork": [{"cidr": "fd02::/112"}]}});
    let world = World::example().edit("HostedCluster", &json!({"spec": spec}));
    let mut odd: Value = yaml::read(&generated(&world)).unwrap();
    let config = "  bind fd00::1:6443\n  option httpchk GET /livez?exclude=etcd&amp;exclude=log\n  server s api.acme.example.com:6443\n";
    odd["spec"]["config"]["storage"]["files"][2]["contents"]["source"] =
        format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(config)).into();
    let resolved = world.resolved();
    let config = resolved.rendering.config.replace(&generated(&world), &yaml::write(&odd));
    let config = join(unjoin(&config));
    let live =
        token_secret("clusters-acme", &resolved.context.version_hash(&config), &config, "4.20.3");
    assert_eq!(world.with(live).resolved().rendering.config, config);
}

#[test]
fn a_users_document_of_the_same_name_never_passes_for_the_generated_one() {
    let copy = generated(&World::example().annotated("copy:1")).replace("Node-local", "Edited");
    let world = World::example().configured(&copy).settled();
    assert_eq!(world.resolved().rollout(), Some(false));
    let adopted = world.configured("").annotated("copy:1").resolved();
    assert_eq!(adopted.rollout(), Some(true));
    assert!(!adopted.rendering.config.contains("Edited"));
}

#[test]
fn a_hash_that_cannot_be_reproduced_is_told_from_a_change() {
    let config = World::example().resolved().rendering.config;
    let foreign =
        World::example().with(token_secret("clusters-acme", "0123abcd", &config, "4.20.3"));
    assert_eq!(
        (foreign.resolved().live.unwrap().reproduced, foreign.reasons()),
        (false, vec![Change::UNEXPLAINED])
    );

    let release = json!({"spec": {"release": {"image": "registry.example.com/release:4.20.4"}}});
    let upgraded = World::example().settled().with_release("4.20.4").edit("NodePool", &release);
    assert_eq!(
        (upgraded.resolved().live.unwrap().reproduced, upgraded.reasons()),
        (true, vec!["HAProxyImage", "Version"])
    );
}

#[test]
fn releases_and_streams_that_hypershift_refuses_are_refused() {
    let on = |version: &str| {
        let release = json!({"spec": {"release": {"image": format!("registry.example.com/release:{version}")}}});
        World::example().with_release(version).edit("NodePool", &release)
    };
    assert!(on("4.13.9").error().contains("older than 4.14"));
    assert!(on("4.21.0").error().contains("newer than its HostedCluster"));
    assert!(
        on("4.19.0")
            .edit("NodePool", &json!({"status": {"version": "4.20.3"}}))
            .error()
            .contains("older minor")
    );
    let waiver = json!({"metadata": {"annotations": {crate::well_known::SKIP_VALIDATION: ""}}});
    assert_eq!(on("4.13.9").edit("HostedCluster", &waiver).resolved().version, "4.13.9");
    let stream = json!({"spec": {"osImageStream": {"name": "rhel-10"}}});
    assert!(World::example().edit("NodePool", &stream).error().contains("rhel-10"));
}
