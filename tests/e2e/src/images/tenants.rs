//! Guests share the cache, and not their rights.

use towline_testbed::prelude::*;

use super::wait_refused;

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
    assert!(!requests.iter().any(|it| it.contains("/blobs/")), "{requests:?}");
}
