//! `towline rollout undo`.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use towline_catalog::{Version, VersionFilter};
use towline_kube_types::v1alpha1::{RollbackCause, RolloutState, UpgradePolicy};

use super::edit::Target;
use crate::services::api_error;

/// How often the edit is tried while the policy's status keeps changing.
const TRIES: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The package
    #[arg(long, short)]
    package: String,
    /// The version to ban and take guests off [default: the one that is halted, or else on its way]
    #[arg(long, value_name = "VERSION")]
    from: Option<Version>,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(Args { package, from, target }: Args) -> anyhow::Result<ExitCode> {
    let (api, name) = (Api::<UpgradePolicy>::all(target.cluster.client().await?), &target.policy);
    let progress = target.read(&api).await?;
    progress.ensure_package(&package)?;
    let rollouts = || {
        let own = progress.status.rollouts.iter().filter(|rollout| rollout.package == package);
        own.filter(|rollout| {
            !matches!(rollout.state, RolloutState::Complete | RolloutState::Banned)
        })
    };
    ensure!(
        from.is_some() || progress.current,
        "UpgradePolicy {name} has just changed; try again, or name the version with --from"
    );
    // The way back is a rollout too, and a command that is repeated must not ban its version.
    let is_way_back = |version: &Version| {
        let rules = progress.rules.iter().filter(|rule| {
            rule.name.trim() == package && rule.rollback.contains(&RollbackCause::Banned)
        });
        let mut bans = rules.filter_map(|rule| rule.banned.as_ref()?.parse::<VersionFilter>().ok());
        bans.any(|ban| !ban.ends_below(version))
    };
    let has_halt = rollouts().any(|rollout| rollout.halt.is_some());
    let versions: Vec<_> = rollouts()
        .filter(|rollout| rollout.halt.is_some() == has_halt)
        .map(|rollout| rollout.version.as_str())
        .collect();
    let version = match (from, &versions[..]) {
        (Some(version), _) => version,
        (None, [only]) if is_way_back(&only.parse()?) => {
            bail!(
                "UpgradePolicy {name} rolls back {package} {only} or a later version already; to ban {only} too, name it with --from"
            )
        }
        (None, [only]) => only.parse()?,
        (None, []) => bail!("no upgrade of {package} is under way; name the version with --from"),
        (None, _) => bail!(
            "several versions of {package} are on their way; choose one with --from: {}",
            versions.join(", ")
        ),
    };

    let mut tries = 1..TRIES;
    let banned = loop {
        match ban(&api, &target, &package, &version).await {
            Err(error)
                if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict())
                    && tries.next().is_some() => {}
            outcome => {
                break outcome
                    .map_err(|error| error.downcast().map_or_else(|other| other, api_error))?;
            }
        }
    };
    target.say_done(&format!("UpgradePolicy {name} bans {package} {banned}, and takes its guests off that, in wave order."))?;
    if progress.paused {
        target.format.say(&format!("No guest moves while UpgradePolicy {name} is paused."))?;
    }
    target.format.conclude(&json!({"policy": name, "package": package, "version": version.to_string(), "banned": banned, "dryRun": target.dry_run}))?;
    Ok(ExitCode::SUCCESS)
}

/// Adds the version to the package's ban, has banned versions rolled back, and gives the whole ban.
async fn ban(
    api: &Api<UpgradePolicy>,
    target: &Target,
    package: &str,
    version: &Version,
) -> anyhow::Result<String> {
    let UpgradePolicy { metadata, mut spec, .. } = api.get(&target.policy).await?;
    let rule = spec
        .packages
        .iter_mut()
        .find(|rule| rule.name.trim() == package)
        .context("the policy has changed meanwhile")?;
    let banned = match rule.banned.as_deref().map(str::trim).filter(|range| !range.is_empty()) {
        Some(range) if range.parse().is_ok_and(|range: VersionFilter| range.contains(version)) => {
            range.to_owned()
        }
        Some(range) => format!("{range} || {version}"),
        None => version.to_string(),
    };
    rule.banned = Some(banned.clone());
    if !rule.rollback.contains(&RollbackCause::Banned) {
        rule.rollback.push(RollbackCause::Banned);
    }
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"packages": spec.packages}}),
    );
    let tried = api.patch(&target.policy, &PatchParams::default().dry_run(), &patch).await?;
    ensure!(
        tried.spec.packages == spec.packages,
        "the UpgradePolicy CRD lacks the field rollback; update it with: towline crds | kubectl apply -f -"
    );
    if !target.dry_run {
        api.patch(&target.policy, &PatchParams::default(), &patch).await?;
    }
    Ok(banned)
}
