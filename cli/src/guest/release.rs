//! `towline guest release`: has HyperShift start OLM's parts again, and gives each up once OLM's own can answer.

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use kube::ResourceExt;
use serde_json::json;
use towline_kube_types::adoption::LABEL;
use towline_kube_types::v1alpha1::{GuestMode, GuestStatus};
use towline_proto::v1::handovers_client::HandoversClient;
use towline_proto::v1::{HoldSubscriptionsRequest, HoldSubscriptionsResponse};
use towline_server::ServiceName;

use super::hosted_cluster::HostedCluster;
use super::parts::{self, Part, Parts};
use crate::hand_back::say_manual;
use crate::output::eprint_line;
use crate::services::{Services, rpc_error};

/// With `only` empty, everything is given back.
pub(super) async fn run(cluster: &HostedCluster, only: Parts) -> anyhow::Result<()> {
    let (asked, force) = (parts::asked(&cluster.before), cluster.args.force);
    // The labels may be gone already, after an interrupted run or an edit by hand.
    let is_ours = |part: &Part| {
        *part == Part::CatalogOperator
            || asked.contains(part)
            || parts::is_stopped(&cluster.before, *part)
    };
    let all = || Part::value_variants().iter().copied().filter(is_ours).collect();
    let released = if only.is_empty() { all() } else { only };
    let kept = &asked - &released;
    parts::check_needs(&kept, "release both")?;
    let stops_installs = released.contains(&Part::CatalogOperator);
    let checked_status = async || {
        let status = cluster.guest_status().await?;
        let counts = status.as_ref().and_then(|status| status.subscriptions);
        let is_checked = stops_installs && asked.contains(&Part::CatalogOperator) && !force;
        ensure!(
            !is_checked || counts.is_some_and(|counts| counts.pending + counts.failing == 0),
            "not every Subscription is known to be healthy, and OLM cannot read an unfinished plan; let them \
             finish, or give --force and then run `towline hand-back` on the guest"
        );
        Ok(status)
    };
    checked_status().await?;
    // packageserver would show no package of a catalog that does not run yet.
    for part in
        [Part::Catalogs, Part::Packageserver].into_iter().filter(|part| released.contains(part))
    {
        eprint_line!("► starting OLM's {part}");
        let started = Parts::from([part]);
        cluster
            .patch(|now| json!({"annotations": parts::annotations(now, &started, false)}))
            .await?;
        let outcome = cluster.wait_pods(&started, true).await;
        unless_forced(
            force,
            outcome,
            &format!("OLM's {part} cannot answer yet"),
            "Mend this, or give --force",
        )?;
    }
    // An install may have begun during those waits.
    let status = checked_status().await?;
    // OLM may have been stopped by other means than our annotation.
    let is_managed = status.is_some_and(|status| status.mode == Some(GuestMode::Manage));
    if stops_installs && (is_managed || parts::is_stopped(&cluster.before, Part::CatalogOperator)) {
        let risk = "the Subscriptions cannot be prepared for OLM";
        let mend = "Mend this. Or run `towline hand-back` on the guest once Towline has stopped and then give --force, \
                    since OLM would start the upgrades that pins and UpgradePolicies hold";
        unless_forced(force, hold_subscriptions(cluster).await, risk, mend)?;
    }
    let writers = &(&asked & &released) & &[Part::CatalogOperator, Part::OlmOperator].into();
    if !writers.is_empty() && !force {
        eprint_line!("► stopping Towline's writes");
        let reading = &asked - &writers;
        cluster.patch(|_| json!({"labels": parts::labels(&reading, true)})).await?;
        let still_writes = |status: &GuestStatus| {
            (stops_installs && status.mode == Some(GuestMode::Manage))
                .then(|| "its mode is still Manage".to_owned())
        };
        cluster.wait_guest(&reading, "Towline to stop", still_writes).await?;
    }
    let stays_a_guest = !stops_installs && cluster.before.labels().contains_key(LABEL);
    let labels = parts::labels(&kept, stays_a_guest);
    cluster.patch(|now| json!({"labels": labels, "annotations": parts::annotations(now, &released, false)})).await?;
    eprint_line!(
        "✔ HyperShift may run OLM's {} for {} again",
        parts::named(&released),
        cluster.args.name
    );
    Ok(())
}

/// With `--force`, a failed step is only a warning.
fn unless_forced(
    force: bool,
    outcome: anyhow::Result<()>,
    risk: &str,
    mend: &str,
) -> anyhow::Result<()> {
    if let Err(error) = outcome {
        ensure!(force, "{risk}: {error:#}. {mend}");
        eprint_line!("warning: {risk}: {error:#}");
    }
    Ok(())
}

/// Asks the executor to make Manual the Subscriptions that only Towline would hold back.
async fn hold_subscriptions(cluster: &HostedCluster) -> anyhow::Result<()> {
    let HoldSubscriptionsResponse { subscriptions, observed } = ask_executor(cluster).await?;
    let names = subscriptions.iter().map(|held| format!("{}/{}", held.namespace, held.name));
    if observed && !subscriptions.is_empty() {
        let names: Vec<_> = names.collect();
        bail!(
            "the guest is only observed, so these Subscriptions are still Automatic: {}",
            names.join(", ")
        );
    }
    for (name, held) in names.zip(&subscriptions) {
        say_manual("made", &name, &held.cause)?;
    }
    Ok(())
}

/// Tries every fleet in turn, because only the one that manages the guest can answer.
async fn ask_executor(cluster: &HostedCluster) -> anyhow::Result<HoldSubscriptionsResponse> {
    let mut outcome = Err(anyhow::anyhow!("Towline is not running here with --fleet"));
    for services in Services::all(&cluster.args.services).await? {
        if outcome.is_ok() || !services.installation.fleet {
            continue;
        }
        let request = HoldSubscriptionsRequest { guest: cluster.guest_id.clone() };
        let call = async {
            let channel = services.channel(ServiceName::Executor, Some(&cluster.guest_id)).await?;
            let answer = HandoversClient::new(channel).hold_subscriptions(request).await;
            Ok(answer.map_err(rpc_error)?.into_inner())
        };
        let answer = tokio::time::timeout(cluster.args.timeout, call).await;
        outcome = answer.context("install-plan-executor did not answer in time").flatten();
    }
    outcome
}
