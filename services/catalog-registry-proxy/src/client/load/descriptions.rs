//! Asks a catalog server for the head of each channel, as packageserver does. Its listing leaves their CSVs out.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use tonic::{Code, Status};
use towline_budget::{Budget, Work};
use towline_catalog::{Scratch, Snapshot, Text};
use towline_packages::{Head, Index, IndexWriter};
use towline_proto::codec;

use super::call;
use super::error::{LoadError, TOTAL_LIMIT};
use crate::client::{Connection, load_permit};

/// Each reply may hold a whole bundle.
const CHANNELS_AT_ONCE: usize = 4;
/// A catalog with no more channels than this needs no load permit.
const FEW_CHANNELS: usize = 16;

/// The one field of an `api.Bundle` that is needed.
#[derive(Message)]
struct WithCsv {
    #[prost(bytes = "vec", tag = "4")]
    csv_json: Vec<u8>,
}

/// The head of one channel, or why the server has not given it.
struct Reply {
    package: Text,
    channel: Text,
    bundle: Result<Bytes, Status>,
}

pub(crate) async fn describe(
    connection: &Connection,
    snapshot: Arc<Snapshot>,
    scratch: Scratch,
    load_lock: &Arc<tokio::sync::Mutex<()>>,
) -> Result<Index, LoadError> {
    let describing = async {
        let names = IndexWriter::order(snapshot.graph());
        let names: Vec<_> = names
            .map(|(package, channel)| [&package.name, &channel.name].map(Text::clone))
            .collect();
        // It is taken before the first request, whose time would run out while it waits.
        let _permit = if names.len() > FEW_CHANNELS {
            Some(load_permit::take(load_lock).await)
        } else {
            None
        };
        let mut replies =
            stream::iter(names).map(|names| get_head(connection, names)).buffered(CHANNELS_AT_ONCE);
        let mut writer = IndexWriter::new(scratch);
        while let Some(Reply { package, channel, bundle }) = replies.try_next().await? {
            let snapshot = Arc::clone(&snapshot);
            let add = move || {
                let csv = bundle
                    .and_then(codec::decode::<WithCsv>)
                    .map_err(|status| status.message().to_owned());
                let head = csv.and_then(|csv| Head::parse(&csv.csv_json));
                let package = snapshot.graph().package(&package);
                package
                    .map_or(Ok(()), |package| writer.add(package, &channel, head))
                    .map(|()| writer)
            };
            writer = Budget::current().turn(Work::Catalog).await.run(add).await??;
        }
        Ok(writer.finish())
    };
    timeout(TOTAL_LIMIT, describing).await.unwrap_or(Err(LoadError::Slow))
}

/// It fails only if the server or the connection does. Any other error concerns one channel.
async fn get_head(
    connection: &Connection,
    [package, channel]: [Text; 2],
) -> Result<Reply, LoadError> {
    let is_about_channel = |status: &Status| {
        let passes = [Code::Unavailable, Code::Cancelled, Code::DeadlineExceeded];
        status.source().is_none() && !passes.contains(&status.code())
    };
    let bundle = match call("GetBundleForChannel", connection.get_head(&package, &channel)).await {
        Ok(bundle) => Ok(bundle),
        Err(LoadError::Call(_, status)) if is_about_channel(&status) => Err(status),
        Err(error) => return Err(error),
    };
    Ok(Reply { package, channel, bundle })
}
