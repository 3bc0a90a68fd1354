//! Catalogs in direct mode.

use towline_testbed::prelude::*;

use super::{image_catalog, polled, up_to, wait_message};

#[test]
fn a_poll_is_one_request_and_no_write() {
    let (ns, registry) = (shared().namespace("polled"), MockRegistry::start());
    registry.state().login = Some("me:right".into());
    ns.apply(pull_secret("login", &registry.address.to_string(), "me", "right"));
    let names = ["a", "b", "c", "d"];
    let mut spec = polled();
    spec["secrets"] = json!(["login"]);
    for name in names {
        let image = registry.push(&format!("{name}:1"), &OciImage::catalog(&up_to(1)));
        image_catalog(&ns, name, "direct", &image, spec.clone());
    }
    let polls = |count| {
        registry.take_requests();
        let seen = |name| {
            registry
                .state()
                .requests
                .iter()
                .filter(|request| request.contains(&format!("/v2/{name}/")))
                .count()
        };
        eventually("polls of each catalog", || {
            names.iter().all(|name| seen(name) >= count).then_some(())
        });
        registry.take_requests()
    };
    for name in names {
        ns.wait_catalog(name, "READY");
    }
    polls(1);

    let audit = shared().audit();
    let requests = polls(3);
    assert!(
        requests
            .iter()
            .all(|request| request.starts_with("HEAD") && request.ends_with("/manifests/1 Bearer")),
        "{requests:?}"
    );
    let calls: Vec<_> =
        audit.by("towline").into_iter().filter(|request| request.namespace == ns.name).collect();
    assert!(calls.is_empty(), "{calls:?}");
    assert_eq!(ns.list("Pod").len(), 0);
}

#[test]
fn an_invalid_update_leaves_the_last_catalog_serving() {
    let (ns, registry) = (shared().namespace("bad-update"), MockRegistry::start());
    let good = OciImage::catalog(&up_to(1));
    image_catalog(&ns, "catalog", "direct", &registry.push("c:1", &good), polled());
    let source = ns.wait_catalog("catalog", "READY");
    assert_eq!(condition(&source, "PackageManifestsAvailable")["status"], "False");

    registry.push("c:1", &good.layer(&[("configs/broken.json", r#"{"schema": "olm.package""#)]));
    let source = wait_message(&ns, "catalog", "broken.json");
    assert!(text(&source, "/status/message").contains("still served"));
    registry.take_requests();
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    registry.push("c:1", &OciImage::catalog(&up_to(2)));
    ns.wait_installed("a", "a.v2.0.0");
    let source =
        ns.wait("CatalogSource", "catalog", |source| condition(source, "Degraded").is_null());
    assert!(source["status"]["latestImageRegistryPoll"].is_string());
    // Only the new config and top layer are pulled, and not the bad image or the base layer.
    assert_eq!(
        registry.take_requests().iter().filter(|request| request.contains("/blobs/")).count(),
        2
    );
}

#[test]
fn a_fault_in_one_package_keeps_no_other_from_installing() {
    let (ns, registry) = (shared().namespace("sound-packages"), MockRegistry::start());
    let push = |head, broken: &str| {
        let mut catalog = up_to(head);
        let others = [Bundle::new("b", "1.0.0").skip_range("<v2.0.0"), Bundle::new("c", "1.0.0")];
        catalog.blobs.extend(Catalog::of(&others).blobs);
        for blob in catalog.blobs.iter_mut().filter(|blob| blob["name"] == broken) {
            blob["defaultChannel"] = "absent".into();
        }
        registry.push("c:1", &OciImage::catalog(&catalog))
    };
    image_catalog(&ns, "catalog", "direct", &push(1, "c"), polled());
    let source = wait_message(&ns, "catalog", "<v2.0.0");
    assert_eq!(source["status"]["connectionState"]["lastObservedState"], "READY");
    assert!(text(condition(&source, "Degraded"), "/message").contains("package \"c\""), "{source}");
    for package in ["a", "b"] {
        ns.subscribe(package);
        ns.wait_installed(package, &format!("{package}.v1.0.0"));
    }

    push(2, "c");
    ns.wait_installed("a", "a.v2.0.0");
    push(3, "a");
    let source = wait_message(&ns, "catalog", "the update breaks package \"a\"");
    assert!(text(&source, "/status/message").contains("still served"), "{source}");
}

#[test]
fn a_catalog_that_cannot_run_says_why() {
    let (ns, registry) = (shared().namespace("bad-images"), MockRegistry::start());
    let good = registry.push("good:1", &OciImage::catalog(&up_to(1)));
    let plain = OciImage::default().layer(&[("data/x", "")]);
    let sqlite = registry.push(
        "sqlite:1",
        &plain.clone().label("operators.operatorframework.io.index.database.v1", "/db"),
    );
    let extract = |dir| json!({"grpcPodConfig": {"extractContent": {"catalogDir": dir}}});
    let cases = [
        ("direct", sqlite, json!({}), "SQLite"),
        ("direct", registry.push("plain:1", &plain), json!({}), "has no label"),
        ("direct", "Not An Image".to_owned(), json!({}), "not an image reference"),
        ("drect", good.clone(), json!({}), "use pod or direct"),
        (
            "direct",
            good.clone(),
            json!({"updateStrategy": {"registryPoll": {"interval": "10"}}}),
            "10m or 1h30m",
        ),
        ("pod", good.clone(), extract("/configs"), "opm_image"),
        ("", good.clone(), extract("/elsewhere"), "no files in \"/elsewhere\""),
    ];
    for (number, (mode, image, spec, _)) in cases.iter().enumerate() {
        image_catalog(&ns, &format!("c{number}"), mode, image, spec.clone());
    }
    for (number, (.., words)) in cases.iter().enumerate() {
        wait_message(&ns, &format!("c{number}"), words);
        image_catalog(&ns, &format!("c{number}"), "direct", &good, json!({}));
        ns.wait("CatalogSource", &format!("c{number}"), |source| {
            source["status"]["connectionState"]["lastObservedState"] == "READY"
                && source["status"]["message"].is_null()
        });
    }
}

#[test]
fn the_image_template_follows_the_clusters_version() {
    let (ns, registry) = (shared().namespace("template"), MockRegistry::start());
    let version = ns.try_get("/version").unwrap();
    let image =
        registry.push(&format!("c:1.{}", text(&version, "/minor")), &OciImage::catalog(&up_to(1)));
    image_catalog(&ns, "catalog", "direct", &format!("{}/c:absent", registry.address), json!({}));
    let template = |value: Value| {
        ns.patch(
            "CatalogSource",
            "catalog",
            json!({"metadata": {"annotations": {"olm.catalogImageTemplate": value}}}),
        );
    };
    template(
        format!("{}/c:{{kube_major_version}}.{{kube_minor_version}}", registry.address).into(),
    );
    assert_eq!(ns.wait_catalog("catalog", "READY")["spec"]["image"], image);
    ns.wait("CatalogSource", "catalog", |source| {
        condition(source, "ResolvedImage")["message"] == image
    });

    template("c:{typo}".into());
    ns.wait_condition("CatalogSource", "catalog", "TemplatesHaveResolved", "False");
    template(Value::Null);
    let source =
        ns.wait("CatalogSource", "catalog", |source| condition(source, "ResolvedImage").is_null());
    assert_eq!(source["spec"]["image"], image);
}
