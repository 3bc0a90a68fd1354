//! `towline approve`.

use std::process::ExitCode;

use serde_json::json;
use towline_fleet::LOCAL;
use towline_proto::v1::ApproveRequest;
use towline_proto::v1::approvals_client::ApprovalsClient;
use towline_server::ServiceName;

use super::operators::{Operator, State};
use super::wait::{Seen, WaitFlags};
use super::{Target, explain};
use crate::output::FormatFlag;
use crate::services::{Services, rpc_error};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Approve only if the plan installs this CSV
    #[arg(long, value_name = "NAME")]
    csv: Option<String>,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    target: Target,
    /// The other Manual Subscriptions that its plan moves
    #[arg(value_name = "OTHER")]
    others: Vec<String>,
    /// Approve the plan even if it moves Manual Subscriptions that are not named
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: FormatFlag,
}

pub(super) async fn run(
    Args { csv, wait, target, others, all, format }: Args,
) -> anyhow::Result<ExitCode> {
    let client = target.services.cluster.client().await?;
    let mut request = ApproveRequest {
        guest: LOCAL.to_owned(),
        namespace: client.default_namespace().to_owned(),
        name: target.subscription.clone(),
        csv: csv.unwrap_or_default(),
        others: others.clone(),
        all,
    };
    let approved = if let Some(named) = target.guest.as_deref().filter(|guest| *guest != LOCAL) {
        let services = Services::find(&target.services).await?;
        request.guest = services.guest(Some(named)).await?;
        let channel = services.channel(ServiceName::Executor, Some(&request.guest)).await?;
        ApprovalsClient::new(channel).approve(request).await.map(tonic::Response::into_inner)
    } else {
        install_plan_executor::approve(&client, &request).await
    };
    let approved = approved.map_err(rpc_error)?;
    let verb = if approved.already_approved { "was already approved" } else { "approved" };
    let (plan, csvs) = (&approved.install_plan, &approved.csvs);
    format.say(&format!("InstallPlan {plan} {verb}: {}", csvs.join(", ")))?;
    let all_succeeded = async || {
        for other in &others {
            match look(&target, other, csvs).await? {
                Seen::Succeeded(_) => {}
                seen => return Ok(seen),
            }
        }
        look(&target, &target.subscription, csvs).await
    };
    let installed = wait.until("Waiting for the install", all_succeeded).await;
    // The approval stands even if the wait failed.
    format.conclude(&json!({
        "installPlan": plan,
        "csvs": csvs,
        "alreadyApproved": approved.already_approved,
        "succeeded": installed.as_ref().ok(),
    }))?;
    if let Some(csv) = installed? {
        format.say(&format!("{csv} succeeded"))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn look(target: &Target, name: &str, csvs: &[String]) -> anyhow::Result<Seen<String>> {
    let operator = explain::ask(target, name).await?.operator;
    Ok(if csvs.contains(&operator.installed_csv) && operator.runs() {
        Seen::Succeeded(operator.installed_csv)
    } else if operator.state == State::Failed && !is_outgoing(&operator, csvs) {
        Seen::Failed(operator.standing())
    } else {
        Seen::Waiting(format!("{}: {}", operator.state, operator.message))
    })
}

/// Whether a failure is that of the CSV that the approved plan is about to replace.
fn is_outgoing(operator: &Operator, csvs: &[String]) -> bool {
    operator.reason.starts_with("ClusterServiceVersion")
        && csvs.contains(&operator.next_csv)
        && !csvs.contains(&operator.installed_csv)
}
