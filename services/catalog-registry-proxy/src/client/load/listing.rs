//! Collects the replies of a catalog server without decoding them.
//!
//! Most guests have the same catalogs. If the same bytes have been received before, the snapshot that was built from
//! them is reused, because hashing them costs far less than building it again.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use prost::Message;
use towline_budget::{Budget, Meter, Work};
use towline_catalog::{Snapshot, SnapshotWriter};
use towline_proto::{api, codec};

use super::builder::Builder;
use super::error::LoadError;
use crate::snapshots::Snapshots;

/// Past this size, replies are passed to the builder at once, which checks the limits and moves manifests to disk.
const MAX_PENDING_BYTES: usize = 16 << 20;

pub(super) struct Listing<'a> {
    snapshots: &'a Snapshots,
    meter: Meter,
    hash: Context,
    bytes: usize,
    names: BTreeSet<String>,
    pending: Vec<Reply>,
    /// How many of `bytes` have been passed to the builder.
    flushed: usize,
    builder: Option<Builder>,
}

enum Reply {
    Bundle(Bytes),
    Package(String, Option<Bytes>),
}

/// The one field of an `api.Bundle` that the next call needs.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "2")]
    package_name: String,
}

fn decode<M: Message + Default>(call: &'static str, reply: Bytes) -> Result<M, LoadError> {
    codec::decode(reply).map_err(|status| LoadError::Call(call, status))
}

impl<'a> Listing<'a> {
    pub(super) fn new(snapshots: &'a Snapshots, meter: Meter) -> Self {
        let (names, pending, builder) = Default::default();
        Self {
            snapshots,
            meter,
            hash: Context::new(&SHA256),
            bytes: 0,
            names,
            pending,
            flushed: 0,
            builder,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The packages that the bundles have named.
    pub(super) fn take_names(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.names)
    }

    pub(super) async fn add_bundle(&mut self, reply: Bytes) -> Result<(), LoadError> {
        self.names.insert(decode::<Named>("ListBundles", reply.clone())?.package_name);
        self.add_to_hash(b'b', &reply)?;
        self.keep(Reply::Bundle(reply)).await
    }

    /// `None` if the server denies having the package.
    pub(super) async fn add_package(
        &mut self,
        name: String,
        mut reply: Option<Bytes>,
    ) -> Result<(), LoadError> {
        match &mut reply {
            Some(encoded) => {
                let mut package: api::Package = decode("GetPackage", std::mem::take(encoded))?;
                package.channels.sort_by(|one, other| one.name.cmp(&other.name));
                *encoded = package.encode_to_vec().into();
                self.add_to_hash(b'p', encoded)?;
            }
            None => self.add_to_hash(b'-', &[])?,
        }
        self.keep(Reply::Package(name, reply)).await
    }

    pub(super) async fn finish(mut self) -> Result<Arc<Snapshot>, LoadError> {
        let (snapshots, digest) = (self.snapshots, self.hash.clone().finish());
        let (turn, flush) = (Budget::current().turn(Work::Catalog).await, self.flush());
        let build = async { turn.run(|| flush().map(Builder::finish)).await? };
        snapshots.get_or_build(digest.as_ref(), build).await
    }

    fn add_to_hash(&mut self, kind: u8, encoded: &[u8]) -> Result<(), LoadError> {
        for part in [&[kind][..], &encoded.len().to_be_bytes(), encoded] {
            self.hash.update(part);
        }
        let bytes = size_of::<Reply>() + encoded.len();
        self.bytes += bytes;
        Ok(self.meter.memory(bytes)?)
    }

    async fn keep(&mut self, reply: Reply) -> Result<(), LoadError> {
        self.pending.push(reply);
        if self.bytes - self.flushed > MAX_PENDING_BYTES {
            self.builder =
                Some(Budget::current().turn(Work::Catalog).await.run(self.flush()).await??);
        }
        Ok(())
    }

    /// Gives the work that passes the pending replies to the builder, and returns that.
    fn flush(&mut self) -> impl FnOnce() -> Result<Builder, LoadError> + use<> {
        let meter = self.meter.clone();
        let blank =
            || Builder::new(SnapshotWriter::new(self.snapshots.scratch(&meter)), meter.clone());
        let mut builder = self.builder.take().unwrap_or_else(blank);
        let replies = std::mem::take(&mut self.pending);
        let bytes = self.bytes - std::mem::replace(&mut self.flushed, self.bytes);
        move || {
            for reply in replies {
                match reply {
                    Reply::Bundle(bundle) => builder.add(decode("ListBundles", bundle)?)?,
                    Reply::Package(name, package) => {
                        let package =
                            package.map(|package| decode("GetPackage", package)).transpose()?;
                        builder.describe(&name, package)?;
                    }
                }
            }
            meter.release_memory(bytes);
            Ok(builder)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bundle(name: &str, csv_json: String) -> Bytes {
        let (package_name, channel_name) = ("a".into(), "stable".into());
        api::Bundle {
            csv_name: name.into(),
            package_name,
            channel_name,
            csv_json,
            ..api::Bundle::default()
        }
        .encode_to_vec()
        .into()
    }

    async fn read(
        snapshots: &Snapshots,
        bundles: &[Bytes],
        default: Option<&str>,
    ) -> Arc<Snapshot> {
        let mut listing = Listing::new(snapshots, Meter::default());
        for bundle in bundles {
            listing.add_bundle(bundle.clone()).await.unwrap();
        }
        assert_eq!(listing.take_names(), ["a".to_owned()].into());
        let package = default.map(|name| api::Package {
            default_channel_name: name.into(),
            ..api::Package::default()
        });
        let package = package.map(|package| package.encode_to_vec().into());
        listing.add_package("a".into(), package).await.unwrap();
        listing.finish().await.unwrap()
    }

    #[tokio::test]
    async fn only_the_same_replies_give_the_same_snapshot() {
        let snapshots = Snapshots::new(&std::env::temp_dir());
        let [one, other] = ["{}", r#"{"n":1}"#].map(|json| [bundle("a.v1", json.into())]);
        let first = read(&snapshots, &one, Some("stable")).await;
        assert!(Arc::ptr_eq(&first, &read(&snapshots, &one, Some("stable")).await));
        for (bundles, default) in [(&other, Some("stable")), (&one, Some("")), (&one, None)] {
            assert_ne!(read(&snapshots, bundles, default).await.digest(), first.digest());
        }
    }

    #[tokio::test]
    async fn a_listing_too_long_to_hold_loses_nothing() {
        let padding = " ".repeat(MAX_PENDING_BYTES / 2);
        let bundles = ["a.v1", "a.v2", "a.v3"].map(|name| bundle(name, padding.clone()));
        let snapshot = read(&Snapshots::new(&std::env::temp_dir()), &bundles, Some("stable")).await;
        let package = snapshot.graph().package("a").unwrap();
        assert_eq!((package.bundles.len(), &*package.default_channel), (3, "stable"));
    }

    #[tokio::test]
    async fn a_reply_of_very_many_empty_items_is_refused() {
        let snapshots = Snapshots::new(&std::env::temp_dir());
        let mut listing = Listing::new(&snapshots, Meter::default());
        let [apis, channels] = [b"\x3a\0", b"\x12\0"].map(|item| Bytes::from(item.repeat(100_001)));
        for (call, outcome) in [
            ("ListBundles", listing.add_bundle(apis).await),
            ("GetPackage", listing.add_package("a".into(), Some(channels)).await),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(
                message.starts_with(call) && message.contains("limit of 100000 fields"),
                "{message}"
            );
        }
    }
}
