//! `towline approve`.

mod several;

use std::process::ExitCode;

use serde_json::json;
use towline_fleet::LOCAL;
use towline_proto::v1::approvals_client::ApprovalsClient;
use towline_proto::v1::{ApproveRequest, ApproveResponse};
use towline_server::ServiceName;

use super::operators::{Operator, State};
use super::wait::{Seen, WaitFlags};
use super::{GuestSelector, Target, explain};
use crate::output::FormatFlag;
use crate::services::{ServiceFlags, Services};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Approve only if the plan installs this CSV
    #[arg(long, value_name = "NAME")]
    csv: Option<String>,
    #[command(flatten)]
    wait: WaitFlags,
    /// The Subscription, and then the other Manual ones that its plan moves
    #[arg(value_name = "SUBSCRIPTION", required_unless_present = "all")]
    names: Vec<String>,
    /// Approve a plan even if it moves Manual Subscriptions that are not named. With none named, approve every waiting plan
    #[arg(long)]
    all: bool,
    /// List the plans that wait, and approve none
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Look in every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// In a fleet, the Guest, as NAME or NAMESPACE/NAME. -n then means a namespace inside it
    #[arg(long, short)]
    guest: Option<String>,
    #[command(flatten)]
    selector: GuestSelector,
    #[command(flatten)]
    services: ServiceFlags,
    #[command(flatten)]
    format: FormatFlag,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.names.is_empty()
        || args.dry_run
        || args.all_namespaces
        || args.selector.selector.is_some()
    {
        return several::run(&args).await;
    }
    let Args { csv, wait, names: mut others, all, guest, services, format, .. } = args;
    let target = Target { subscription: others.remove(0), guest, services };
    let client = target.services.cluster.client().await?;
    let mut request = ApproveRequest {
        guest: LOCAL.to_owned(),
        namespace: client.default_namespace().to_owned(),
        name: target.subscription.clone(),
        csv: csv.unwrap_or_default(),
        others: others.clone(),
        all,
    };
    let services = match target.guest.as_deref().filter(|guest| *guest != LOCAL) {
        Some(named) => {
            let services = Services::find(&target.services).await?;
            request.guest = services.guest(Some(named)).await?;
            Some(services)
        }
        None => None,
    };
    let approved = target.answer(send(&client, services.as_ref(), request).await?).await?;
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

/// Approves through the executor in a guest of a fleet, and otherwise as the user, which needs no running Towline.
async fn send(
    client: &kube::Client,
    services: Option<&Services>,
    request: ApproveRequest,
) -> anyhow::Result<tonic::Result<tonic::Response<ApproveResponse>>> {
    Ok(match services.filter(|_| request.guest != LOCAL) {
        Some(services) => {
            ApprovalsClient::new(
                services.channel(ServiceName::Executor, Some(&request.guest)).await?,
            )
            .approve(request)
            .await
        }
        None => install_plan_executor::approve(client, &request).await.map(tonic::Response::new),
    })
}

async fn look(target: &Target, name: &str, csvs: &[String]) -> anyhow::Result<Seen<String>> {
    Ok(outcome(&explain::ask(target, name).await?.operator, csvs))
}

/// Where an operator stands whose plan for `csvs` is approved.
fn outcome(operator: &Operator, csvs: &[String]) -> Seen<String> {
    if csvs.contains(&operator.installed_csv) && operator.runs() {
        Seen::Succeeded(operator.installed_csv.clone())
    } else if operator.state == State::Failed && !is_outgoing(operator, csvs) {
        Seen::Failed(operator.standing())
    } else {
        Seen::Waiting(format!("{}: {}", operator.state, operator.message))
    }
}

/// Whether a failure is that of the CSV that the approved plan is about to replace.
fn is_outgoing(operator: &Operator, csvs: &[String]) -> bool {
    operator.reason.starts_with("ClusterServiceVersion")
        && csvs.contains(&operator.next_csv)
        && !csvs.contains(&operator.installed_csv)
}
