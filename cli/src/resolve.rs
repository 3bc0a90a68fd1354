//! `towline resolve`: the resolver on catalog folders, with no cluster.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use towline_catalog::{Entry, Package, Version};
use towline_resolver::{
    Catalog, CatalogName, Content, DeadEnd, Index, Installed, Request, Resolution, Subscription,
    VersionLimit,
};

use crate::catalog::{load_sound_packages, split_channel};
use crate::output::{Format, eprint_line, plain, print, suggestion};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file-based catalog. If repeated, an earlier one has the higher priority
    #[arg(long, value_name = "DIR", required = true)]
    catalog: Vec<PathBuf>,
    /// What to subscribe to. Without a channel, every channel counts, the default first
    #[arg(value_name = "PACKAGE[/CHANNEL]", required = true, value_parser = package_and_channel)]
    packages: Vec<(String, Option<String>)>,
    /// A CSV that is already installed. Unless its package is subscribed to, it stays as it is
    #[arg(long, value_name = "CSV_NAME")]
    installed: Vec<String>,
    /// Keep a package within a range, as the annotation towline.dev/version does
    #[arg(long, value_name = "PACKAGE=RANGE", value_parser = limit)]
    within: Vec<VersionLimit>,
    /// How to print the answer
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut request = Request { limits: args.within, ..Request::default() };
    for (dir, place) in args.catalog.iter().zip(0..) {
        let name = CatalogName::new("", dir.display().to_string());
        let snapshot =
            load_sound_packages(dir).with_context(|| format!("cannot read catalog {name}"))?;
        let content = Content::Loaded(Arc::new(Index::new(Arc::clone(snapshot.graph()))));
        request.catalogs.push(Catalog { name, priority: -place, content });
    }
    let indexes = request.catalogs.iter().filter_map(|catalog| catalog.content.index());
    let mut packages: Vec<&Package> = indexes.flat_map(|index| index.graph().packages()).collect();
    for VersionLimit { package, .. } in &request.limits {
        ensure!(
            request.catalogs.iter().any(|catalog| has_package(catalog, package)),
            "--within names the package {package}, which no catalog has: correct the name{}",
            suggestion(package, packages.iter().map(|known| &*known.name))
        );
    }
    // An installed CSV is looked up in the subscribed packages before the others.
    let subscribed: HashSet<&str> =
        args.packages.iter().map(|(package, _)| package.as_str()).collect();
    packages.sort_by_key(|package| !subscribed.contains(&*package.name));
    request.installed = installed(&packages, &args.installed)?;
    let mut csvs: HashMap<Option<&String>, Vec<&Installed>> = HashMap::new();
    for csv in &request.installed {
        csvs.entry(csv.package.as_ref()).or_default().push(csv);
    }
    for (package, channel) in args.packages {
        let name =
            channel.as_ref().map_or(package.clone(), |channel| format!("{package}/{channel}"));
        let holder = request.catalogs.iter().find(|catalog| has_package(catalog, &package));
        let catalog = holder.or(request.catalogs.first());
        let mut own = csvs.get(&Some(&package)).into_iter().flatten();
        let installed_csv = own.next().map(|csv| csv.name.clone());
        if let (Some(first), Some(second)) = (&installed_csv, own.next()) {
            bail!(
                "{first} and {} are both of package {package}: name only one as installed",
                second.name
            );
        }
        let catalog = catalog.map(|catalog| catalog.name.clone()).unwrap_or_default();
        request.subscriptions.push(Subscription {
            name,
            catalog,
            package,
            channel,
            installed_csv,
            ..Subscription::default()
        });
    }

    let resolution = towline_resolver::resolve(&request);
    for warning in &resolution.warnings {
        eprint_line!("warning: {warning}");
    }
    for (name, failure) in &resolution.failed {
        eprint_line!("error: {name}: {}", failure.message);
    }
    if !resolution.failed.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    print(&args.output.render(&as_json(&resolution), || as_text(&resolution))?)?;
    Ok(ExitCode::SUCCESS)
}

fn package_and_channel(text: &str) -> Result<(String, Option<String>), &'static str> {
    match split_channel(text) {
        ("", _) | (_, Some("")) => Err("write it as etcd or etcd/stable"),
        (package, channel) => Ok((package.to_owned(), channel.map(str::to_owned))),
    }
}

fn limit(text: &str) -> anyhow::Result<VersionLimit> {
    let (package, range) = text.split_once('=').context("write it as 'etcd=<1.0.0'")?;
    let source = "the option --within".to_owned();
    Ok(VersionLimit {
        package: package.to_owned(),
        allowed: Some(range.parse()?),
        banned: None,
        source,
    })
}

fn has_package(catalog: &Catalog, package: &str) -> bool {
    catalog.content.index().is_some_and(|index| index.graph().package(package).is_some())
}

/// Looks each distinct CSV up in the first of `packages` that knows it.
fn installed(packages: &[&Package], names: &[String]) -> anyhow::Result<Vec<Installed>> {
    let listed: HashMap<&str, _> = (packages.iter().rev())
        .flat_map(|package| {
            package.bundles.iter().map(move |bundle| (&*bundle.name, (package, bundle)))
        })
        .collect();
    let mut seen = HashSet::new();
    let csvs = names.iter().filter(|name| seen.insert(*name)).map(|name| {
        match listed.get(name.as_str()) {
            Some((package, bundle)) => Ok(Installed::from_bundle(&package.name, bundle)),
            None => unlisted(packages, name),
        }
    });
    csvs.collect()
}

/// Catalogs drop old bundles. For one of those, the package and the version are read from its name.
fn unlisted(packages: &[&Package], name: &str) -> anyhow::Result<Installed> {
    let (stem, version) = name.split_once('.').unwrap_or((name, ""));
    let version = Version::parse_lenient(version).ok();
    let knows_csv = |package: &&&Package| {
        let mut edges =
            package.channels.iter().flat_map(|channel| &channel.entries).flat_map(Entry::edges);
        let mut stems = package.bundles.iter().filter_map(|bundle| bundle.name.split('.').next());
        edges.any(|edge| **edge == *name) || (version.is_some() && stems.any(|known| known == stem))
    };
    let Some(package) = packages.iter().find(knows_csv) else {
        bail!(
            "no catalog knows the installed CSV {name}: give its full name, such as etcdoperator.v0.9.2"
        );
    };
    eprint_line!("warning: no catalog lists {name}, so what it provides and requires is unknown");
    Ok(Installed {
        name: name.to_owned(),
        package: Some(package.name.to_string()),
        version,
        ..Installed::default()
    })
}

fn as_json(resolution: &Resolution) -> serde_json::Value {
    let install = resolution.install.iter().map(|step| {
        json!({
            "name": step.bundle.name,
            "package": step.package,
            "channel": step.channel,
            "version": step.bundle.version,
            "replaces": step.replaces().unwrap_or_default(),
        })
    });
    let mut answer = json!({"install": install.collect::<Vec<_>>()});
    if !resolution.held.is_empty() {
        let held = resolution
            .held
            .values()
            .map(|hold| json!({"name": hold.bundle, "message": hold.message}));
        answer["held"] = held.collect();
    }
    if !resolution.dead_ends.is_empty() {
        let dead_ends = resolution.dead_ends.iter().map(|(name, DeadEnd { kind, message })| {
            json!({"subscription": name, "reason": kind.as_str(), "message": message})
        });
        answer["deadEnds"] = dead_ends.collect();
    }
    answer
}

fn as_text(resolution: &Resolution) -> String {
    let installs = resolution.install.iter().map(|step| {
        let action =
            step.upgrades.as_ref().map_or("install".into(), |old| format!("upgrade {old} to"));
        let reason = step.needed_by.as_ref().map(|root| format!(", needed by {root}"));
        let (csv, reason) = (&step.bundle.name, reason.unwrap_or_default());
        format!("{action} {csv} from {}/{}{reason}", step.package, step.channel)
    });
    let held = resolution.held.values().map(|held| held.message.clone());
    let dead_ends = resolution.dead_ends.values().map(|dead_end| dead_end.message.clone());
    let mut text: String =
        installs.chain(held).chain(dead_ends).map(|line| plain(&line) + "\n").collect();
    if text.is_empty() {
        text.push_str("nothing to install: every channel is at its head\n");
    }
    text
}
