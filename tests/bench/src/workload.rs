//! Generated bundles and catalogs. The same arguments always give the same bytes.

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Value, json};
use towline_testbed::{Bundle, Catalog, crd, scratch};

use crate::parallel;

/// The steps of an [`operator`]'s plan.
pub(crate) const STEPS: usize = 8;
/// The bundles of each package in a [`large_catalog`].
pub(crate) const VERSIONS: usize = 17;
/// In a [`large_catalog`], each package needs the next one's API, in chains of this length.
pub(crate) const CHAIN: usize = 6;

/// Version `major` of an operator: a CSV, a CRD, a ConfigMap, a ServiceAccount, and a role and a
/// binding of each scope.
pub(crate) fn operator(package: &str, major: usize) -> Bundle {
    let config = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": package},
        "data": {"version": major.to_string()},
    });
    let bundle = Bundle::new(package, &format!("{major}.0.0"))
        .owns(&format!("{package}.bench.test"), "Widget")
        .object(config)
        .edit_csv(|csv| {
            let spec = &mut csv["spec"]["install"]["spec"];
            spec["clusterPermissions"] = spec["permissions"].clone();
        });
    if major > 1 { bundle.replaces(&format!("{}.0.0", major - 1)) } else { bundle }
}

/// The first version of an [`operator`], with a description and examples as long as published ones.
pub(crate) fn described_operator(index: usize) -> Bundle {
    let mut rng = Rng::with_seed(index as u64);
    operator(&package_name(index), 1)
        .annotation("alm-examples", &random_text(&mut rng, 4_000))
        .edit_csv(|csv| csv["spec"]["description"] = random_text(&mut rng, 12_300).into())
}

/// The [`VERSIONS`] of a package whose bundles hold only a CSV with a long description.
pub(crate) fn described_versions(index: usize) -> Vec<Bundle> {
    let versions: Vec<_> = (0..VERSIONS).map(|minor| format!("1.{minor}.0")).collect();
    let description = random_text(&mut Rng::with_seed(index as u64), 12_300);
    let chain = Bundle::chain(
        &package_name(index),
        &versions.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    let describe = |bundle: Bundle| {
        bundle.edit_csv(|csv| csv["spec"]["description"] = description.as_str().into())
    };
    chain.into_iter().map(describe).collect()
}

pub(crate) fn package_name(index: usize) -> String {
    format!("package-{index:04}")
}

/// Writes a file-based catalog with a folder for each package. As in published catalogs, a bundle
/// names an image and also holds its manifests, which come to 63 kB. Returns its folder and bytes.
pub(crate) fn large_catalog(packages: usize) -> (PathBuf, u64) {
    let dir = scratch("large-catalog");
    parallel::for_each(packages, |index| {
        let mut catalog = Catalog::of(&large_package(index, packages));
        for blob in catalog.blobs.iter_mut().filter(|blob| blob["schema"] == "olm.bundle") {
            let name = blob["name"].as_str().unwrap_or_default().replace(".v", ":v");
            blob["image"] = format!("localhost/bundles/{name}").into();
        }
        catalog.write(&dir.join(package_name(index)));
    });
    let files = (0..packages).map(|index| dir.join(package_name(index)).join("catalog.json"));
    let bytes = files.map(|file| file.metadata().expect("a written file").len()).sum();
    (dir, bytes)
}

/// The bundles of one package of a [`large_catalog`].
pub(crate) fn large_package(index: usize, packages: usize) -> Vec<Bundle> {
    let group = |index| format!("{}.bench.test", package_name(index));
    let mut rng = Rng::with_seed(index as u64);
    let mut definition = crd(&group(index), "Widget");
    let field = |number| {
        (
            format!("field{number}"),
            json!({"type": "string", "description": random_text(&mut rng, 120)}),
        )
    };
    let fields: Value = (0..190).map(field).collect();
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = fields;
    let bundle = |minor: usize| {
        let mut bundle = Bundle::new(&package_name(index), &format!("1.{minor}.0"))
            .owns_crd(definition.clone())
            .edit_csv(|csv| csv["spec"]["description"] = random_text(&mut rng, 12_300).into());
        if let Some(previous) = minor.checked_sub(1) {
            bundle = bundle.replaces(&format!("1.{previous}.0"));
            bundle = bundle.skip_range(&format!(">=1.0.0 <1.{minor}.0"));
        }
        let next = index + 1;
        if !next.is_multiple_of(CHAIN) && next < packages {
            bundle = bundle.requires(&group(next), "Widget");
            // The range excludes the head, so that the resolver must reject its first candidate.
            bundle = bundle.requires_package(&package_name(next), ">=1.4.0 <1.12.0");
        }
        bundle
    };
    (0..VERSIONS).map(bundle).collect()
}

fn random_text(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| if rng.u8(..6) == 0 { ' ' } else { rng.lowercase() }).collect()
}
