//! Puts one package's description together from its graph and the heads of its channels.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use towline_catalog::{Channel, Package, Text, property};
use towline_kube_types::package_manifest::{
    ChannelEntry, Deprecation, PackageChannel, PackageStatus,
};

use crate::head::{Head, Icon};

pub(crate) struct Described {
    /// The labels that come from the catalog's content.
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) status: PackageStatus,
    /// That of the default channel's head, with its entity tag.
    pub(crate) icon: Option<(Icon, String)>,
}

/// Describes a package with those channels that have a head. If the default one has none, the first takes its place.
pub(crate) fn describe(package: &Package, mut heads: Vec<(&Channel, Head)>) -> Option<Described> {
    let default = heads.iter().position(|(channel, _)| channel.name == package.default_channel);
    let (channel, head) = heads.get_mut(default.unwrap_or_default())?;
    let (provider, default_channel) = (head.description.provider.clone(), channel.name.to_string());
    let mut labels = BTreeMap::from([
        ("provider".to_owned(), provider.name.clone()),
        ("provider-url".to_owned(), provider.url.clone()),
    ]);
    labels.append(&mut head.labels);
    let tag = format!("\"{}.{default_channel}.{}\"", package.name, head.name);
    let icon = head.icon.take().map(|icon| (icon, tag));
    let channels = heads.into_iter().map(|(channel, head)| PackageChannel {
        current_csv: head.name,
        description: head.description,
        ..undescribed(package, channel)
    });
    let status = PackageStatus {
        provider,
        package_name: package.name.to_string(),
        deprecation: deprecation(package.deprecation.as_ref()),
        channels: channels.collect(),
        default_channel,
    };
    Some(Described { labels, status, icon })
}

/// Adds what the graph says of the channels that were left out, and restores the default channel.
pub(crate) fn with_all_channels(package: &Package, status: PackageStatus) -> PackageStatus {
    let mut described: BTreeMap<_, _> =
        status.channels.into_iter().map(|channel| (channel.name.clone(), channel)).collect();
    let channels = package.channels.iter().map(|channel| {
        described.remove(&*channel.name).unwrap_or_else(|| undescribed(package, channel))
    });
    PackageStatus {
        provider: status.provider,
        package_name: package.name.to_string(),
        deprecation: deprecation(package.deprecation.as_ref()),
        channels: channels.collect(),
        default_channel: package.default_channel.to_string(),
    }
}

/// What the graph alone says of a channel.
fn undescribed(package: &Package, channel: &Channel) -> PackageChannel {
    PackageChannel {
        name: channel.name.to_string(),
        current_csv: channel.heads().first().map(|head| head.name.to_string()).unwrap_or_default(),
        deprecation: deprecation(channel.deprecation.as_ref()),
        entries: entries(package, channel),
        ..PackageChannel::default()
    }
}

/// The versions that can be installed, from the highest down.
fn entries(package: &Package, channel: &Channel) -> Vec<ChannelEntry> {
    let bundles = channel.entries.iter().filter_map(|entry| package.bundle(&entry.name));
    let mut bundles: Vec<_> = bundles
        .filter(|bundle| bundle.properties_of(property::DEPRECATED).next().is_none())
        .collect();
    bundles.sort_by_key(|bundle| Reverse(&bundle.version));
    let entries = bundles.into_iter().map(|bundle| ChannelEntry {
        name: bundle.name.to_string(),
        version: bundle.version.as_ref().map(ToString::to_string).unwrap_or_default(),
        deprecation: deprecation(bundle.deprecation.as_ref()),
    });
    entries.collect()
}

fn deprecation(message: Option<&Text>) -> Option<Deprecation> {
    message.map(|message| Deprecation { message: message.to_string() })
}
