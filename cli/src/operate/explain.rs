//! `towline explain`.

use std::fmt::Write;
use std::process::ExitCode;

use serde::Serialize;
use towline_proto::v1::ExplainSubscriptionRequest;
use towline_proto::v1::installs_client::InstallsClient;
use towline_server::ServiceName;

use super::operators::{Operator, State};
use super::{Target, guest_cell};
use crate::output::{Layout, OutputFlags, Report, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
pub(super) struct Explanation {
    #[serde(flatten)]
    pub(super) operator: Operator,
    install: Vec<Bundle>,
    catalogs: Vec<Catalog>,
    #[serde(rename = "approvedWith", skip_serializing_if = "Vec::is_empty")]
    approved_with: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    name: String,
    package: String,
    version: String,
    replaces: String,
    catalog: String,
    needed_by: String,
    needs_approval: bool,
}

#[derive(Serialize)]
struct Catalog {
    name: String,
    priority: i64,
    healthy: bool,
    digest: String,
    error: String,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.output.show("Resolving", async || ask(&args.target, &args.target.subscription).await).await
}

/// Explains the Subscription `name` in the guest and namespace of `target`.
pub(super) async fn ask(target: &Target, name: &str) -> anyhow::Result<Explanation> {
    let (services, guest, namespace) = target.open().await?;
    let request =
        ExplainSubscriptionRequest { guest: guest.clone(), namespace, name: name.to_owned() };
    let mut client =
        InstallsClient::new(services.channel(ServiceName::Executor, Some(&guest)).await?);
    let answer = target.answer(client.explain(request).await).await?;
    let install = answer.install.into_iter().map(|bundle| Bundle {
        catalog: format!("{}/{}", bundle.catalog_namespace, bundle.catalog_name),
        name: bundle.name,
        package: bundle.package,
        version: bundle.version,
        replaces: bundle.replaces,
        needed_by: bundle.needed_by,
        needs_approval: bundle.needs_approval,
    });
    let catalogs = answer.catalogs.into_iter().map(|catalog| Catalog {
        name: format!("{}/{}", catalog.namespace, catalog.name),
        priority: catalog.priority,
        healthy: catalog.healthy,
        digest: catalog.digest,
        error: catalog.error,
    });
    let operator = Operator::new(&guest, answer.subscription.unwrap_or_default());
    Ok(Explanation {
        operator,
        install: install.collect(),
        catalogs: catalogs.collect(),
        approved_with: answer.approved_with,
    })
}

impl Report for Explanation {
    fn text(&self, layout: Layout) -> String {
        let operator = &self.operator;
        let and = |first: &str, second: &str| match second {
            "" => first.to_owned(),
            _ => format!("{first} ({second})"),
        };
        let guest = guest_cell(&operator.guest);
        let flag = if guest.is_empty() { String::new() } else { format!(" --guest {guest}") };
        let names = [std::slice::from_ref(&operator.subscription), &self.approved_with].concat();
        let approve =
            format!("towline approve {} -n {}{flag}", names.join(" "), operator.namespace);
        let needs_approval = operator.state == State::AwaitingApproval
            || self.install.iter().any(|bundle| bundle.needs_approval);
        let lines = [
            ("Guest", guest.to_owned()),
            ("Subscription", format!("{}/{}", operator.namespace, operator.subscription)),
            (
                "Package",
                format!("{} from {}", and(&operator.package, &operator.channel), operator.catalog),
            ),
            ("Installed", and(&operator.installed_csv, &operator.phase)),
            ("Next", operator.next_csv.clone()),
            ("InstallPlan", operator.install_plan.clone()),
            ("State", and(&operator.state.to_string(), &operator.reason)),
            ("Why", operator.message.clone()),
            ("To go on", if needs_approval { approve } else { String::new() }),
        ];
        let mut text = String::new();
        for (label, value) in lines.into_iter().filter(|(_, value)| !value.is_empty()) {
            let _ = writeln!(text, "{:14}{}", format!("{label}:"), plain(&value));
        }
        if !self.install.is_empty() {
            let rows = self
                .install
                .iter()
                .map(|step| [&step.name, &step.replaces, &step.catalog, &step.needed_by]);
            text = text
                + "\n"
                + &layout.whole().table(["TO INSTALL", "REPLACES", "CATALOG", "NEEDED BY"], rows);
        }
        if !self.catalogs.is_empty() {
            let rows = self.catalogs.iter().map(|catalog| {
                let state = if catalog.healthy { "OK" } else { "Failed" };
                [
                    catalog.name.clone(),
                    catalog.priority.to_string(),
                    state.to_owned(),
                    catalog.error.clone(),
                ]
            });
            text = text
                + "\n"
                + &layout.whole().table(["CATALOG", "PRIORITY", "STATE", "ERROR"], rows);
        }
        text
    }
}
