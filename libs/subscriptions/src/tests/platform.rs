use serde_json::json;
use towline_catalog::GraphBuilder;
use towline_catalog::property::MAX_OPENSHIFT_VERSION;
use towline_kube_types::olm::{ClusterServiceVersion, PROPERTIES_ANNOTATION};
use towline_resolver::VersionLimit;

use super::{World, object};
use crate::platform::blocker;

#[test]
fn a_blocker_comes_with_the_nearest_version_that_is_none_or_the_obstacle() {
    let mut catalog = GraphBuilder::new();
    catalog.bundle("a", "0.1.0");
    for (version, previous, max) in [
        ("1.0.0", "0.1.0", "4.17"),
        ("2.0.0", "1.0.0", "4.18"),
        ("3.0.0", "2.0.0", "4.20"),
        ("4.0.0", "3.0.0", "4.21"),
    ] {
        let bundle = catalog.bundle("a", version).replaces(&format!("a.v{previous}"));
        bundle.property(MAX_OPENSHIFT_VERSION, &json!(max));
    }
    catalog
        .bundle("a", "5.0.0")
        .channels(&["next"])
        .property(MAX_OPENSHIFT_VERSION, &json!("4.23"));
    let mut world = World::new(&catalog);
    world.subscribe("a", "Manual");
    let properties = json!({"properties": [{"type": MAX_OPENSHIFT_VERSION, "value": "4.17"}]});
    let metadata =
        json!({"name": "a.v1.0.0", "annotations": {PROPERTIES_ANNOTATION: properties.to_string()}});
    let csv = object::<ClusterServiceVersion>(
        json!({"metadata": metadata, "spec": {"version": "1.0.0"}}),
    );

    for (target, subscription, banned, path, obstacle) in [
        ("4.18", "a", "9.x", "2.0.0", ""),
        ("4.19", "a", "9.x", "2.0.0 3.0.0", ""),
        ("1.34", "a", "9.x", "2.0.0 3.0.0 4.0.0", ""),
        ("4.19", "a", "2.0.0", "", "ruled out, such as a.v2.0.0"),
        ("5.0", "a", "9.x", "", "but the channel next has"),
        ("5.1", "a", "9.x", "", "its catalog has no version"),
        ("4.18", "", "9.x", "", "no Subscription"),
    ] {
        let (package, banned) = ("a".to_owned(), banned.parse().ok());
        world.view.limits =
            vec![VersionLimit { package, allowed: None, banned, source: String::new() }];
        let found =
            blocker(Some(&world.view), subscription, &csv, target.parse().unwrap()).unwrap();
        assert_eq!(
            (&*found.cause, &*found.path.join(" ")),
            ("supports OpenShift only up to 4.17", path)
        );
        assert!(found.obstacle.contains(obstacle), "{found:?}");
    }
    assert_eq!(blocker(Some(&world.view), "a", &csv, "4.17".parse().unwrap()), None);
}
