//! A tenant's ClusterServiceVersion, and the objects that are made for it. The input is the CSV, as JSON.

use towline_operators::deployment::{Settings, manifest};
use towline_operators::requirements::{self, Found};
use towline_operators::{Csv, serving, validate};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let csv: Csv = serde_json::from_slice(input).ok()?;
    validate(&csv).ok()?;
    // The API server gives every CSV a namespace.
    let home = Some(csv.home()).filter(|home| !home.is_empty())?;
    let found = Found { server_version: "v1.34.0".into(), ..Found::default() };
    let pending = requirements::pending(&requirements::check(&csv, &found));
    let owns_crd = !csv.spec.customresourcedefinitions.owned.is_empty();
    assert!(pending.is_some() || !owns_crd, "its requirements are met in an empty cluster");

    let settings = Settings::new(&csv, None, None).unwrap();
    for entry in &csv.spec.install.spec.deployments {
        let made = manifest(&csv, entry, &settings, None).object;
        assert_eq!(made["metadata"]["namespace"], home);
        assert_eq!(made["metadata"]["labels"]["olm.owner.namespace"], home);
    }
    for made in serving::servers(&csv).flat_map(serving::Server::supporting_manifests) {
        let namespace = made.object["metadata"]["namespace"].as_str().unwrap_or_default();
        assert!([home, "", "kube-system"].contains(&namespace), "{}", made.object);
    }
    Some(())
}
