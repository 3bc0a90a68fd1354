//! Reads a catalog server into a snapshot, with the two calls that OLM makes.

mod draft;
mod error;
mod transcript;

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;
use tonic::{Code, Status};
use towline_catalog::Snapshot;

use self::error::{LoadError, SILENCE_LIMIT, TOTAL_LIMIT};
use self::transcript::Transcript;
use super::connection::Connection;
use super::turn;
use crate::snapshots::Snapshots;

/// A catalog that lists in fewer bytes never waits for a turn.
const SMALL_BYTES: usize = 512 << 10;
const PACKAGES_AT_ONCE: usize = 32;

pub(crate) async fn load(
    connection: &Connection,
    snapshots: &Arc<Snapshots>,
    in_line: &Arc<tokio::sync::Mutex<()>>,
) -> Result<Arc<Snapshot>, LoadError> {
    let loading = async {
        let (mut transcript, mut turn) = (Transcript::new(snapshots), None);
        let mut bundles = call("ListBundles", connection.list_bundles()).await?;
        while let Some(reply) = call("ListBundles", bundles.message()).await? {
            transcript.add_bundle(reply).await?;
            if turn.is_none() && transcript.bytes() > SMALL_BYTES {
                turn = Some(turn::take(in_line).await);
            }
        }
        let mut packages = stream::iter(transcript.take_names())
            .map(|name| get_package(connection, name))
            .buffered(PACKAGES_AT_ONCE);
        while let Some((name, reply)) = packages.try_next().await? {
            transcript.add_package(name, reply).await?;
        }
        transcript.finish().await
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

async fn get_package(
    connection: &Connection,
    name: String,
) -> Result<(String, Option<Bytes>), LoadError> {
    let reply = call("GetPackage", connection.get_package(&name)).await;
    match reply {
        Ok(reply) => Ok((name, Some(reply))),
        // The server's own "no such package", not a broken stream. OLM goes on without the package too.
        Err(LoadError::Call(_, status))
            if matches!(status.code(), Code::Unknown | Code::NotFound)
                && status.source().is_none() =>
        {
            Ok((name, None))
        }
        Err(error) => Err(error),
    }
}
