//! `towline uninstall`.

use std::process::ExitCode;

use install_plan_executor::order_uninstall;
use serde_json::json;
use towline_fleet::LOCAL;
use towline_kube_types::reasons::SubscriptionReason;
use towline_proto::v1::{UninstallRequest, UninstallResponse};

use super::operators::in_namespace;
use super::wait::{Seen, WaitFlags};
use super::{Target, lifecycle};
use crate::output::{FormatFlag, eprint_line, with_progress};
use crate::services::api_error;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to do about the objects of the operator's CRDs
    #[arg(long, value_name = "MODE", default_value = "refuse", value_parser = ["refuse", "keep", "delete"])]
    operands: String,
    /// Also delete its CRDs that have no objects and no other user
    #[arg(long)]
    delete_crds: bool,
    /// Make the checks, list what would go, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: FormatFlag,
}

pub(super) async fn run(
    Args { operands, delete_crds, dry_run, wait, target, format }: Args,
) -> anyhow::Result<ExitCode> {
    let (services, guest, namespace) = target.open().await?;
    let (mut client, is_local) = (lifecycle(&services, &guest).await?, guest == LOCAL);
    let request = UninstallRequest {
        guest,
        namespace,
        name: target.subscription.clone(),
        dry_run,
        operands,
        delete_crds,
    };
    let asked =
        client.uninstall(UninstallRequest { dry_run: dry_run || is_local, ..request.clone() });
    let UninstallResponse { removed, kept, warnings, uid } =
        target.answer(with_progress("Checking", asked).await).await?;
    if is_local {
        order_uninstall(&services.client, &request, &uid).await.map_err(api_error)?;
    }
    for object in &removed {
        format.say_done(&format!("deleting {object}"), dry_run)?;
    }
    for object in &kept {
        format.say(&format!("keeping {object}"))?;
    }
    for warning in &warnings {
        eprint_line!("warning: {warning}");
    }
    let look = async || {
        let operators = in_namespace(&target.services, &request.guest, &request.namespace).await?;
        Ok(match operators.iter().find(|operator| operator.subscription == request.name) {
            None => Seen::Succeeded(()),
            Some(own)
                if SubscriptionReason::from(&*own.reason)
                    == SubscriptionReason::UninstallRefused =>
            {
                Seen::Failed(own.standing())
            }
            Some(own) => Seen::Waiting(own.standing()),
        })
    };
    let ended = wait.until("Waiting for the uninstall", look).await;
    let succeeded = matches!(ended, Ok(Some(())));
    format.conclude(&json!({"removed": removed, "kept": kept, "warnings": warnings, "dryRun": dry_run, "succeeded": succeeded}))?;
    if ended?.is_some() {
        format.say(&format!("Subscription {} is uninstalled", request.name))?;
    }
    Ok(ExitCode::SUCCESS)
}
