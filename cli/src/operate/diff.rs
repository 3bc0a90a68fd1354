//! `towline diff`.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::ensure;
use futures::{StreamExt, stream};
use serde::Serialize;
use towline_proto::v1::{BundleDiff, DiffRequest, DiffResponse, InventoryRequest};

use super::operators::{Unknown, gather};
use super::{GuestSelector, Target, guest_cell, lifecycle};
use crate::output::{FormatFlag, Layout, Report, count, eprint_line, plain, with_progress};
use crate::services::Services;

const PARALLEL_GUESTS: usize = 16;
const MAX_NAMED: usize = 10;
/// As kubectl diff has them.
const DIFFERS: u8 = 1;
const FAILED: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Compare with the installed bundle even if a plan waits
    #[arg(long)]
    installed: bool,
    #[command(flatten)]
    selector: GuestSelector,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: FormatFlag,
}

#[derive(Default, Serialize)]
struct Diffs {
    /// The largest comes first.
    groups: Vec<Group>,
    /// The guests that could not be compared.
    unknown: Vec<Unknown>,
}

/// The Subscriptions whose diffs are equal.
#[derive(Serialize)]
struct Group {
    subscriptions: Vec<Place>,
    #[serde(flatten)]
    diff: BundleDiff,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    guest: String,
    namespace: String,
    /// Empty if the installed bundle was compared.
    install_plan: String,
}

pub(super) async fn run(args: Args) -> ExitCode {
    let shown = async {
        let diffs = with_progress("Comparing", ask(&args)).await?;
        args.format.show(&diffs)?;
        anyhow::Ok(diffs)
    };
    match shown.await {
        Ok(diffs) if !diffs.unknown.is_empty() => ExitCode::from(FAILED),
        Ok(diffs) if diffs.groups.iter().all(|group| group.diff.objects.is_empty()) => {
            ExitCode::SUCCESS
        }
        Ok(_) => ExitCode::from(DIFFERS),
        Err(error) => {
            eprint_line!("error: {error:#}");
            ExitCode::from(FAILED)
        }
    }
}

async fn ask(args: &Args) -> anyhow::Result<Diffs> {
    let (target, mut diffs) = (&args.target, Diffs::default());
    let services = &Services::find(&target.services).await?;
    let compare = async |guest: String, namespace: String| {
        let mut client = lifecycle(services, &guest).await?;
        let request = DiffRequest {
            guest,
            namespace,
            name: target.subscription.clone(),
            installed: args.installed,
        };
        target.answer(client.diff(request).await).await
    };
    if target.guest.is_some() || !services.installation.fleet {
        let (guest, namespace) = (
            services.guest(target.guest.as_deref()).await?,
            services.client.default_namespace().to_owned(),
        );
        args.selector.guests(services, Some(&guest)).await?;
        let answer = compare(guest.clone(), namespace.clone()).await?;
        diffs.add(guest, namespace, answer);
        return Ok(diffs);
    }

    let namespace = target.services.cluster.namespace().unwrap_or_default().to_owned();
    let mut gathered =
        gather(services, &InventoryRequest { namespace, ..InventoryRequest::default() }).await?;
    let mut places = Vec::new();
    for (guest, _) in args.selector.guests(services, None).await? {
        let Some(operators) = gathered.guests.remove(&guest) else {
            diffs.unknown.push(Unknown {
                guest,
                message: "no replica has read its Subscriptions".to_owned(),
            });
            continue;
        };
        let named =
            operators.into_iter().filter(|operator| operator.subscription == target.subscription);
        places.extend(named.map(|operator| (operator.guest, operator.namespace)));
    }
    ensure!(
        !places.is_empty() || !diffs.unknown.is_empty(),
        "no guest has a Subscription {:?}; `towline inventory` lists them",
        target.subscription
    );
    let compare = &compare;
    let mut answers = stream::iter(places)
        .map(|(guest, namespace)| async move {
            (compare(guest.clone(), namespace.clone()).await, guest, namespace)
        })
        .buffered(PARALLEL_GUESTS);
    while let Some((answer, guest, namespace)) = answers.next().await {
        match answer {
            Ok(answer) => diffs.add(guest, namespace, answer),
            Err(error) => diffs.unknown.push(Unknown { guest, message: format!("{error:#}") }),
        }
    }
    diffs.groups.sort_by_key(|group| std::cmp::Reverse(group.subscriptions.len()));
    Ok(diffs)
}

impl Diffs {
    fn add(
        &mut self,
        guest: String,
        namespace: String,
        DiffResponse { install_plan, diff }: DiffResponse,
    ) {
        let (place, diff) = (Place { guest, namespace, install_plan }, diff.unwrap_or_default());
        match self.groups.iter_mut().find(|group| group.diff == diff) {
            Some(group) => group.subscriptions.push(place),
            None => self.groups.push(Group { subscriptions: vec![place], diff }),
        }
    }
}

impl Group {
    fn text(&self) -> String {
        let (diff, mut lines) = (&self.diff, Vec::new());
        let guests: Vec<_> = self
            .subscriptions
            .iter()
            .map(|place| guest_cell(&place.guest))
            .filter(|guest| !guest.is_empty())
            .collect();
        if !guests.is_empty() {
            let more = if guests.len() > MAX_NAMED { ", and more" } else { "" };
            lines.push(format!(
                "In {}: {}{more}",
                count(guests.len(), "guest"),
                guests[..guests.len().min(MAX_NAMED)].join(", ")
            ));
        }
        let (csvs, has_plan) = (
            diff.csvs.join(", "),
            self.subscriptions.iter().any(|place| !place.install_plan.is_empty()),
        );
        lines.push(match (has_plan, diff.objects.is_empty()) {
            (true, _) => format!("The waiting plan installs {csvs}."),
            (false, true) => format!("The live objects are as the bundle {csvs} has them."),
            (false, false) => format!("The live objects differ from the bundle {csvs}."),
        });
        let highlights = [
            ("New permissions", &diff.permissions),
            ("CRDs", &diff.crds),
            ("Webhooks", &diff.webhooks),
            ("Images", &diff.images),
        ];
        for (heading, items) in highlights.into_iter().filter(|(_, items)| !items.is_empty()) {
            lines.extend([String::new(), format!("{heading}:")]);
            lines.extend(items.iter().map(|item| format!("  {item}")));
        }
        if !diff.objects.is_empty() {
            lines.extend([String::new(), "Objects:".to_owned()]);
        }
        for object in &diff.objects {
            lines.push(format!("  {} {} {}", object.change, object.kind, object.name));
            for field in &object.fields {
                lines.push(format!("    {}", field.path));
                let sides = [('-', &field.live), ('+', &field.bundle)];
                lines.extend(
                    sides
                        .iter()
                        .filter(|(_, value)| !value.is_empty())
                        .map(|(sign, value)| format!("      {sign} {value}")),
                );
            }
            lines.extend(
                (object.more_fields > 0)
                    .then(|| format!("    and {}", count(object.more_fields, "more field"))),
            );
        }
        if diff.objects.iter().any(|object| object.change == "Missing") {
            lines.extend([String::new(), "`towline repair` restores what is missing.".to_owned()]);
        }
        lines.iter().map(|line| plain(line) + "\n").collect()
    }
}

impl Report for Diffs {
    fn text(&self, _: Layout) -> String {
        let mut text = self.groups.iter().map(Group::text).collect::<Vec<_>>().join("\n");
        for Unknown { guest, message } in &self.unknown {
            _ = writeln!(text, "{} was not compared: {}", plain(guest), plain(message));
        }
        text
    }
}
