//! The steps that a bundle stands for, outside any plan that is stored.

use towline_controller::Reads;
use towline_install_plan::{Origin, Source};
use towline_kube_types::olm::{InstallPlan, InstallPlanStatus, Step, StepStatus, Subscription};
use towline_subscriptions::bundles;
use towline_subscriptions::catalog::FetchError;
use towline_subscriptions::view::View;

use super::Cluster;

/// Reads a bundle, and gives the steps that would install it in `namespace`.
pub(crate) async fn read_steps(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
    origin: &Origin,
) -> Result<Vec<Step>, FetchError> {
    // A Subscription must not reach another namespace's catalog, or its pull secrets.
    if ![namespace, &cluster.guest.global_catalog_namespace].contains(&&*origin.catalog_namespace) {
        return Err(FetchError::Gone(format!(
            "the catalogs of namespace {} are not visible here",
            origin.catalog_namespace
        )));
    }
    let source = cluster.catalogs.find(read, &origin.catalog_namespace, &origin.catalog);
    let fetched = cluster.catalogs.bundle(origin, source.as_deref()).await?;
    let (image_digest, content_hash) = (fetched.image_digest.clone(), fetched.content_hash.clone());
    Ok(fetched.bundle.steps(namespace, &Origin { image_digest, content_hash, ..origin.clone() }))
}

/// The steps of a Subscription's installed CSV, from its plan or else from its bundle.
pub(crate) async fn steps_of(
    cluster: &Cluster,
    read: &Reads,
    view: &View,
    subscription: &Subscription,
    csv: &str,
) -> Result<Vec<Step>, String> {
    let planned = bundles::steps_of(view, csv).map(|mut steps| {
        steps.retain(|step| step.status != StepStatus::NotCreated);
        steps
    });
    // The ConfigMap into which OLM has unpacked a bundle does not last.
    let is_unpacked = |step: &Step| matches!(Source::of(step), Ok(Source::Unpacked(_)));
    match (planned, bundles::origin_of(view, subscription, csv)) {
        (Some(steps), _) if !steps.iter().any(is_unpacked) => Ok(steps),
        (planned, Some(origin)) => {
            match read_steps(cluster, read, &view.namespace, &origin).await {
                Err(error) => {
                    planned.ok_or_else(|| format!("the bundle of {csv} cannot be read: {error}"))
                }
                Ok(steps) => Ok(steps),
            }
        }
        (planned, None) => {
            planned.ok_or_else(|| format!("neither a plan nor the catalog has the bundle of {csv}"))
        }
    }
}

/// A plan with these steps, none of them tried, that exists only in memory.
pub(crate) fn imagined_plan(namespace: &str, steps: Vec<Step>) -> InstallPlan {
    let steps = steps.into_iter().map(|step| Step { status: StepStatus::Unknown, ..step });
    let mut plan = InstallPlan {
        status: Some(InstallPlanStatus { plan: steps.collect(), ..InstallPlanStatus::default() }),
        ..InstallPlan::default()
    };
    plan.metadata.namespace = Some(namespace.to_owned());
    plan
}
