//! The answers of `api.Registry`. Every miss has the status UNKNOWN, as OLM's clients expect.

use bytes::Bytes;
use prost::Message;
use serde_json::json;
use tonic::Status;
use towline_catalog::property::{self, PackageRequired};
use towline_catalog::{Bundle, Channel, Entry, Graph, Gvk, Package, Snapshot, Text};
use towline_proto::api;

/// A page of ListBundles ends with the bundle that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

type BundleReply = Result<api::Bundle, Status>;

/// How far a listing of bundles has come.
#[derive(Default)]
pub(super) struct Cursor {
    package: usize,
    channel: usize,
    entry: usize,
}

/// A channel entry with its channel and package.
#[derive(Clone, Copy)]
struct LocatedEntry<'a> {
    package: &'a Package,
    channel: &'a Channel,
    entry: &'a Entry,
}

impl Cursor {
    /// The next bundles. It is empty at the end of the catalog.
    pub(super) fn next_page(&mut self, snapshot: &Snapshot) -> Result<Vec<api::Bundle>, Status> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while let Some(package) =
            snapshot.graph().packages().get(self.package).filter(|_| bytes < PAGE_BYTES)
        {
            let Some(channel) = package.channels.get(self.channel) else {
                *self = Self { package: self.package + 1, channel: 0, entry: 0 };
                continue;
            };
            let Some(entry) = channel.entries.get(self.entry) else {
                (self.channel, self.entry) = (self.channel + 1, 0);
                continue;
            };
            self.entry += 1;
            let located = LocatedEntry { package, channel, entry };
            let mut reply = if located.bundle()?.image.is_some() {
                located.outline()?
            } else {
                located.whole(snapshot)?
            };
            reply.replaces = text(entry.replaces.as_ref());
            reply.skips = entry.skips.iter().map(|name| String::from(&**name)).collect();
            bytes += reply.encoded_len();
            page.push(reply);
        }
        Ok(page)
    }
}

pub(super) fn package(graph: &Graph, name: &str) -> Result<api::Package, Status> {
    let package = find_package(graph, name)?;
    let channels = package.channels.iter().map(|channel| api::Channel {
        name: channel.name.to_string(),
        csv_name: text(channel.heads().first().map(|head| &head.name)),
        deprecation: deprecation(channel.deprecation.as_ref()),
    });
    Ok(api::Package {
        name: name.to_owned(),
        channels: channels.collect(),
        default_channel_name: package.default_channel.to_string(),
        deprecation: deprecation(package.deprecation.as_ref()),
    })
}

pub(super) fn named(snapshot: &Snapshot, request: api::GetBundleRequest) -> BundleReply {
    let api::GetBundleRequest { pkg_name, channel_name, csv_name } = request;
    let what = format!("bundle {csv_name:?}");
    pick(snapshot, &pkg_name, &channel_name, &what, |channel| channel.entry(&csv_name))
}

pub(super) fn head(snapshot: &Snapshot, request: api::GetBundleInChannelRequest) -> BundleReply {
    let api::GetBundleInChannelRequest { pkg_name, channel_name } = request;
    pick(snapshot, &pkg_name, &channel_name, "head", |channel| channel.heads().first().copied())
}

pub(super) fn successor(snapshot: &Snapshot, request: api::GetReplacementRequest) -> BundleReply {
    let api::GetReplacementRequest { pkg_name, channel_name, csv_name } = request;
    let what = format!("a bundle that replaces {csv_name:?}");
    pick(snapshot, &pkg_name, &channel_name, &what, |channel| {
        channel.entries.iter().find(|entry| entry.edges().any(|edge| **edge == *csv_name))
    })
}

pub(super) fn successors(graph: &Graph, name: &str) -> Result<Vec<api::ChannelEntry>, Status> {
    let entries = entries_of(graph, |channel| channel.entries.iter().collect());
    let found = entries.filter(|located| located.entry.edges().any(|edge| **edge == *name));
    some(
        found.map(|located| located.edge(located.entry.replaces.as_ref())),
        &format!("replace {name:?}"),
    )
}

pub(super) fn providers(graph: &Graph, api: &Gvk) -> Result<Vec<api::ChannelEntry>, Status> {
    let found = entries_of(graph, |channel| channel.entries.iter().collect())
        .filter(|located| located.provides(api));
    some(found.flat_map(|located| located.edges(|_| true)), &format!("provide {api}"))
}

pub(super) fn latest_providers(graph: &Graph, api: &Gvk) -> Result<Vec<api::ChannelEntry>, Status> {
    let found = entries_of(graph, Channel::heads).filter(|located| located.provides(api));
    some(
        found.flat_map(|located| located.edges(|skip| located.channel.entry(skip).is_some())),
        &format!("provide {api}"),
    )
}

pub(super) fn default_provider(snapshot: &Snapshot, api: &Gvk) -> BundleReply {
    entries_of(snapshot.graph(), Channel::heads)
        .find(|located| {
            located.channel.name == located.package.default_channel && located.provides(api)
        })
        .ok_or_else(|| {
            Status::unknown(format!("no default channel's head found that provides {api}"))
        })?
        .whole(snapshot)
}

fn find_package<'a>(graph: &'a Graph, name: &str) -> Result<&'a Package, Status> {
    graph.package(name).ok_or_else(|| Status::unknown(format!("package {name:?} not found")))
}

fn pick(
    snapshot: &Snapshot,
    package: &str,
    channel: &str,
    what: &str,
    choose: impl FnOnce(&Channel) -> Option<&Entry>,
) -> BundleReply {
    let miss = |what: &str| {
        Status::unknown(format!("package {package:?}, channel {channel:?}{what} not found"))
    };
    let package = find_package(snapshot.graph(), package)?;
    let channel = package.channel(channel).ok_or_else(|| miss(""))?;
    let entry = choose(channel).ok_or_else(|| miss(&format!(", {what}")))?;
    LocatedEntry { package, channel, entry }.whole(snapshot)
}

fn entries_of(
    graph: &Graph,
    choose: fn(&Channel) -> Vec<&Entry>,
) -> impl Iterator<Item = LocatedEntry<'_>> {
    let channels = graph
        .packages()
        .iter()
        .flat_map(|package| package.channels.iter().map(move |channel| (package, channel)));
    channels.flat_map(move |(package, channel)| {
        choose(channel).into_iter().map(move |entry| LocatedEntry { package, channel, entry })
    })
}

fn some(
    entries: impl Iterator<Item = api::ChannelEntry>,
    what: &str,
) -> Result<Vec<api::ChannelEntry>, Status> {
    let entries: Vec<_> = entries.collect();
    if entries.is_empty() {
        Err(Status::unknown(format!("no channel entries found that {what}")))
    } else {
        Ok(entries)
    }
}

impl<'a> LocatedEntry<'a> {
    fn bundle(self) -> Result<&'a Bundle, Status> {
        self.package
            .bundle(&self.entry.name)
            .ok_or_else(|| Status::internal("a channel entry has no bundle"))
    }

    fn provides(self, api: &Gvk) -> bool {
        let mut provided =
            self.bundle().into_iter().flat_map(|bundle| bundle.properties_of(property::GVK));
        provided.any(|property| property.parse::<Gvk>().is_ok_and(|gvk| gvk == *api))
    }

    fn edge(self, older: Option<&Text>) -> api::ChannelEntry {
        api::ChannelEntry {
            package_name: self.package.name.to_string(),
            channel_name: self.channel.name.to_string(),
            bundle_name: self.entry.name.to_string(),
            replaces: text(older),
        }
    }

    /// One channel entry for `replaces`, even if that is empty, and one for each other skip that `keep` accepts.
    fn edges(self, keep: impl Fn(&str) -> bool) -> Vec<api::ChannelEntry> {
        let replaces = self.entry.replaces.as_ref();
        let skips =
            self.entry.skips.iter().filter(|&skip| Some(skip) != replaces && keep(skip)).map(Some);
        [replaces].into_iter().chain(skips).map(|older| self.edge(older)).collect()
    }

    /// The bundle without its edges and manifests.
    fn outline(self) -> BundleReply {
        let bundle = self.bundle()?;
        let mut reply = api::Bundle {
            csv_name: text(Some(&bundle.name)),
            package_name: text(Some(&self.package.name)),
            channel_name: text(Some(&self.channel.name)),
            bundle_path: text(bundle.image.as_ref()),
            version: bundle.version.as_ref().map(ToString::to_string).unwrap_or_default(),
            skip_range: text(self.entry.skip_range.as_ref()),
            deprecation: deprecation(bundle.deprecation.as_ref()),
            properties: Vec::with_capacity(bundle.properties.len()),
            ..api::Bundle::default()
        };
        for stated in &bundle.properties {
            let gvk = || {
                let Gvk { group, kind, version } = stated.parse().ok()?;
                Some(api::GroupVersionKind { group, version, kind, plural: String::new() })
            };
            let dependency = |kind: &str, value| api::Dependency { r#type: kind.to_owned(), value };
            let (kind, value) = (text(Some(&stated.kind)), text(Some(&stated.value)));
            match kind.as_str() {
                property::GVK => reply.provided_apis.extend(gvk()),
                property::GVK_REQUIRED => {
                    reply.required_apis.extend(gvk());
                    reply.dependencies.push(dependency(property::GVK, value.clone()));
                }
                property::PACKAGE_REQUIRED if let Ok(required) = stated.parse() => {
                    let PackageRequired { package_name, version_range } = required;
                    let legacy = json!({"packageName": package_name, "version": version_range});
                    reply.dependencies.push(dependency(property::PACKAGE, legacy.to_string()));
                }
                _ => {}
            }
            reply.properties.push(api::Property { r#type: kind, value });
        }
        Ok(reply)
    }

    /// The bundle with its manifests.
    fn whole(self, snapshot: &Snapshot) -> BundleReply {
        let listing = snapshot
            .listing(self.package, self.bundle()?)
            .map_err(|error| Status::internal(error.to_string()))?;
        let string = |json: &Bytes| String::from_utf8_lossy(json).into_owned();
        Ok(api::Bundle {
            csv_json: listing.csv.as_ref().map(string).unwrap_or_default(),
            object: listing.objects.iter().map(string).collect(),
            ..self.outline()?
        })
    }
}

fn text(text: Option<&Text>) -> String {
    text.map_or("", |text| text).to_owned()
}

fn deprecation(message: Option<&Text>) -> Option<api::Deprecation> {
    message.map(|message| api::Deprecation { message: message.to_string() })
}
