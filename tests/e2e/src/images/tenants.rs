//! Guests share the cache, and not their rights.

use towline_testbed::prelude::*;

use super::{image_catalog, up_to, wait_message, wait_refused};

#[test]
fn a_private_bundle_cached_for_one_guest_is_refused_to_another() {
    let (fleet, registry, bundle) =
        (Fleet::take("private-bundle"), MockRegistry::start(), Bundle::new("a", "1.0.0"));
    let (host, image) = (registry.address.to_string(), OciImage::bundle(&bundle));
    registry.state().login = Some("me:right".into());
    registry.push("a:1", &image);
    let catalog = Catalog::of(&[bundle.image(&format!("{host}/a@{}", image.digest()))]);
    let _towline = Towline::run_with(fleet.management, |run| {
        fleet.flags(run);
        run.arg("--set").arg(format!("allowed_registries={host}"));
        run.arg("--set").arg(format!("catalog.cache_dir={}", scratch("cache").display()));
    });
    let [(owner, _first), (other, _second)] = [(0, "owner"), (1, "other")].map(|(index, name)| {
        fleet.add_guest(index, name, |_| {});
        let ns = fleet.namespace(index);
        let server = ns.serve(&catalog);
        ns.patch("CatalogSource", "catalog", json!({"spec": {"secrets": ["login"]}}));
        (ns, server)
    });
    owner.apply(pull_secret("login", &host, "me", "right"));
    owner.subscribe("a");
    owner.wait_installed("a", "a.v1.0.0");
    other.subscribe("a");
    wait_refused(&other, "a", "401 Unauthorized");

    registry.take_requests();
    other.apply(pull_secret("login", &host, "me", "right"));
    other.wait_installed("a", "a.v1.0.0");
    let requests = registry.take_requests();
    assert!(!requests.iter().any(|request| request.contains("/blobs/")), "{requests:?}");
}

#[test]
fn a_catalog_outlives_a_restart_in_an_outage_only_for_whoever_pulled_it() {
    let (fleet, registry) = (Fleet::take("last-good"), MockRegistry::start());
    let image = registry.push("c:1", &OciImage::catalog(&up_to(1)));
    let towline = fleet.run();
    let [owner, other] = [(0, "owner"), (1, "other")].map(|(index, name)| {
        fleet.add_guest(index, name, |_| {});
        fleet.namespace(index)
    });
    image_catalog(&owner, "catalog", "direct", &image, json!({}));
    owner.wait_catalog("catalog", "READY");
    let restart_with = |status| {
        towline.terminate();
        let answer = (status, String::new(), Vec::new());
        registry.state().canned.insert("GET /v2/c/manifests/1".into(), answer);
        towline.restart();
    };
    let state_at = |ns, name, words| {
        text(&wait_message(ns, name, words), "/status/connectionState/lastObservedState").to_owned()
    };

    // An update that breaks a served package is refused after a restart too, and is not the last good catalog.
    let mut broken = up_to(2);
    broken.blobs.extend(Catalog::of(&[Bundle::new("b", "1.0.0")]).blobs);
    for blob in broken.blobs.iter_mut().filter(|blob| blob["name"] == "a") {
        blob["defaultChannel"] = "absent".into();
    }
    towline.terminate();
    registry.push("c:1", &OciImage::catalog(&broken));
    towline.restart();
    assert_eq!(state_at(&owner, "catalog", "the update breaks package \"a\""), "READY");

    restart_with(503);
    let outage = "503 Service Unavailable; the last good catalog is still served";
    assert_eq!(state_at(&owner, "catalog", outage), "READY");
    owner.subscribe("a");
    owner.wait_installed("a", "a.v1.0.0");
    for (ns, name) in [(&other, "catalog"), (&owner, "another")] {
        image_catalog(ns, name, "direct", &image, json!({}));
        assert_eq!(state_at(ns, name, "503"), "TRANSIENT_FAILURE");
    }

    restart_with(403);
    assert_eq!(state_at(&owner, "catalog", "403"), "TRANSIENT_FAILURE");
    registry.state().canned.clear();
    owner.wait_catalog("catalog", "READY");
}
