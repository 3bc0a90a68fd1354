//! `towline install` for a fleet, where it makes a FleetSubscription.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::json;
use towline_fleet_subscription::{Template, object_name};
use towline_kube_types::v1alpha1::{FleetSubscription, Guest, GuestMode, RolloutLimits};
use towline_proto::v1::PreviewFleetSubscriptionRequest;

use super::Args;
use crate::cluster::condition;
use crate::operate::lifecycle;
use crate::operate::wait::Seen;
use crate::output::{count, with_progress};
use crate::services::{Services, api_error, rpc_error};

const PARALLEL_GUESTS: usize = 16;
/// So many guests are asked for the package, before the first one's error is given.
const MAX_ASKED: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub(super) struct Flags {
    /// The FleetSubscription's name [default: the package's]
    #[arg(long, requires = "guests")]
    name: Option<String>,
    /// How many guests change at once, as a number or a percentage [default: 10%]
    #[arg(long, value_name = "LIMIT", requires = "guests")]
    max_concurrent: Option<String>,
    /// How many guests may fail before the others wait [default: 0]
    #[arg(long, value_name = "LIMIT", requires = "guests")]
    max_failures: Option<String>,
}

/// What would happen in one guest.
#[derive(Default, Serialize)]
struct Preview {
    guest: String,
    writes: Vec<String>,
    /// Why there would be no write, or why that is not known.
    #[serde(skip_serializing_if = "String::is_empty")]
    obstacle: String,
}

pub(super) async fn install(services: &Services, args: &Args) -> anyhow::Result<ExitCode> {
    let Args { dry_run, wait, format, .. } = args;
    let guests = services.selected_guests(&args.selector.clone().unwrap_or_default()).await?;
    let object = with_progress("Reading the catalogs", declare(services, args, &guests)).await?;
    let (api, name) = (Api::<FleetSubscription>::all(services.client.clone()), object.name_any());
    let what = match api
        .create(&PostParams { dry_run: *dry_run, ..PostParams::default() }, &object)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!(
                "the cluster lacks the FleetSubscription CRD; install it with: towline crds | kubectl apply -f -"
            )
        }
        Err(kube::Error::Api(status)) if status.code == 409 => {
            let is_same = api.get(&name).await.map_err(api_error)?.spec == object.spec;
            ensure!(
                is_same,
                "FleetSubscription {name} exists, and differs. Edit it, or choose another name with --name"
            );
            "exists already"
        }
        created => created.map(|_| "created").map_err(api_error)?,
    };
    format.say_done(
        &format!("FleetSubscription {name} {what}, and selects {}", count(guests.len(), "guest")),
        *dry_run,
    )?;

    if *dry_run {
        let previews =
            stream::iter(&guests).map(|(id, guest)| preview(services, &object, id, guest));
        let previews: Vec<_> =
            with_progress("Asking the guests", previews.buffered(PARALLEL_GUESTS).collect()).await;
        for Preview { guest, writes, obstacle } in &previews {
            format.say(&match (&writes[..], &**obstacle) {
                ([], "") => format!("{guest}: nothing to do"),
                ([], _) => format!("{guest}: {obstacle}"),
                _ => format!("{guest}: {}", writes.join(", ")),
            })?;
        }
        format
            .conclude(&json!({"fleetSubscription": object, "guests": previews, "dryRun": true}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let ended = wait
        .until("Waiting for the guests", async || {
            Ok(standing(&api.get(&name).await.map_err(api_error)?))
        })
        .await;
    format.conclude(&json!({"fleetSubscription": object, "dryRun": false, "succeeded": matches!(ended, Ok(Some(_)))}))?;
    if let Some(message) = ended? {
        format.say(&message)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn declare(
    services: &Services,
    args: &Args,
    guests: &[(String, Guest)],
) -> anyhow::Result<FleetSubscription> {
    let mut errors = Vec::new();
    for (id, _) in guests.iter().take(MAX_ASKED) {
        let mut spec =
            match args.choices.spec(services, id, args.services.cluster.namespace()).await {
                Ok(spec) => spec,
                Err(error) => {
                    errors.push(error.context(format!("in guest {id}")));
                    continue;
                }
            };
        let Flags { name, max_concurrent, max_failures } = &args.fleet;
        let limit = |text: &String| {
            text.parse().map_or_else(|_| IntOrString::String(text.clone()), IntOrString::Int)
        };
        let limits = RolloutLimits {
            max_concurrent: max_concurrent.as_ref().map(limit),
            max_failures: max_failures.as_ref().map(limit),
        };
        spec.rollout = Some(limits).filter(|limits| *limits != RolloutLimits::default());
        spec.guest_selector = args.selector.clone().unwrap_or_default();
        let name = name.clone().unwrap_or_else(|| object_name(&spec.subscription.spec.name));
        let object = FleetSubscription::new(&name, spec);
        return Template::new(&object)
            .error
            .map_or(Ok(object), |error| bail!("FleetSubscription {name}: {error}"));
    }
    Err(errors.swap_remove(0))
}

async fn preview(
    services: &Services,
    object: &FleetSubscription,
    id: &str,
    guest: &Guest,
) -> Preview {
    let asked = async {
        ensure!(!guest.spec.paused, "it is paused, and gets no write");
        ensure!(guest.spec.mode == GuestMode::Manage, "it is only observed, and gets no write");
        let labels = guest.labels().clone().into_iter().collect();
        let request = PreviewFleetSubscriptionRequest {
            guest: id.to_owned(),
            object: json!(object).to_string(),
            labels,
        };
        let answer = lifecycle(services, id).await?.preview_fleet_subscription(request).await;
        let answer = answer.map_err(rpc_error)?.into_inner();
        ensure!(answer.conflict.is_empty(), "conflict: {}", answer.conflict);
        Ok(answer.writes)
    };
    match asked.await {
        Ok(writes) => Preview { guest: id.to_owned(), writes, ..Preview::default() },
        Err(error) => {
            Preview { guest: id.to_owned(), obstacle: format!("{error:#}"), ..Preview::default() }
        }
    }
}

fn standing(object: &FleetSubscription) -> Seen<String> {
    let status = object
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == object.metadata.generation);
    let Some((status, ready)) =
        status.and_then(|status| Some((status, condition(&status.conditions, "Ready")?)))
    else {
        return Seen::Waiting("reconcile-gate has not seen it".to_owned());
    };
    let is_moving =
        condition(&status.conditions, "Progressing").is_some_and(|found| found.status == "True");
    match &*ready.status {
        "True" => Seen::Succeeded(ready.message.clone()),
        // The other guests go on after a conflict, and after a failure that is tolerated.
        "False" if !is_moving => Seen::Failed(ready.message.clone()),
        _ => Seen::Waiting(ready.message.clone()),
    }
}
