//! `towline guest list`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::ensure;
use kube::ResourceExt;
use serde::Serialize;
use towline_kube_types::v1alpha1::{GuestMode, HealthCounts, WAVE_LABEL};

use super::GuestSelector;
use super::operators::State;
use super::status::{Item, guest_item};
use crate::output::{Layout, OutputFlags, Report};
use crate::services::{ServiceFlags, Services};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Only the Guests in this namespace [default: all]")))]
pub(crate) struct Args {
    #[command(flatten)]
    selector: GuestSelector,
    #[command(flatten)]
    services: ServiceFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
struct Guests {
    guests: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    guest: String,
    labels: BTreeMap<String, String>,
    mode: Option<GuestMode>,
    subscriptions: Option<HealthCounts>,
    state: State,
    reason: String,
    message: String,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.output.show("Listing the Guests", async || ask(&args).await).await
}

async fn ask(args: &Args) -> anyhow::Result<Guests> {
    let services = Services::find(&args.services).await?;
    ensure!(services.installation.fleet, "Towline manages one cluster here, which has no Guests");
    let mut guests = args.selector.guests(&services, None).await?;
    guests.retain(|(_, guest)| {
        args.services
            .cluster
            .namespace()
            .is_none_or(|only| guest.metadata.namespace.as_deref() == Some(only))
    });
    let rows = guests.into_iter().map(|(id, guest)| {
        let (Item { state, reason, message, .. }, labels) =
            (guest_item(&id, &guest), guest.labels().clone());
        let status = guest.status.unwrap_or_default();
        Row {
            guest: id,
            labels,
            mode: status.mode,
            subscriptions: status.subscriptions,
            state,
            reason,
            message,
        }
    });
    Ok(Guests { guests: rows.collect() })
}

impl Report for Guests {
    fn text(&self, layout: Layout) -> String {
        if self.guests.is_empty() {
            return if layout.has_headers { "There is no Guest.\n" } else { "" }.to_owned();
        }
        let rows = self.guests.iter().map(|row| {
            let healthy = |HealthCounts { healthy, pending, failing }: &HealthCounts| {
                format!("{healthy}/{}", healthy + pending + failing)
            };
            let unknown = || "-".to_owned();
            [
                row.guest.clone(),
                row.labels.get(WAVE_LABEL).cloned().unwrap_or_else(unknown),
                row.mode.map_or_else(unknown, |mode| format!("{mode:?}")),
                row.subscriptions.as_ref().map_or_else(unknown, healthy),
                row.state.to_string(),
                if row.state == State::OK { String::new() } else { row.message.clone() },
            ]
        });
        layout.table(["GUEST", "WAVE", "MODE", "HEALTHY", "STATE", "MESSAGE"], rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_fits_its_terminal() {
        let row = |guest: &str, state, message: &str| Row {
            guest: guest.into(),
            labels: [(WAVE_LABEL.into(), "1".into())].into(),
            mode: Some(GuestMode::Manage),
            subscriptions: Some(HealthCounts { healthy: 4, pending: 1, failing: 0 }),
            state,
            reason: String::new(),
            message: message.into(),
        };
        let cause = "the proxy tunnel.clusters-zeta.svc:8090 does not answer, because it has no konnectivity agent";
        let guests = vec![
            row("clusters-acme/acme", State::OK, ""),
            row("clusters-zeta/zeta", State::Failed, cause),
        ];
        crate::output::assert_snapshot("guests", &Guests { guests });
    }
}
