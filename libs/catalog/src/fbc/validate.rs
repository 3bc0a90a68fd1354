//! Joins blobs into a graph, and reports every rule that they break together.
//!
//! The graph holds only the valid packages.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;

use super::blob::{self, Blob, BundleBlob, Deprecation, Located, PackageBlob};
use super::names::is_package_name;
use crate::problem::Problems;
use crate::snapshot::Stored;
use crate::{Channel, Entry, Graph, Package, Range, Text};

/// Takes a problem's file and message.
trait Reporter: FnMut(&str, &dyn Display) {}

impl<F: FnMut(&str, &dyn Display)> Reporter for F {}

/// The blobs that name one package, each with its file.
#[derive(Default)]
struct Parts {
    declarations: Vec<(Text, PackageBlob)>,
    channels: Vec<(Text, Channel)>,
    bundles: Vec<(Text, Box<BundleBlob>)>,
    deprecations: Vec<(Text, Vec<Deprecation>)>,
}

pub(super) fn assemble(
    blobs: impl Iterator<Item = Located<Blob>>,
    problems: &mut Problems,
) -> (Graph, Stored) {
    let mut stored = Stored::default();
    let mut by_package: BTreeMap<Text, Parts> = BTreeMap::new();
    for Located { file, package, item } in blobs {
        if let Blob::Custom(schema, record) = item {
            stored.custom.entry((schema, package)).or_default().push(record);
            continue;
        }
        let parts = by_package.entry(package).or_default();
        match item {
            Blob::Package(declaration) => parts.declarations.push((file, declaration)),
            Blob::Channel(channel) => parts.channels.push((file, channel)),
            Blob::Bundle(bundle) => parts.bundles.push((file, bundle)),
            Blob::Deprecations(entries) => parts.deprecations.push((file, entries)),
            Blob::Custom(..) => {}
        }
    }

    let mut packages = Vec::new();
    for (name, mut parts) in by_package {
        let mut report = |file: &str, message: &dyn Display| problems.add(file, &name, message);
        parts.check_declaration(&name, &mut report);
        parts.check_bundles(&mut report);
        parts.check_channels(&mut report);
        let mut package = Package { name: name.clone(), ..Package::default() };
        package.deprecation = parts.deprecate(&mut report);
        parts.check_skip_ranges(&mut |file, message| problems.add_tolerable(file, &name, message));
        if problems.is_invalid(&name) {
            continue;
        }
        if let Some((_, declaration)) = parts.declarations.pop() {
            package.default_channel = declaration.default_channel;
            stored.packages.extend(declaration.about.map(|record| (name.clone(), record)));
        }
        package.channels = parts.channels.into_iter().map(|(_, channel)| channel).collect();
        for (_, blob) in parts.bundles {
            stored.bundles.insert((name.clone(), blob.bundle.name.clone()), blob.stored);
            package.bundles.push(blob.bundle);
        }
        packages.push(package);
    }
    (Graph::new(packages), stored)
}

impl Parts {
    fn check_declaration(&self, name: &str, report: &mut impl Reporter) {
        let [(file, declaration), others @ ..] = &self.declarations[..] else {
            let files = self.channels.iter().map(|(file, _)| file);
            let mut files = files
                .chain(self.bundles.iter().map(|(file, _)| file))
                .chain(self.deprecations.iter().map(|(file, _)| file));
            let message =
                "unknown package: add an olm.package blob of that name, with a defaultChannel";
            return report(files.next().map_or("", |file| file), &message);
        };
        for (other, _) in others {
            let message = format!("duplicate package: it is also declared in {file:?}; remove one");
            report(other, &message);
        }
        if !is_package_name(name) {
            let rule = "at most 63 lower-case letters, digits and inner dashes";
            report(file, &format_args!("the name is not a DNS label: use {rule}"));
        }
        let default = &declaration.default_channel;
        if default.is_empty() {
            report(file, &"it has no default channel: set \"defaultChannel\"");
        } else if !self.channels.iter().any(|(_, channel)| channel.name == *default) {
            let remedy = match names(self.channels.iter().map(|(_, channel)| &channel.name)) {
                known if known.is_empty() => {
                    "add an olm.channel blob of that name with at least one bundle".to_owned()
                }
                known => format!("add it, or choose one of {known}"),
            };
            report(file, &format_args!("its default channel {default:?} does not exist: {remedy}"));
        }
    }

    fn check_bundles(&self, report: &mut impl Reporter) {
        let entries = self.channels.iter().flat_map(|(_, channel)| &channel.entries);
        let listed: HashSet<&Text> = entries.map(|entry| &entry.name).collect();
        let (mut files, mut versions) = (HashMap::new(), HashMap::new());
        for (file, blob) in &self.bundles {
            let name = &blob.bundle.name;
            let mut report =
                |message: &str| report(file, &format_args!("bundle {name:?}: {message}"));
            blob.faults.iter().for_each(|fault| report(fault));
            if let Some(other) = files.insert(name, file) {
                report(&format!("duplicate bundle: it is also in {other:?}; remove one"));
            } else if let Some(version) = &blob.bundle.version
                && let Some(other) = versions.insert((version.to_string(), &blob.release), name)
            {
                report(&format!(
                    "version {version} is also that of {other:?}: give each its own version or release"
                ));
            }
            if !listed.contains(name) {
                report("it is in no channel: add it to a channel's entries, or remove it");
            }
        }
    }

    fn check_channels(&self, report: &mut impl Reporter) {
        let bundles: HashSet<&Text> =
            self.bundles.iter().map(|(_, blob)| &blob.bundle.name).collect();
        let mut files = HashMap::new();
        for (file, channel) in &self.channels {
            let mut report = |message: &dyn Display| {
                report(file, &format_args!("channel {:?}: {message}", channel.name))
            };
            if let Some(other) = files.insert(&channel.name, file) {
                report(&format_args!("duplicate channel: it is also in {other:?}; merge them"));
            }
            for Entry { name, skips, .. } in &channel.entries {
                if !bundles.contains(name) {
                    report(&format_args!(
                        "entry {name:?} has no bundle: add an olm.bundle blob, or remove the entry"
                    ));
                }
                if skips.iter().any(|skip| skip.is_empty()) {
                    report(&format_args!("entry {name:?} skips an empty name: remove it"));
                }
            }
            for fault in channel_faults(channel) {
                report(&fault);
            }
        }
    }

    fn check_skip_ranges(&self, report: &mut impl Reporter) {
        for (file, Channel { name: channel, entries, .. }) in &self.channels {
            for Entry { name, skip_range, .. } in entries {
                if let Some(Err(error)) = skip_range.as_deref().map(str::parse::<Range>) {
                    let place = format_args!("channel {channel:?}: entry {name:?}");
                    report(file, &format_args!("{place}: skipRange {error}"));
                }
            }
        }
    }

    /// Sets the deprecation messages of channels and bundles, and returns that of the package.
    fn deprecate(&mut self, report: &mut impl Reporter) -> Option<Text> {
        let mut package = None;
        let mut targets: HashMap<(&str, &str), &mut Option<Text>> =
            HashMap::from([((blob::PACKAGE, ""), &mut package)]);
        for (_, channel) in &mut self.channels {
            targets.insert((blob::CHANNEL, &channel.name), &mut channel.deprecation);
        }
        for (_, stored) in &mut self.bundles {
            targets.insert((blob::BUNDLE, &stored.bundle.name), &mut stored.bundle.deprecation);
        }
        for (n, (file, entries)) in self.deprecations.iter().enumerate() {
            if n > 0 {
                report(file, &"it has a second olm.deprecations blob: merge them");
            }
            for Deprecation { schema, name, message } in entries {
                let fault = match (targets.get_mut(&(&**schema, &**name)), &**schema) {
                    (Some(target), _) => {
                        target.replace(message.clone()).map(|_| "it is there twice: remove one")
                    }
                    (None, blob::PACKAGE) => {
                        Some("a reference to the package has no name: remove it")
                    }
                    (None, blob::CHANNEL | blob::BUNDLE) => {
                        Some("it does not exist: correct the name, or remove the entry")
                    }
                    (None, _) => Some("the schema must be olm.package, olm.channel or olm.bundle"),
                };
                if let Some(fault) = fault {
                    report(file, &format_args!("deprecation of {schema:?} {name:?}: {fault}"));
                }
            }
        }
        package
    }
}

/// The reasons why a channel's entries do not all lead to a single head.
pub(crate) fn channel_faults(channel: &Channel) -> Vec<String> {
    let mut entries = HashMap::new();
    let repeated =
        channel.entries.iter().filter(|&entry| entries.insert(&entry.name, entry).is_some());
    let faults: Vec<_> = repeated
        .take(10)
        .map(|entry| format!("entry {:?} is there twice: remove one", entry.name))
        .collect();
    if !faults.is_empty() {
        return faults;
    }
    let head = match channel.heads()[..] {
        [head] => head,
        [] if entries.is_empty() => return vec!["it has no entries: add a bundle, or remove the channel".to_owned()],
        [] => return vec!["it has no head, as its edges form a cycle: let nothing replace or skip the newest entry".to_owned()],
        ref heads => {
            let heads = names(heads.iter().map(|head| &head.name));
            return vec![format!("it has several heads ({heads}): let the newest replace or skip the others")];
        }
    };
    let skipped: HashSet<&Text> = channel.entries.iter().flat_map(|entry| &entry.skips).collect();
    let mut reached = HashSet::from([&head.name]);
    let mut current = Some(head);
    while let Some(Entry { name, replaces: Some(older), .. }) = current {
        if skipped.contains(older) {
            break;
        }
        if !reached.insert(older) {
            return vec![format!(
                "{name:?} replaces {older:?}, which closes a cycle: remove that edge"
            )];
        }
        current = entries.get(older).copied();
    }
    let all = channel.entries.iter().map(|entry| &entry.name);
    match names(all.filter(|name| !reached.contains(name) && !skipped.contains(name))) {
        stranded if stranded.is_empty() => Vec::new(),
        stranded => vec![format!(
            "{stranded} cannot upgrade to the head {:?}: let an entry that is not skipped replace or skip each",
            head.name
        )],
    }
}

/// The first few names, quoted.
fn names<'a>(mut names: impl Iterator<Item = &'a Text>) -> String {
    let shown =
        names.by_ref().take(10).map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
