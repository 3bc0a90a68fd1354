//! `towline renew-certificates`, which the chart's Job and CronJob run.

use std::process::ExitCode;

use towline_access::Renewal;
use towline_server::ServiceName;

use crate::cluster::{ClusterFlags, block_on};
use crate::output::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The Helm release, cut to 40 characters as in the names of its objects
    release: String,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(crate) fn run(Args { release, cluster }: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let renewal = Renewal::open(cluster.client().await?, release).await?;
        for service in ServiceName::ALL {
            let outcome = if renewal.renew(service).await? { "has a new" } else { "keeps its" };
            print(&format!("{service} {outcome} certificate\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    })
}
