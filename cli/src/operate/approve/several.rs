//! `towline approve` for every waiting plan in some namespaces and guests.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use serde::Serialize;
use serde_json::json;
use towline_fleet::LOCAL;
use towline_proto::v1::{ApproveRequest, InventoryRequest};

use super::{Args, outcome, send};
use crate::operate::guest_cell;
use crate::operate::operators::{Operator, State, gather};
use crate::operate::wait::Seen;
use crate::output::{eprint_line, with_progress};
use crate::services::{Services, rpc_error};

/// A plan that has been approved, or would be.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Approval {
    guest: String,
    namespace: String,
    subscription: String,
    install_plan: String,
    csvs: Vec<String>,
    /// Every Subscription that waits for it.
    #[serde(skip)]
    moved: Vec<String>,
}

pub(super) async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let services = Services::find(&args.services).await?;
    let is_fleet = services.installation.fleet;
    ensure!(
        !is_fleet || args.guest.is_some() || args.selector.selector.is_some(),
        "Towline manages a fleet here; choose the Guests with --guest or -l"
    );
    let only = if args.guest.is_some() || !is_fleet {
        Some(services.guest(args.guest.as_deref()).await?)
    } else {
        None
    };
    let request = InventoryRequest {
        guest: only.clone().unwrap_or_default(),
        namespace: if args.all_namespaces { "" } else { services.client.default_namespace() }
            .to_owned(),
        ..InventoryRequest::default()
    };
    let guests = args.selector.guests(&services, only.as_deref()).await?;
    let mut gathered = with_progress("Asking the executors", gather(&services, &request)).await?;

    let (mut plans, mut errors, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut is_known = args.names.is_empty();
    for id in guests.iter().map(|(id, _)| id.as_str()).chain((!is_fleet).then_some(LOCAL)) {
        let Some(operators) = gathered.guests.remove(id) else {
            errors.push(format!("no replica has read the Subscriptions of {id}"));
            continue;
        };
        is_known |= operators.iter().any(|operator| args.names.contains(&operator.subscription));
        for operator in operators.iter().filter(|operator| is_wanted(args, operator)) {
            let Operator { guest, namespace, subscription, install_plan, next_csv, .. } = operator;
            if !seen.insert([guest, namespace, install_plan].map(String::clone)) {
                continue;
            }
            let moved = || {
                operators.iter().filter(|other| {
                    (&other.namespace, &other.install_plan, other.state)
                        == (namespace, install_plan, State::AwaitingApproval)
                })
            };
            let mut plan = Approval {
                guest: guest.clone(),
                namespace: namespace.clone(),
                subscription: subscription.clone(),
                install_plan: install_plan.clone(),
                csvs: moved().map(|other| other.next_csv.clone()).collect(),
                moved: moved().map(|other| other.subscription.clone()).collect(),
            };
            let approved = match moved().find(|other| {
                other.manual && !args.all && !args.names.contains(&other.subscription)
            }) {
                Some(other) => Err(anyhow!(
                    "its plan also moves the Manual Subscription {}; name that too, or give --all",
                    other.subscription
                )),
                None if args.dry_run => Ok(()),
                None => approve(&services, args, &mut plan, next_csv).await,
            };
            match approved {
                Ok(()) => plans.push(plan),
                Err(error) => errors.push(format!("{}: {error:#}", plan.place())),
            }
        }
    }
    ensure!(
        is_known || !errors.is_empty(),
        "there is no Subscription {} where you have looked; -A looks in every namespace",
        args.names.join(" or ")
    );
    report(args, &request, &plans, &errors).await
}

/// Says what was approved, and waits for it if that is asked for.
async fn report(
    args: &Args,
    request: &InventoryRequest,
    plans: &[Approval],
    errors: &[String],
) -> anyhow::Result<ExitCode> {
    let Args { dry_run, format, .. } = args;
    for plan in plans {
        format.say_done(
            &format!(
                "{}: InstallPlan {} approved: {}",
                plan.place(),
                plan.install_plan,
                plan.csvs.join(", ")
            ),
            *dry_run,
        )?;
    }
    for error in errors {
        eprint_line!("error: {error}");
    }
    if plans.is_empty() && errors.is_empty() {
        let scope = if args.all_namespaces {
            String::new()
        } else {
            format!(" in namespace {}", request.namespace)
        };
        format.say(&format!("No plan that matches waits for approval{scope}."))?;
    }
    let ended = args
        .wait
        .until("Waiting for the installs", async || look(args, request, plans).await)
        .await;
    let succeeded = matches!(ended, Ok(Some(()))) && errors.is_empty() && !plans.is_empty();
    format.conclude(
        &json!({"plans": plans, "errors": errors, "dryRun": dry_run, "succeeded": succeeded}),
    )?;
    ended?;
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_wanted(args: &Args, operator: &Operator) -> bool {
    operator.state == State::AwaitingApproval
        && (args.names.is_empty() || args.names.contains(&operator.subscription))
        && args.csv.as_ref().is_none_or(|csv| *csv == operator.next_csv)
}

/// It names the CSV that was listed, so that a plan which has been replaced since is not approved unseen.
async fn approve(
    services: &Services,
    args: &Args,
    plan: &mut Approval,
    csv: &str,
) -> anyhow::Result<()> {
    let request = ApproveRequest {
        guest: plan.guest.clone(),
        namespace: plan.namespace.clone(),
        name: plan.subscription.clone(),
        csv: csv.to_owned(),
        others: args.names.iter().filter(|name| **name != plan.subscription).cloned().collect(),
        all: args.all,
    };
    let approved =
        send(&services.client, Some(services), request).await?.map_err(rpc_error)?.into_inner();
    (plan.install_plan, plan.csvs) = (approved.install_plan, approved.csvs);
    Ok(())
}

async fn look(
    args: &Args,
    request: &InventoryRequest,
    plans: &[Approval],
) -> anyhow::Result<Seen<()>> {
    let gathered = gather(&Services::find(&args.services).await?, request).await?;
    let mut seen = Seen::Succeeded(());
    for (plan, name) in
        plans.iter().flat_map(|plan| plan.moved.iter().map(move |name| (plan, name)))
    {
        let mut operators = gathered.guests.get(&plan.guest).into_iter().flatten();
        let own =
            operators.find(|own| (&own.namespace, &own.subscription) == (&plan.namespace, name));
        match own.map_or_else(
            || Seen::Waiting("it cannot be read".to_owned()),
            |own| outcome(own, &plan.csvs),
        ) {
            Seen::Succeeded(_) => {}
            Seen::Waiting(cause) => seen = Seen::Waiting(format!("{}: {cause}", plan.place())),
            Seen::Failed(cause) => return Ok(Seen::Failed(format!("{}: {cause}", plan.place()))),
        }
    }
    Ok(seen)
}

impl Approval {
    fn place(&self) -> String {
        format!("{} {}/{}", guest_cell(&self.guest), self.namespace, self.subscription)
            .trim_start()
            .to_owned()
    }
}
