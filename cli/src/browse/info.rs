//! `towline info`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Map, Value};
use towline_catalog::property::{self, Gvk, Label, PackageRequired};
use towline_catalog::{Bundle, Graph, Property};
use towline_documents::json::text;
use towline_kube_types::package_manifest::{ChannelEntry, Deprecation, PackageChannel};

use super::{Found, Source, summary};
use crate::catalog::{self, Drawing, split_channel};
use crate::output::{FormatFlag, Layout, Report, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The package, or one channel of it
    #[arg(value_name = "PACKAGE[/CHANNEL]")]
    package: String,
    /// Draw the upgrade graph instead, as `catalog graph` does
    #[arg(long, value_name = "LANGUAGE", num_args = 0..=1, require_equals = true, default_missing_value = "mermaid")]
    #[arg(conflicts_with = "output")]
    graph: Option<Drawing>,
    /// In a cluster, only the CatalogSource of this NAME or NAMESPACE/NAME
    #[arg(long = "source", value_name = "NAME", conflicts_with_all = ["catalog", "image"])]
    catalog_source: Option<String>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    output: FormatFlag,
}

/// The package as each catalog has it.
#[derive(Serialize)]
struct Info {
    packages: Vec<Package>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Package {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    catalog: String,
    provider: String,
    description: String,
    default_channel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deprecation: Option<Deprecation>,
    channels: Vec<Channel>,
}

/// All but its name, its entries and its deprecation are those of its head.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Channel {
    name: String,
    #[serde(rename = "currentCSV")]
    current_csv: String,
    install_modes: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    min_kube_version: String,
    /// These two are sorted, because a catalog server may reorder the properties.
    provides: BTreeSet<String>,
    requires: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deprecation: Option<Deprecation>,
    entries: Vec<ChannelEntry>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (name, channel) = split_channel(&args.package);
    ensure!(!name.is_empty(), "name a package; `towline search` lists them");
    let mut found = args.source.read(Some(name))?;
    if let Some(wanted) = &args.catalog_source {
        Found::retain_source(&mut found, wanted, name)?;
    }
    if let Some(drawing) = args.graph {
        let overview = &Found::only(&found, name)?.overview;
        let graph = Graph::new(Vec::from_iter(overview.graph.clone()));
        return catalog::graph(&graph, std::slice::from_ref(&args.package), drawing);
    }
    let mut packages: Vec<_> = found.iter().map(Package::of).collect();
    if let Some(wanted) = channel {
        let known: Vec<_> = packages
            .iter()
            .flat_map(|package| &package.channels)
            .map(|channel| channel.name.clone())
            .collect();
        packages.retain_mut(|package| {
            package.channels.retain(|channel| channel.name == wanted);
            !package.channels.is_empty()
        });
        ensure!(
            !packages.is_empty(),
            "package {name:?} has no channel {wanted:?}: choose one of {known:?}"
        );
    }
    args.output.show(&Info { packages })?;
    Ok(ExitCode::SUCCESS)
}

impl Package {
    fn of(Found { catalog, overview }: &Found) -> Self {
        let status = &overview.status;
        let head = |channel: &PackageChannel| {
            let graph = overview.graph.as_ref()?;
            graph.bundle(&graph.channel(&channel.name)?.heads().first()?.name)
        };
        let channel = |channel| Channel::of(channel, head(channel));
        Self {
            name: status.package_name.clone(),
            catalog: catalog.clone(),
            provider: status.provider.name.clone(),
            description: status
                .channel_by_default()
                .map(|channel| summary(&channel.description))
                .unwrap_or_default(),
            default_channel: status.default_channel.clone(),
            deprecation: status.deprecation.clone(),
            channels: status.channels.iter().map(channel).collect(),
        }
    }
}

impl Channel {
    fn of(channel: &PackageChannel, head: Option<&Bundle>) -> Self {
        let properties = || head.iter().flat_map(|head| &head.properties);
        let provided = properties().filter(|stated| &*stated.kind == property::GVK);
        let modes = channel.description.install_modes.iter().filter(|mode| mode.supported);
        Self {
            name: channel.name.clone(),
            current_csv: channel.current_csv.clone(),
            install_modes: modes.map(|mode| mode.type_.clone()).collect(),
            min_kube_version: channel.description.min_kube_version.clone(),
            provides: provided
                .filter_map(|stated| Some(stated.parse::<Gvk>().ok()?.to_string()))
                .collect(),
            requires: properties().filter_map(requirement).collect(),
            deprecation: channel.deprecation.clone(),
            entries: channel.entries.clone(),
        }
    }
}

/// A property in words, if it is a dependency. One that cannot be read is shown as it is.
fn requirement(stated: &Property) -> Option<String> {
    let words = match &*stated.kind {
        property::GVK_REQUIRED => stated.parse().map(|api: Gvk| format!("API {api}")),
        property::PACKAGE_REQUIRED => {
            stated.parse().map(|PackageRequired { package_name, version_range }| {
                format!("package {package_name} {version_range}")
            })
        }
        property::LABEL_REQUIRED => stated.parse().map(|Label { label }| format!("label {label}")),
        property::CONSTRAINT => stated.parse().map(|mut rule: Map<String, Value>| {
            let message = rule.remove("failureMessage").unwrap_or_default();
            format!("constraint {} {}", Value::Object(rule), text(&message))
        }),
        _ => return None,
    };
    Some(words.unwrap_or_else(|_| format!("{} {}", stated.kind, stated.value)))
}

/// Adds a field with one line for each value that is not empty.
fn field<'a>(text: &mut String, mut label: &str, values: impl IntoIterator<Item = &'a String>) {
    for value in values.into_iter().filter(|value| !value.is_empty()) {
        let _ = writeln!(text, "{:<18}{}", std::mem::take(&mut label), plain(value.trim()));
    }
}

fn message(deprecation: Option<&Deprecation>) -> Option<&String> {
    deprecation.map(|deprecation| &deprecation.message)
}

impl Report for Info {
    fn text(&self, _: Layout) -> String {
        let text = &mut String::new();
        for package in &self.packages {
            text.extend((!text.is_empty()).then_some('\n'));
            field(text, "Package:", [&package.name]);
            field(text, "Catalog:", [&package.catalog]);
            field(text, "Provider:", [&package.provider]);
            field(text, "Description:", [&package.description]);
            field(text, "Deprecated:", message(package.deprecation.as_ref()));
            for channel in &package.channels {
                text.push('\n');
                let mark = if channel.name == package.default_channel { " (default)" } else { "" };
                let versions: Vec<_> =
                    channel.entries.iter().map(|entry| entry.version.as_str()).collect();
                let deprecated = channel.entries.iter().filter_map(|entry| {
                    Some(format!("{}: {}", entry.version, message(entry.deprecation.as_ref())?))
                });
                let deprecated: Vec<_> = message(channel.deprecation.as_ref())
                    .cloned()
                    .into_iter()
                    .chain(deprecated)
                    .collect();
                field(text, "Channel:", [&format!("{}{mark}", channel.name)]);
                field(text, "  Head:", [&channel.current_csv]);
                field(text, "  Versions:", [&versions.join(", ")]);
                field(text, "  Install modes:", [&channel.install_modes.join(", ")]);
                field(text, "  Min Kubernetes:", [&channel.min_kube_version]);
                field(text, "  Provides:", &channel.provides);
                field(text, "  Requires:", &channel.requires);
                field(text, "  Deprecated:", &deprecated);
            }
        }
        std::mem::take(text)
    }
}
