//! The limits on what a registry sends, and on how much is tried. Those on layers are in `expansion`.

use towline_oci::{
    Access, Client, ErrorKind, Limits, Policy, PullError, SignatureRule, SignedIdentity, Trust,
};
use towline_proxy_dialer::Dialer;
use towline_testbed::prelude::*;

use super::distribution::{client, logins, password, read, sample};
use super::{image_catalog, manifest_of, push_json, up_to, wait_message};

fn labels(image: &str, access: &Access) -> Result<(), PullError> {
    let client = client("t", Dialer::direct());
    block_on(async { client.open(&image.parse()?, access).await?.labels().await.map(drop) })
}

#[track_caller]
fn assert_too_large(outcome: Result<(), PullError>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains(words), "{error}");
}

#[test]
fn a_manifest_is_judged_before_any_blob_is_fetched() {
    let registry = MockRegistry::start();
    let pull = |manifest: &Value| {
        registry.take_requests();
        let outcome = labels(&push_json(&registry, "a:1", manifest).0, &Access::default());
        let fetched = registry.take_requests().iter().any(|request| request.contains("/blobs/"));
        assert_eq!(fetched, outcome.is_ok(), "{outcome:?}");
        outcome
    };
    let image = manifest_of(&registry, "a", vec![vec![]]);
    let with = |path, new: Value| {
        let mut image = image.clone();
        *image.pointer_mut(path).unwrap() = new;
        pull(&image)
    };
    let layers = |count| with("/layers", vec![image["layers"][0].clone(); count].into());
    layers(256).unwrap();
    assert_too_large(layers(257), "256 layers");
    with("/layers/0/size", (4_u64 << 30).into()).unwrap();
    assert_too_large(with("/layers/0/size", ((4_u64 << 30) + 1).into()), "4294967296 compressed");
    assert_too_large(with("/config/size", ((4 << 20) + 1).into()), "limit of 4194304");
    assert_too_large(with("/config/mediaType", "a".repeat(4 << 20).into()), "4194304 bytes");

    let wrap = |inner: Value, _| json!({"manifests": [push_json(&registry, "a:inner", &inner).1]});
    pull(&(0..4).fold(image.clone(), wrap)).unwrap();
    assert_too_large(pull(&(0..5).fold(image.clone(), wrap)), "more than 4 deep");
}

#[test]
fn a_config_or_a_token_reply_is_cut_off_at_its_limit() {
    let registry = MockRegistry::start();
    let manifest = manifest_of(&registry, "a", vec![]);
    let (image, _) = push_json(&registry, "a:1", &manifest);
    let oversize = |path: &str, limit: usize| {
        let reply = (200, String::new(), vec![b' '; limit + 1]);
        registry.state().canned.insert(format!("GET {path}"), reply);
        assert_too_large(labels(&image, &Access::default()), &format!("more than {limit} bytes"));
    };
    oversize(&format!("/v2/a/blobs/{}", text(&manifest, "/config/digest")), 4 << 20);
    registry.state().login = Some("me:right".into());
    oversize("/token", 256 << 10);
}

#[test]
fn only_the_newest_64_signatures_are_read_and_none_that_is_too_large() {
    let registry = MockRegistry::start();
    let image = registry.push("a:1", &sample());
    let rule = SignatureRule {
        origin: "the policy".into(),
        scopes: vec![registry.address.to_string()],
        namespaced: false,
        root: Err("it is no key".into()),
        identity: SignedIdentity::default(),
    };
    let policies = vec![Policy { signatures: vec![rule], ..Policy::default() }];
    let access = Access { policies, ..Access::default() };
    let with_newer = |count| {
        let payloads = [vec![vec![0; (64 << 10) + 1]], vec![vec![0; 64 << 10]; count]].concat();
        let mut manifest = manifest_of(&registry, "a", payloads);
        for layer in manifest["layers"].as_array_mut().unwrap() {
            layer["annotations"] = json!({"dev.cosignproject.cosign/signature": "AAAA"});
        }
        push_json(&registry, &format!("a:{}.sig", sample().digest().replace(':', "-")), &manifest);
        labels(&image, &access)
    };
    assert_too_large(with_newer(63), "limit of 65536");
    assert_eq!(with_newer(64).unwrap_err().kind(), ErrorKind::Forbidden);
}

#[test]
fn ten_redirects_are_followed() {
    let registry = MockRegistry::start();
    registry.push("a:0", &sample());
    for tag in 1..=11 {
        let reply = (302, format!("Location: {}\r\n", tag - 1), vec![]);
        registry.state().canned.insert(format!("GET /v2/a/manifests/{tag}"), reply);
    }
    let pull = |tag| labels(&format!("{}/a:{tag}", registry.address), &Access::default());
    pull(10).unwrap();
    assert!(pull(11).unwrap_err().to_string().contains("redirects more than 10 times"));
}

#[test]
fn a_silent_registry_and_a_slow_layer_are_given_up() {
    let (registry, second) = (MockRegistry::start(), Duration::from_secs(1));
    let image = registry.push("a:1", &sample());
    let failure = |limits| {
        let client = Client::new("t", Dialer::direct(), Trust::default(), limits);
        read(&client, &image, &Access::default(), "file").unwrap_err().to_string()
    };
    registry.state().fault = Some(LayerFault::Stall);
    let error = failure(Limits { layer_time: second, ..Limits::default() });
    assert!(error.contains("its download took over 1s"), "{error}");
    registry.state().held = true;
    let error = failure(Limits { stall: second, ..Limits::default() });
    registry.state().held = false;
    assert!(error.contains("it sent nothing for 1s"), "{error}");
}

#[test]
fn sixteen_logins_are_tried() {
    let registry = MockRegistry::start();
    registry.state().login = Some("me:right".into());
    let image = registry.push("a:1", &sample());
    let after = |wrong| {
        let entries = [vec![password("wrong"); wrong], vec![password("right")]].concat();
        labels(&image, &logins(&registry.address.to_string(), &entries))
    };
    after(15).unwrap();
    assert_eq!(after(16).unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn a_catalogs_first_32_secrets_are_read() {
    let (ns, registry) = (shared().namespace("many-secrets"), MockRegistry::start());
    registry.state().login = Some("me:right".into());
    ns.apply(pull_secret("login", &registry.address.to_string(), "me", "right"));
    let image = registry.push("a:1", &OciImage::catalog(&up_to(1)));
    for (name, absent) in [("within", 31), ("past", 32)] {
        let secrets: Vec<_> =
            (0..absent).map(|n| format!("s{n}")).chain(["login".into()]).collect();
        image_catalog(&ns, name, "direct", &image, json!({"secrets": secrets}));
    }
    ns.wait_catalog("within", "READY");
    wait_message(&ns, "past", "no pull secret has a login");
}

#[test]
fn a_guests_ninth_pull_waits() {
    let (cluster, registry) = (Cluster::start(), MockRegistry::start());
    let (ns, catalog) = (cluster.namespace("pulls"), OciImage::catalog(&up_to(1)));
    let names: Vec<_> = (0..10).map(|number| format!("c{number}")).collect();
    registry.state().held = true;
    for name in &names {
        image_catalog(
            &ns,
            name,
            "direct",
            &registry.push(&format!("{name}:1"), &catalog),
            json!({}),
        );
    }
    let started = || registry.state().requests.len();
    eventually_eq(8, started);
    consistently(Duration::from_secs(1), "eight pulls", || started() == 8);
    registry.state().held = false;
    for name in &names {
        ns.wait_catalog(name, "READY");
    }
}
