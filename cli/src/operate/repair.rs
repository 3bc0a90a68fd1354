//! `towline repair`.

use std::process::ExitCode;

use serde_json::json;
use towline_proto::v1::RepairRequest;

use super::{Target, lifecycle};
use crate::output::{FormatFlag, with_progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: FormatFlag,
}

pub(super) async fn run(Args { dry_run, target, format }: Args) -> anyhow::Result<ExitCode> {
    let (services, guest, namespace) = target.open().await?;
    let mut client = lifecycle(&services, &guest).await?;
    let request = RepairRequest { guest, namespace, name: target.subscription.clone(), dry_run };
    let restored =
        target.answer(with_progress("Repairing", client.repair(request)).await).await?.restored;
    for object in &restored {
        format.say_done(&format!("restored {object}"), dry_run)?;
    }
    if restored.is_empty() {
        format.say("No object of its bundle is missing.")?;
    }
    format.conclude(&json!({"restored": restored, "dryRun": dry_run}))?;
    Ok(ExitCode::SUCCESS)
}
