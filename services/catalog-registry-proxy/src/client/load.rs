//! Reads a catalog server into a snapshot, with the two calls that OLM makes.

mod builder;
mod descriptions;
mod error;
mod listing;

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;
use tonic::{Code, Status};
use towline_budget::Meter;
use towline_catalog::Snapshot;

pub(crate) use self::descriptions::describe;
use self::error::{LoadError, SILENCE_LIMIT, TOTAL_LIMIT};
use self::listing::Listing;
use super::connection::Connection;
use super::load_permit;
use crate::snapshots::Snapshots;

/// A catalog whose listing is smaller than this needs no load permit.
const SMALL_BYTES: usize = 512 << 10;
const PACKAGES_AT_ONCE: usize = 32;

pub(crate) async fn load(
    connection: &Connection,
    snapshots: &Arc<Snapshots>,
    load_lock: &Arc<tokio::sync::Mutex<()>>,
    meter: &Meter,
) -> Result<Arc<Snapshot>, LoadError> {
    let loading = async {
        let (mut listing, mut permit) = (Listing::new(snapshots, meter.clone()), None);
        let mut bundles = call("ListBundles", connection.list_bundles()).await?;
        while let Some(reply) = call("ListBundles", bundles.message()).await? {
            listing.add_bundle(reply).await?;
            if permit.is_none() && listing.bytes() > SMALL_BYTES {
                permit = Some(load_permit::take(load_lock).await);
            }
        }
        let mut packages = stream::iter(listing.take_names())
            .map(|name| get_package(connection, name))
            .buffered(PACKAGES_AT_ONCE);
        while let Some((name, reply)) = packages.try_next().await? {
            listing.add_package(name, reply).await?;
        }
        listing.finish().await
    };
    timeout(TOTAL_LIMIT, loading).await.unwrap_or(Err(LoadError::Slow))
}

async fn call<T>(
    name: &'static str,
    reply: impl Future<Output = Result<T, Status>>,
) -> Result<T, LoadError> {
    timeout(SILENCE_LIMIT, reply)
        .await
        .map_err(|_| LoadError::Silent)?
        .map_err(|status| LoadError::Call(name, status))
}

/// Whether the server itself says that it lacks what was asked for.
fn is_miss(status: &Status) -> bool {
    matches!(status.code(), Code::Unknown | Code::NotFound) && status.source().is_none()
}

async fn get_package(
    connection: &Connection,
    name: String,
) -> Result<(String, Option<Bytes>), LoadError> {
    let reply = call("GetPackage", connection.get_package(&name)).await;
    match reply {
        Ok(reply) => Ok((name, Some(reply))),
        // The server says that it has no such package. OLM carries on without the package too.
        Err(LoadError::Call(_, status)) if is_miss(&status) => Ok((name, None)),
        Err(error) => Err(error),
    }
}
