//! `towline gate explain`.

use std::process::ExitCode;

use serde::Serialize;
use towline_proto::v1::GateExplainRequest;
use towline_proto::v1::gate_client::GateClient;
use towline_server::ServiceName;

use super::{GuestSelector, Scope, guest_cell};
use crate::output::{Layout, OutputFlags, Report};
use crate::services::rpc_error;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say which objects run or wait, why, and until when
    Explain(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this object, even if it is settled: NAMESPACE/NAME, or a namespace for its Subscriptions
    object: Option<String>,
    /// Only this controller, such as subscriptions
    #[arg(long, short)]
    controller: Option<String>,
    #[command(flatten)]
    selector: GuestSelector,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Serialize)]
struct Explanation {
    states: Vec<State>,
    omitted: u64,
}

#[derive(Serialize)]
struct State {
    guest: String,
    controller: String,
    object: String,
    reason: String,
    until: String,
    failures: u32,
    message: String,
}

pub(super) async fn run(Command::Explain(args): Command) -> anyhow::Result<ExitCode> {
    args.output.show("Asking the gate", async || ask(&args).await).await
}

async fn ask(args: &Args) -> anyhow::Result<Explanation> {
    let (services, guest) = args.scope.open().await?;
    let selected = match args.selector.selector {
        Some(_) => args.selector.guests(&services, guest.as_deref()).await?,
        None => Vec::new(),
    };
    let object = match (&args.object, args.scope.namespace()) {
        (Some(name), Some(namespace)) if !name.contains('/') && name != namespace => {
            format!("{namespace}/{name}")
        }
        (object, _) => object.clone().unwrap_or_default(),
    };
    let request = GateExplainRequest {
        guest: guest.unwrap_or_default(),
        controller: args.controller.clone().unwrap_or_default(),
        object,
    };
    let mut gate = GateClient::new(services.channel(ServiceName::Gate, None).await?);
    let answer = gate.explain(request).await.map_err(rpc_error)?.into_inner();
    let states = answer.states.into_iter().map(|state| {
        let key = state.key.unwrap_or_default();
        State {
            guest: key.guest,
            controller: key.controller,
            object: key.object,
            reason: state.reason,
            until: state.until,
            failures: state.failures,
            message: state.message,
        }
    });
    let states = states
        .filter(|state| args.selector.covers(&selected, &state.guest))
        .filter(|state| args.scope.covers(state.object.split('/').next().unwrap_or_default()));
    Ok(Explanation { states: states.collect(), omitted: answer.omitted })
}

impl Report for Explanation {
    fn text(&self, layout: Layout) -> String {
        let rows = self.states.iter().map(|state| {
            let State { guest, controller, object, reason, until, failures, message } = state;
            [guest_cell(guest), controller, object, reason, until, &failures.to_string(), message]
                .map(String::from)
        });
        let text = if self.states.is_empty() {
            "Nothing that matches runs or waits.\n".to_owned()
        } else {
            layout.table(
                ["GUEST", "CONTROLLER", "OBJECT", "STATE", "UNTIL", "FAILURES", "MESSAGE"],
                rows,
            )
        };
        match self.omitted {
            0 => text,
            more => format!(
                "{text}\n{more} more are left out; narrow the list with --guest or --controller.\n"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_fit_the_terminal() {
        let state = State {
            guest: "clusters-acme/acme".into(),
            controller: "installplans".into(),
            object: "operators/install-7xk2p".into(),
            reason: "Backoff".into(),
            until: "2030-01-01T10:00:00Z".into(),
            failures: 3,
            message: "the cluster does not serve monitoring.coreos.com/v1 ServiceMonitor".into(),
        };
        crate::output::assert_snapshot("gate", &Explanation { states: vec![state], omitted: 2 });
    }
}
