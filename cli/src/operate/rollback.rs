//! `towline rollback`.

use std::process::ExitCode;

use install_plan_executor::order_rollback;
use serde_json::json;
use towline_fleet::LOCAL;
use towline_kube_types::reasons::SubscriptionReason;
use towline_proto::v1::{RollbackRequest, RollbackResponse};

use super::operators::{State, in_namespace};
use super::wait::{Seen, WaitFlags};
use super::{Target, lifecycle};
use crate::output::{FormatFlag, with_progress};
use crate::services::api_error;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Make the checks, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: FormatFlag,
}

pub(super) async fn run(Args { dry_run, wait, target, format }: Args) -> anyhow::Result<ExitCode> {
    let (services, guest, namespace) = target.open().await?;
    let (mut client, is_local) = (lifecycle(&services, &guest).await?, guest == LOCAL);
    let request = RollbackRequest { guest, namespace, name: target.subscription.clone(), dry_run };
    let asked =
        client.rollback(RollbackRequest { dry_run: dry_run || is_local, ..request.clone() });
    let checked = target.answer(with_progress("Checking", asked).await).await?;
    if is_local {
        order_rollback(&services.client, &request, &checked).await.map_err(api_error)?;
    }
    let RollbackResponse { from, to, .. } = &checked;
    format.say_done(
        &format!(
            "Subscription {} returns from {from} to {to}. Its data is not rolled back.",
            request.name
        ),
        dry_run,
    )?;
    let look = async || {
        let operators = in_namespace(&target.services, &request.guest, &request.namespace).await?;
        Ok(match operators.iter().find(|operator| operator.subscription == request.name) {
            None => Seen::Failed("the Subscription has been deleted".to_owned()),
            Some(own) if own.installed_csv == *to && own.runs() => Seen::Succeeded(()),
            // The failure of the CSV that goes is no failure of the rollback.
            Some(own)
                if own.state == State::Failed
                    && (own.installed_csv == *to
                        || SubscriptionReason::from(&*own.reason)
                            == SubscriptionReason::RollbackRefused) =>
            {
                Seen::Failed(own.standing())
            }
            Some(own) => Seen::Waiting(own.standing()),
        })
    };
    let ended = wait.until("Waiting for the rollback", look).await;
    format.conclude(&json!({"from": from, "to": to, "dryRun": dry_run, "succeeded": matches!(ended, Ok(Some(())))}))?;
    if ended?.is_some() {
        format.say(&format!("{to} succeeded"))?;
    }
    Ok(ExitCode::SUCCESS)
}
