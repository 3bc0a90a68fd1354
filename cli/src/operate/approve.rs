//! `towline approve`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use towline_fleet::LOCAL;
use towline_kube_types::olm::CsvPhase;
use towline_proto::v1::ApproveRequest;
use towline_proto::v1::approvals_client::ApprovalsClient;
use towline_server::ServiceName;
use towline_server::settings::parse_duration;

use super::operators::{Operator, State};
use super::{Target, explain};
use crate::output::{FormatFlag, time_span, with_progress};
use crate::services::{Services, rpc_error};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Approve only if the plan installs this CSV
    #[arg(long, value_name = "NAME")]
    csv: Option<String>,
    /// Wait until the CSV of each Subscription named has succeeded
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Duration,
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
    Args { csv, wait, timeout, target, others, all, format }: Args,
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
    let mut installed = Ok(None);
    if wait {
        let mut last = String::new();
        let all_succeeded = async {
            let first = succeeded(&target, &target.subscription, csvs, &mut last).await?;
            for other in &others {
                succeeded(&target, other, csvs, &mut last).await?;
            }
            Ok(first)
        };
        let waiting = tokio::time::timeout(timeout, all_succeeded);
        let ended = with_progress("Waiting for the install", waiting).await.ok();
        let ended = ended
            .with_context(|| format!("it has not succeeded within {}: {last}", time_span(timeout)));
        installed = ended.flatten().map(Some);
    }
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

async fn succeeded(
    target: &Target,
    name: &str,
    csvs: &[String],
    last: &mut String,
) -> anyhow::Result<String> {
    loop {
        match explain::ask(target, name).await.map(|explanation| explanation.operator) {
            Ok(Operator { installed_csv, phase, .. })
                if csvs.contains(&installed_csv)
                    && CsvPhase::from(&*phase) == CsvPhase::Succeeded =>
            {
                return Ok(installed_csv);
            }
            Ok(operator) if operator.state == State::Failed && !is_outgoing(&operator, csvs) => {
                bail!("{}: {}", operator.reason, operator.message)
            }
            Ok(operator) => *last = format!("{}: {}", operator.state, operator.message),
            Err(error) => *last = format!("{error:#}"),
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Whether a failure is that of the CSV that the approved plan is about to replace.
fn is_outgoing(operator: &Operator, csvs: &[String]) -> bool {
    operator.reason.starts_with("ClusterServiceVersion")
        && csvs.contains(&operator.next_csv)
        && !csvs.contains(&operator.installed_csv)
}
