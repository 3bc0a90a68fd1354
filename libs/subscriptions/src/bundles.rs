//! Finds the bundle of a CSV that is installed, or was, even after its catalog has dropped it.

use serde::{Deserialize, Serialize};
use towline_install_plan::Origin;
use towline_kube_types::olm::{PREVIOUS_BUNDLE_ANNOTATION, Step, Subscription};

use crate::view::{self, Plan, View, annotation};

/// Kubernetes allows 256 KiB for all of an object's annotations.
const MAX_RECORD_BYTES: usize = 64 << 10;

/// The content of [`PREVIOUS_BUNDLE_ANNOTATION`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    csv: String,
    bundle: String,
    image: String,
    image_digest: String,
    content_hash: String,
    properties: String,
}

/// Where to read the bundle of a Subscription's `csv`. An image is pinned to its digest if that is known.
pub fn origin_of(view: &View, subscription: &Subscription, csv: &str) -> Option<Origin> {
    let planned = approved_plans(view).find_map(|plan| origin_in(plan, csv));
    let pinned = planned.filter(|origin| !origin.image.is_empty());
    let listed = || {
        let bundle = view.package(subscription)?.bundle(csv)?;
        Some(Origin {
            bundle: csv.to_owned(),
            image: bundle.image.as_deref().unwrap_or_default().to_owned(),
            properties: view::properties_annotation(&bundle.properties),
            ..Origin::default()
        })
    };
    let found = pinned.or_else(|| recorded(view, subscription, csv)).or_else(listed)?;
    Some(Origin {
        catalog: subscription.spec.source.clone(),
        catalog_namespace: subscription.spec.source_namespace.clone(),
        package: subscription.spec.name.clone(),
        replaces: String::new(),
        ..found
    })
}

/// The steps of the latest plan that installed a CSV, apart from the Subscription and the pull secrets that came with it.
pub fn steps_of(view: &View, csv: &str) -> Option<Vec<Step>> {
    let is_own = |step: &&Step| {
        step.resolving == csv && !matches!(&*step.resource.kind, "Subscription" | "Secret")
    };
    let steps =
        |plan: &Plan| plan.object.steps().iter().filter(is_own).cloned().collect::<Vec<_>>();
    approved_plans(view).filter(|plan| view.has_begun(plan)).map(steps).find(|own| !own.is_empty())
}

/// The annotation that records the bundle of `csv`, unless the Subscription has it already. A bundle without an image
/// needs none, because only its catalog could give it.
pub fn record(view: &View, subscription: &Subscription, csv: &str) -> Option<String> {
    let Origin { bundle, image, image_digest, content_hash, properties, .. } =
        origin_of(view, subscription, csv).filter(|origin| !origin.image.is_empty())?;
    let record =
        Record { csv: csv.to_owned(), bundle, image, image_digest, content_hash, properties };
    serde_json::to_string(&record).ok().filter(|text| {
        text.len() <= MAX_RECORD_BYTES
            && annotation(subscription, PREVIOUS_BUNDLE_ANNOTATION) != Some(text)
    })
}

/// Whether anything shows that `csv` has been installed here.
pub(crate) fn was_installed(view: &View, subscription: &Subscription, csv: &str) -> bool {
    view.csvs.contains_key(csv)
        || steps_of(view, csv).is_some()
        || recorded(view, subscription, csv).is_some()
}

fn approved_plans(view: &View) -> impl Iterator<Item = &Plan> {
    view.plans.iter().filter(|plan| plan.object.spec.approved)
}

/// The origin that a plan gives for a CSV. One of OLM's has only the image.
fn origin_in(plan: &Plan, csv: &str) -> Option<Origin> {
    plan.origins.get(csv).cloned().or_else(|| {
        let mut lookups = plan.object.status.as_ref()?.bundle_lookups.iter();
        let lookup = lookups.find(|lookup| lookup.identifier == csv)?;
        let (image, properties) = (lookup.path.clone(), lookup.properties.clone());
        Some(Origin { bundle: csv.to_owned(), image, properties, ..Origin::default() })
    })
}

/// Whoever may edit a Subscription can forge its record. So that cannot be used to install any image, it counts only if
/// the catalog has the package in the same repository.
fn recorded(view: &View, subscription: &Subscription, csv: &str) -> Option<Origin> {
    let text = annotation(subscription, PREVIOUS_BUNDLE_ANNOTATION)?;
    let Record { csv: recorded, bundle, image, image_digest, content_hash, properties } =
        serde_json::from_str(text).ok()?;
    let mut images =
        view.package(subscription)?.bundles.iter().filter_map(|bundle| bundle.image.as_deref());
    let is_trusted = recorded == csv
        && images.any(|listed| repository(listed) == repository(&image))
        && view::annotated(csv, &properties).ok()?.package.as_ref()
            == Some(&subscription.spec.name);
    is_trusted.then(|| Origin {
        bundle,
        image,
        image_digest,
        content_hash,
        properties,
        ..Origin::default()
    })
}

/// An image's reference without its tag and its digest.
fn repository(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or_default();
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}
