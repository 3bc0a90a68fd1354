//! `towline guest adopt`: checks each part beside OLM, and only then has HyperShift stop OLM's own.

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde_json::{Value, json};
use towline_documents::json::text;
use towline_kube_types::adoption::LABEL;
use towline_kube_types::reasons::{
    CERTIFICATE_WOULD_CHANGE, OPERATORS_CHECKED, OPERATORS_UNCHECKED, WOULD_FAIL,
};
use towline_kube_types::v1alpha1::{
    DEFAULT_CATALOGS_PULLED, GuestMode, GuestStatus, PACKAGES_SERVED,
};

use super::hosted_cluster::HostedCluster;
use super::parts::{self, Part, Parts};
use crate::cluster::condition;
use crate::output::{count, eprint_line, print_line};

/// `is_all` says that `new` was not chosen part by part, so a part that this cluster lacks is no error.
pub(super) async fn run(
    cluster: &HostedCluster,
    mut new: Parts,
    is_all: bool,
) -> anyhow::Result<()> {
    let (before, name) = (&cluster.before, &cluster.args.name);
    if let Some(cause) = lacks_catalog_pods(&before.data["spec"])
        && new.remove(&Part::Catalogs)
    {
        ensure!(is_all, "Towline cannot serve the default catalogs of {name}, because {cause}");
        eprint_line!("► leaving out the default catalogs, because {cause}");
    }
    let asked = parts::asked(before);
    // Only catalog-operator is checked without its label. That of another part may be left from an unfinished check.
    let is_adopted =
        |part: &Part| *part == Part::CatalogOperator || parts::is_stopped(before, *part);
    let adopted: Parts = asked.iter().copied().filter(is_adopted).collect();
    let (wanted, labelled, unchecked) = (&adopted | &new, &asked | &new, &new - &adopted);
    parts::check_needs(&wanted, "name both, or give --all")?;
    if !cluster.args.force && !unchecked.is_empty() {
        eprint_line!("► checking {} of {name} beside OLM", parts::named(&unchecked));
        let mut trial = labelled.clone();
        trial.retain(|part| *part != Part::CatalogOperator || asked.contains(part));
        cluster.patch(|_| json!({"labels": parts::labels(&trial, true)})).await?;
        if let Err(error) = check(cluster, &trial, &wanted, &unchecked).await {
            let mut labels = parts::labels(&asked, false);
            labels[LABEL] = json!(before.labels().get(LABEL));
            cluster.patch(|_| json!({"labels": labels})).await?;
            return Err(error.context("nothing was handed over; mend this, or give --force"));
        }
    }
    if wanted.contains(&Part::Packageserver) && cluster.packageserver_replicas().await == Some(1) {
        eprint_line!(
            "warning: catalog-registry-proxy has one replica, and {name} cannot delete a namespace while that is down; \
             raise the chart's services.catalog.replicas"
        );
    }
    let running = cluster.deployments(&wanted).await;
    take_over(cluster, &labelled, &wanted)
        .await
        .context("OLM's pods may have been stopped; run this again, or `towline guest release` to bring them back")?;
    eprint_line!("✔ Towline takes the place of {} in {name}", parts::named(&wanted));
    match running.map(|deployments| requests(&deployments)) {
        Ok((pods, bytes)) => print_line(&format!(
            "freed {} and {} MiB of memory requests",
            count(pods, "pod"),
            bytes >> 20
        ))?,
        Err(error) => eprint_line!("warning: cannot say what this has freed: {error:#}"),
    }
    Ok(())
}

/// Why a HostedCluster has no pods of default catalogs beside its control plane, if so.
fn lacks_catalog_pods(spec: &Value) -> Option<&'static str> {
    if text(&spec["olmCatalogPlacement"]).eq_ignore_ascii_case("guest") {
        return Some("its olmCatalogPlacement is guest, and not management");
    }
    (spec["configuration"]["operatorHub"]["disableAllDefaultSources"] == true)
        .then_some("it has disableAllDefaultSources")
}

/// `labelled` are the parts that the Guest asks for, and `wanted` those of them that OLM gives up.
async fn take_over(
    cluster: &HostedCluster,
    labelled: &Parts,
    wanted: &Parts,
) -> anyhow::Result<()> {
    // The catalogs go last, because OLM's other programs would show them as empty while they stop.
    let (last, first): (Parts, Parts) = wanted.iter().partition(|part| **part == Part::Catalogs);
    for stopped in [first, last].iter().filter(|parts| !parts.is_empty()) {
        eprint_line!("► scaling OLM's {} to zero", parts::named(stopped));
        let labels = parts::labels(labelled, true);
        cluster.patch(|now| json!({"labels": labels, "annotations": parts::annotations(now, stopped, true)})).await?;
        // Towline itself waits for the other two.
        let servers =
            stopped.iter().filter(|part| matches!(part, Part::Packageserver | Part::Catalogs));
        cluster.wait_pods(&servers.copied().collect(), false).await?;
        let pending = |status: &GuestStatus| {
            let manages =
                wanted.contains(&Part::CatalogOperator) && status.mode != Some(GuestMode::Manage);
            let runs = wanted.contains(&Part::OlmOperator)
                && findings(status, &[OPERATORS_CHECKED, OPERATORS_UNCHECKED]) > 0;
            unmet(status, if cluster.args.force { const { &Parts::new() } } else { wanted })
                .or_else(|| manages.then(|| message(status, "Managed")))
                .or_else(|| runs.then(|| "OLM's olm-operator still has pods".to_owned()))
        };
        cluster.wait_guest(labelled, "Towline to take over", pending).await?;
    }
    Ok(())
}

/// `trial` are the parts that the Guest asks for meanwhile.
async fn check(
    cluster: &HostedCluster,
    trial: &Parts,
    wanted: &Parts,
    unchecked: &Parts,
) -> anyhow::Result<()> {
    let installs =
        unchecked.contains(&Part::CatalogOperator) || unchecked.contains(&Part::OlmOperator);
    let pending = |status: &GuestStatus| {
        let is_read = condition(&status.conditions, "TunnelReachable").is_some()
            && status.catalogs.is_some_and(|catalogs| catalogs.pending == 0)
            && status.subscriptions.is_some()
            && (!installs || findings(status, &["BundlePulling"]) == 0)
            && (!unchecked.contains(&Part::OlmOperator)
                || findings(status, &[OPERATORS_CHECKED]) > 0);
        unmet(status, wanted)
            .or_else(|| (!is_read).then(|| "its catalogs or bundles are still loading".to_owned()))
    };
    let status = cluster.wait_guest(trial, "the checks", pending).await?;
    let [catalogs, subscriptions] =
        [status.catalogs, status.subscriptions].map(|counts| counts.unwrap_or_default().failing);
    if installs {
        for finding in &status.findings {
            print_line(&format!("{}: {}: {}", finding.object, finding.reason, finding.message))?;
        }
        ensure!(
            catalogs == 0 && subscriptions == 0,
            "{catalogs} catalogs and {subscriptions} Subscriptions would fail under Towline"
        );
        let pulls = findings(&status, &["BundlePullFailed"]);
        ensure!(pulls == 0, "Towline cannot pull {pulls} of its bundles");
        let disturbed = findings(&status, &[WOULD_FAIL, CERTIFICATE_WOULD_CHANGE]);
        ensure!(
            disturbed == 0,
            "{disturbed} of its running operators would fail or restart under Towline"
        );
    }
    ensure!(
        catalogs == 0,
        "Towline cannot read {catalogs} of its catalogs; `towline check` says why"
    );
    eprint_line!("✔ its API server, tunnel and catalogs answer");
    for (part, kind) in CONDITIONS.into_iter().filter(|(part, _)| unchecked.contains(part)) {
        eprint_line!("✔ {part}: {}", message(&status, kind));
    }
    Ok(())
}

/// The Guest's conditions that show whether a part works.
const CONDITIONS: [(Part, &str); 2] =
    [(Part::Packageserver, PACKAGES_SERVED), (Part::Catalogs, DEFAULT_CATALOGS_PULLED)];

/// The message of the first condition that `parts` need and that is not true.
fn unmet(status: &GuestStatus, parts: &Parts) -> Option<String> {
    let own = CONDITIONS.into_iter().filter(|(part, _)| parts.contains(part)).map(|(_, kind)| kind);
    let is_unmet = |kind: &&str| {
        condition(&status.conditions, kind).is_none_or(|found| found.status != "True")
    };
    std::iter::once("Ready").chain(own).find(is_unmet).map(|kind| message(status, kind))
}

fn message(status: &GuestStatus, kind: &str) -> String {
    let found = condition(&status.conditions, kind);
    found
        .map_or_else(|| format!("the Guest has no condition {kind}"), |found| found.message.clone())
}

/// The number of findings that have one of these reasons.
fn findings(status: &GuestStatus, reasons: &[&str]) -> usize {
    status.findings.iter().filter(|finding| reasons.contains(&finding.reason.as_str())).count()
}

/// How many pods these Deployments ask for, and how much memory those request.
fn requests(deployments: &[Deployment]) -> (u64, u64) {
    let of_one = deployments.iter().filter_map(|deployment| deployment.spec.as_ref()).map(|spec| {
        let containers = spec.template.spec.iter().flat_map(|pod| &pod.containers);
        let memory = containers.filter_map(|container| {
            container
                .resources
                .as_ref()?
                .requests
                .as_ref()?
                .get("memory")?
                .0
                .parse::<ByteSize>()
                .ok()
        });
        let pods = u64::from(spec.replicas.unwrap_or(1).unsigned_abs());
        (
            pods,
            memory.fold(0_u64, |sum, size| sum.saturating_add(size.as_u64())).saturating_mul(pods),
        )
    });
    of_one.fold((0, 0), |(pods, bytes), one| (pods + one.0, one.1.saturating_add(bytes)))
}
