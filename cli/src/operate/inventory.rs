//! `towline inventory`.

use std::fmt::Write;
use std::process::ExitCode;

use serde::Serialize;
use towline_catalog::VersionFilter;
use towline_catalog::platform::Release;
use towline_fleet::LOCAL;
use towline_proto::v1::InventoryRequest;

use super::contexts::{ContextFlags, Unanswered};
use super::operators::{Blocker, Operator, Unknown, gather};
use super::{GuestSelector, Scope, guest_cell};
use crate::browse::package_names;
use crate::cluster::condition_is;
use crate::output::{Layout, OutputFlags, Report, plain, suggestion};
use crate::services::NoMatch;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this package
    #[arg(long, short)]
    package: Option<String>,
    /// Only installed versions in this range, such as "<0.9.4"
    #[arg(long, short, value_name = "RANGE")]
    range: Option<VersionFilter>,
    /// Only those that would block an upgrade of their cluster to this release, such as 4.20 of OpenShift or 1.33 of Kubernetes
    #[arg(long, value_name = "RELEASE")]
    blocks: Option<Release>,
    #[command(flatten)]
    selector: GuestSelector,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    contexts: ContextFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Default, Serialize)]
struct Inventory {
    #[serde(skip)]
    blocks: Option<Release>,
    operators: Vec<Operator>,
    /// The guests that could not be read, which may run any version.
    unknown: Vec<UnknownIn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unanswered: Vec<Unanswered>,
}

#[derive(Serialize)]
struct UnknownIn {
    #[serde(skip_serializing_if = "String::is_empty")]
    context: String,
    #[serde(flatten)]
    guest: Unknown,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.output.show("Asking the executors", async || ask(&args).await).await
}

async fn ask(args: &Args) -> anyhow::Result<Inventory> {
    let ask_one = async |cluster| ask_one(args, &args.scope.in_cluster(cluster)).await;
    let (answers, unanswered) = args.contexts.ask(&args.scope.services.cluster, ask_one).await?;
    let mut all = Inventory { blocks: args.blocks, unanswered, ..Inventory::default() };
    for (context, (operators, unknown)) in answers {
        all.operators.extend(
            operators.into_iter().map(|operator| Operator { context: context.clone(), ..operator }),
        );
        all.unknown
            .extend(unknown.into_iter().map(|guest| UnknownIn { context: context.clone(), guest }));
    }
    all.operators.sort_by(|one, other| one.package.cmp(&other.package));
    Ok(all)
}

async fn ask_one(args: &Args, scope: &Scope) -> anyhow::Result<(Vec<Operator>, Vec<Unknown>)> {
    let (services, only) = scope.open().await?;
    let request = InventoryRequest {
        package: args.package.clone().unwrap_or_default(),
        version_range: args.range.as_ref().map(ToString::to_string).unwrap_or_default(),
        blocks: args.blocks.as_ref().map(ToString::to_string).unwrap_or_default(),
        ..scope.inventory_request(&services, only.as_deref())
    };
    let (mut gathered, guests) = tokio::try_join!(
        gather(&services, &request),
        args.selector.guests(&services, only.as_deref())
    )?;
    gathered.guests.retain(|id, _| args.selector.covers(&guests, id));
    let unread_cause = gathered.errors.first().map_or("no executor has read it", String::as_str);
    let mut unknown = Vec::new();
    if !services.installation.fleet && gathered.guests.is_empty() {
        unknown.push(Unknown { guest: LOCAL.to_owned(), message: unread_cause.to_owned() });
    }
    for (id, guest) in guests {
        let conditions = guest.status.unwrap_or_default().conditions;
        let failing = |kind| condition_is(&conditions, kind, "False");
        let message = match (gathered.guests.contains_key(&id), failing("APIServerReachable")) {
            (true, None) => continue,
            (true, Some(down)) => format!("what is listed may be out of date: {}", down.message),
            (false, _) => failing("Ready").map_or(unread_cause, |ready| &ready.message).to_owned(),
        };
        unknown.push(Unknown { guest: id, message });
    }
    // "No operator matches" would be a false all-clear for a misspelt package.
    if let Some(package) = &args.package
        && !gathered.package_known
        && let Some(guest) = gathered.guests.keys().next()
    {
        let others = match unknown.len() {
            0 => String::new(),
            count => format!("; {count} of the guests could not be read"),
        };
        let nearest = suggestion(package, package_names(&services, guest, "").await);
        let mend = if nearest.is_empty() { "; check its spelling" } else { &nearest };
        let message = format!(
            "no Subscription, CSV or loaded catalog has a package {package:?}{others}{mend}"
        );
        // A guest that could not be read may have it, so that cluster has not answered.
        return Err(if unknown.is_empty() {
            NoMatch(message).into()
        } else {
            anyhow::anyhow!(message)
        });
    }
    let operators: Vec<_> = gathered.guests.into_values().flatten().collect();
    let narrowed = args.package.is_some() || args.range.is_some();
    scope.warn_if_unmatched(&services, narrowed || !operators.is_empty());
    Ok((operators, unknown))
}

fn package_cell(operator: &Operator) -> &str {
    if operator.package.is_empty() { &operator.installed_csv } else { &operator.package }
}

impl Inventory {
    fn blockers(&self, target: Release, layout: Layout) -> String {
        let release = format!("OpenShift {target} (Kubernetes 1.{})", target.kubernetes_minor());
        if self.operators.is_empty() {
            let place = if self.unknown.is_empty() && self.unanswered.is_empty() {
                ""
            } else {
                " that could be read"
            };
            return format!("No operator{place} blocks {release}.\n");
        }
        let rows = self.operators.iter().map(|operator| {
            let (Operator { version, context, guest, namespace, .. }, none) =
                (operator, Blocker::default());
            let Blocker { cause, nearest, path, obstacle } =
                operator.blocker.as_ref().unwrap_or(&none);
            let way = match &path[..] {
                [] => format!("; {obstacle}"),
                [_] => String::new(),
                [hops @ .., _] => format!("; the upgrade passes {}", hops.join(", ")),
            };
            let (nearest, cause) =
                (nearest.as_deref().unwrap_or("none"), format!("it {cause}{way}"));
            [
                package_cell(operator),
                version,
                context,
                guest_cell(guest),
                namespace,
                nearest,
                &cause,
            ]
            .map(String::from)
        });
        let header = ["PACKAGE", "VERSION", "CONTEXT", "GUEST", "NAMESPACE", "NEAREST", "CAUSE"];
        format!("These operators block {release}:\n\n{}", layout.whole().table(header, rows))
    }

    fn all(&self, layout: Layout) -> String {
        let rows = self.operators.iter().map(|operator| {
            let Operator { version, context, guest, namespace, phase, state, .. } = operator;
            let package = package_cell(operator);
            let parts = [&*operator.reason, &*operator.message].into_iter();
            let cause = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
            [
                package,
                version,
                context,
                guest_cell(guest),
                namespace,
                phase,
                &state.to_string(),
                &cause,
            ]
            .map(String::from)
        });
        if self.operators.is_empty() {
            "No operator matches.\n".to_owned()
        } else {
            layout.table(
                ["PACKAGE", "VERSION", "CONTEXT", "GUEST", "NAMESPACE", "PHASE", "STATE", "CAUSE"],
                rows,
            )
        }
    }
}

impl Report for Inventory {
    fn is_good(&self) -> bool {
        self.unanswered.is_empty()
            && (self.blocks.is_none() || (self.operators.is_empty() && self.unknown.is_empty()))
    }

    fn text(&self, layout: Layout) -> String {
        let mut text =
            self.blocks.map_or_else(|| self.all(layout), |target| self.blockers(target, layout));
        for UnknownIn { context, guest: Unknown { guest, message } } in &self.unknown {
            let place = super::in_context(context);
            let _ = writeln!(text, "Unknown: {guest}{place}: {}", plain(message));
        }
        text.extend(self.unanswered.iter().map(Unanswered::line));
        text
    }
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::{self, OperatorState};

    use super::*;

    #[test]
    fn the_table_fits_its_terminal() {
        let operator = |guest, version: &str, state: OperatorState, reason: &str, message: &str| {
            let operator = v1::Operator {
                package: "cert-manager".into(),
                namespace: "cert-manager".into(),
                version: version.into(),
                phase: "Succeeded".into(),
                state: state.into(),
                reason: reason.into(),
                message: message.into(),
                ..v1::Operator::default()
            };
            Operator::new(guest, operator)
        };
        let cause = "UpgradePolicy production holds cert-manager.v1.16.1 until its window opens on Saturday at 22:00";
        let operators = vec![
            operator("clusters-acme/acme", "1.16.1", OperatorState::Current, "", ""),
            operator("clusters-zeta/zeta", "1.15.0", OperatorState::Held, "OutsideWindow", cause),
        ];
        crate::output::assert_snapshot(
            "inventory",
            &Inventory { operators, ..Inventory::default() },
        );
    }
}
