//! `towline finish-deletions`: does the work of the finalizer of CSVs, in a cluster where nothing runs them any more.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use towline_controller::{Pager, Watch};
use towline_kube_types::olm::COPIED_FROM_LABEL;
use towline_operators::{Chain, Csv};

use crate::cluster::{ClusterFlags, block_on};
use crate::output::{eprint_line, print_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only say which CSVs wait for their clean-up
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(crate) fn run(Args { dry_run, cluster }: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let (client, mut originals) =
            (cluster.client().await?, Watch::<Csv>::all().labels(format!("!{COPIED_FROM_LABEL}")));
        if let Some(namespace) = cluster.namespace() {
            originals = originals.namespace(namespace);
        }
        let all: Vec<Arc<Csv>> = Pager::new(&client, &originals)
            .collect()
            .await
            .context("cannot list ClusterServiceVersions")?;
        let (mut code, mut found) = (ExitCode::SUCCESS, false);
        for csv in all.iter().filter(|csv| csv.awaits_clean_up()) {
            found = true;
            let name = format!("ClusterServiceVersion {}/{}", csv.home(), csv.name());
            let beside: Vec<_> =
                all.iter().filter(|other| other.home() == csv.home()).cloned().collect();
            if *dry_run {
                print_line(&format!("would finish deleting {name}"))?;
            } else if let Err(error) =
                install_plan_executor::finish_deletion(&client, &Chain::among(csv, &beside)).await
            {
                eprint_line!("error: {name}: {error}");
                code = ExitCode::FAILURE;
            } else {
                print_line(&format!("finished deleting {name}"))?;
            }
        }
        if !found {
            print_line("No ClusterServiceVersion waits for its clean-up.")?;
        }
        Ok(code)
    })
}
