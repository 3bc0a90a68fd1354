//! `towline rollout pause` and `resume`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::{Value, json};
use towline_kube_types::v1alpha1::{RESUME_ANNOTATION, UpgradePolicy};
use towline_server::settings::parse_duration;

use super::{Progress, read};
use crate::cluster::ClusterFlags;
use crate::output::{FormatFlag, eprint_line, time_span};
use crate::progress;
use crate::services::api_error;

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The UpgradePolicy
    pub(super) policy: String,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) cluster: ClusterFlags,
    #[command(flatten)]
    pub(super) format: FormatFlag,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    /// Only the halts of this package. A pause then stays
    #[arg(long, short)]
    package: Option<String>,
    /// How long to wait for the gate to take it up
    #[arg(long, default_value = "1m", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Halted {
    #[serde(skip)]
    id: String,
    package: String,
    version: String,
    guest: String,
}

impl Target {
    pub(super) async fn read(&self, api: &Api<UpgradePolicy>) -> anyhow::Result<Progress> {
        Ok(read(api, Some(&self.policy)).await?.swap_remove(0))
    }

    /// A dry run is sent too, so that it is refused wherever the write would be.
    async fn patch(&self, api: &Api<UpgradePolicy>, patch: Value) -> anyhow::Result<UpgradePolicy> {
        let params = PatchParams { dry_run: self.dry_run, ..PatchParams::default() };
        api.patch(&self.policy, &params, &Patch::Merge(patch)).await.map_err(api_error)
    }

    pub(super) fn say_done(&self, what: &str) -> std::io::Result<()> {
        self.format.say_done(what, self.dry_run)
    }
}

pub(super) async fn pause(target: Target) -> anyhow::Result<ExitCode> {
    let (api, policy) = (Api::all(target.cluster.client().await?), &target.policy);
    let was_paused = target.read(&api).await?.paused;
    if was_paused {
        target.format.say(&format!("UpgradePolicy {policy} is paused already."))?;
    } else {
        let patched = target.patch(&api, json!({"spec": {"paused": true}})).await?;
        ensure!(
            patched.spec.paused,
            "UpgradePolicy {policy} is not paused, because its CRD lacks spec.paused; update it with: \
             towline crds | kubectl apply -f -"
        );
        target.say_done(&format!(
            "Paused UpgradePolicy {policy}. An upgrade whose CSV exists goes on."
        ))?;
    }
    let outcome = json!({"policy": policy, "alreadyPaused": was_paused, "dryRun": target.dry_run});
    target.format.conclude(&outcome)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn resume(args: ResumeArgs) -> anyhow::Result<ExitCode> {
    let ResumeArgs { package, target, .. } = &args;
    let (api, policy) = (Api::all(target.cluster.client().await?), &target.policy);
    let before = target.read(&api).await?;
    if let Some(package) = package {
        before.ensure_package(package)?;
    }
    let (halts, unpauses) =
        (halts(&before, package.as_deref()), before.paused && package.is_none());
    // Whoever ends a pause may not know of a halt that came during it, so that needs a second command.
    let (resumed, standing) = if unpauses { (Vec::new(), halts) } else { (halts, Vec::new()) };
    if unpauses {
        target.patch(&api, json!({"spec": {"paused": null}})).await?;
        target.say_done(&format!("Ended the pause of UpgradePolicy {policy}."))?;
    } else if resumed.is_empty() {
        target.format.say(&format!("UpgradePolicy {policy} has no halt to lift."))?;
    } else {
        lift(&api, &args, &resumed).await?;
    }
    if before.paused && !unpauses {
        eprint_line!("UpgradePolicy {policy} stays paused until you resume it without -p.");
    }
    for Halted { package, version, guest, .. } in &standing {
        eprint_line!("{package} {version} is still halted by {guest}; to lift that, resume again.");
    }
    let outcome = json!({
        "policy": policy, "resumed": resumed, "unpaused": unpauses, "dryRun": target.dry_run,
    });
    target.format.conclude(&outcome)?;
    Ok(if standing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn halts(progress: &Progress, only: Option<&str>) -> Vec<Halted> {
    let halts = progress.status.rollouts.iter().filter_map(|rollout| {
        let halt =
            rollout.halt.clone().filter(|_| only.is_none_or(|only| rollout.package == only))?;
        let (package, version) = (rollout.package.clone(), rollout.version.clone());
        Some(Halted { id: halt.id, package, version, guest: halt.guest })
    });
    halts.collect()
}

async fn lift(api: &Api<UpgradePolicy>, args: &ResumeArgs, found: &[Halted]) -> anyhow::Result<()> {
    let ResumeArgs { target, timeout: limit, .. } = args;
    // The annotation names each halt, so that it cannot lift a later one that nobody has seen.
    let ids: Vec<&str> = found.iter().map(|halt| halt.id.as_str()).collect();
    target
        .patch(api, json!({"metadata": {"annotations": {RESUME_ANNOTATION: ids.join(",")}}}))
        .await?;
    let look = async || {
        let standing =
            if target.dry_run { Vec::new() } else { halts(&target.read(api).await?, None) };
        let ours = standing.into_iter().find(|halt| ids.contains(&halt.id.as_str()));
        Ok(ours.map_or(Ok(()), |halt| {
            Err(format!("{} {} is still halted", halt.package, halt.version))
        }))
    };
    ensure!(
        progress::wait("Waiting for the gate", *limit, look).await?.is_ok(),
        "the halt still stands after {}; it is lifted once reconcile-gate runs and the policy is valid",
        time_span(*limit)
    );
    for Halted { package, version, guest, .. } in found {
        target.say_done(&format!("Resumed {package} {version}, without waiting for {guest}."))?;
    }
    Ok(())
}
