//! Makes sure that no Towline still manages the cluster that is handed back.

use anyhow::{Context, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use towline_fleet::ManagerRecord;

use super::{list, name};
use crate::progress;

const STILL_RUNNING: &str = "Towline is still running, and would make its plans again";

/// Fails if an installation runs. Otherwise it releases the manager record, so that the next one need not wait.
pub(super) async fn ensure(client: &Client) -> anyhow::Result<()> {
    for lease in list::<Lease>(client, "towline.dev/replica-of=cluster").await? {
        let spec = lease.spec.clone().unwrap_or_default();
        let age = spec
            .renew_time
            .map(|renewed| jiff::Timestamp::now().duration_since(renewed.0).as_secs());
        ensure!(
            age.is_none_or(|age| age > spec.lease_duration_seconds.unwrap_or_default().into()),
            "{STILL_RUNNING}: it holds the Lease {}. Stop it first.",
            name(&lease)
        );
    }
    let record = match read(client).await? {
        Some(record) if record.is_of_fleet() => ask_fleet(client).await?,
        record => record,
    };
    if let Some(record) = record {
        record.release(client).await.context("cannot release the manager record")?;
    }
    Ok(())
}

/// Asks a fleet whether it runs, as its Leases are elsewhere. Returns the record if no answer comes.
async fn ask_fleet(client: &Client) -> anyhow::Result<Option<ManagerRecord>> {
    let asked = ManagerRecord::ask(client).await.context("cannot ask the fleet whether it runs")?;
    let Some(asked) = asked else { return Ok(None) };
    let doing = format!("► waiting up to {:?} for an answer", asked.silence_limit);
    let released = progress::wait(&doing, asked.silence_limit, async || {
        let Some(now) = read(client).await? else { return Ok(Ok(())) };
        ensure!(
            now.version == asked.version,
            "{STILL_RUNNING}: the cluster is managed by {now}. Delete that Guest, or set its mode to Observe."
        );
        Ok(Err(format!("{asked} is silent")))
    });
    Ok(released.await?.is_err().then_some(asked))
}

async fn read(client: &Client) -> anyhow::Result<Option<ManagerRecord>> {
    ManagerRecord::get(client).await.context("cannot read the manager record")
}
