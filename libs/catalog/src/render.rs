//! Turns bundle folders into a file-based catalog.

mod channels;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use self::channels::Member;
pub use self::channels::Mode;
use crate::bundle::{self, Folder, text};
use crate::csv::{self, CRD_KIND, items};
use crate::fbc::{is_image, is_package_name};
use crate::files::{Root, in_parallel};
use crate::snapshot::CSV_KIND;
use crate::spool::{Record, Spool};
use crate::{Problem, Property, Range, Snapshot, SpoolError, documents, property};

const MAX_DEPTH: usize = 16;
const MAX_CI_FILE_BYTES: u64 = 1 << 20;

/// What [`render`] did.
#[derive(Debug, Default)]
pub struct Rendered {
    /// How many packages it wrote.
    pub packages: usize,
    /// How many bundles it wrote.
    pub bundles: usize,
    /// What was skipped or mended in the bundles that it wrote.
    pub warnings: Vec<Problem>,
    /// The bundles and packages that it left out.
    pub errors: Vec<Problem>,
}

/// A failure that stops all rendering.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// The folder cannot be read.
    #[error("{}: {cause}", .dir.display())]
    Folder {
        /// As it was given.
        dir: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// The folder holds nothing to render.
    #[error("{}: no bundle found: a bundle is a folder that holds manifests/ and metadata/annotations.yaml", .0.display())]
    NoBundles(PathBuf),
    /// The output cannot be written.
    #[error("cannot write the catalog: {0}")]
    Write(io::Error),
    /// The temporary folder cannot be written.
    #[error(transparent)]
    Spool(#[from] SpoolError),
}

/// A bundle whose blob waits on disk.
struct Prepared {
    dir: PathBuf,
    package: String,
    member: Member,
    blob: Record,
    /// The CSV's icon, as JSON.
    icon: Record,
    warnings: Vec<String>,
}

enum Unprepared {
    Bundle(String),
    Spool(SpoolError),
}

impl<T: Into<String>> From<T> for Unprepared {
    fn from(cause: T) -> Self {
        Self::Bundle(cause.into())
    }
}

/// Writes the bundles at any depth under `dir` as a stream of JSON blobs, one a line, with their
/// manifests inline. What it writes is a valid catalog: a bundle that would spoil that is left out
/// and reported. Without a `mode`, each package's `ci.yaml` decides, or else its edges do.
pub fn render(
    dir: &Path,
    mode: Option<Mode>,
    out: &mut dyn Write,
) -> Result<Rendered, RenderError> {
    let root =
        Root::new(dir).map_err(|cause| RenderError::Folder { dir: dir.to_owned(), cause })?;
    let mut report = Rendered::default();
    let dirs = find_bundles(&root, &mut report.errors);
    if dirs.is_empty() && report.errors.is_empty() {
        return Err(RenderError::NoBundles(dir.to_owned()));
    }
    let spool = Spool::new(&std::env::temp_dir());
    let mut packages: BTreeMap<String, Vec<Prepared>> = BTreeMap::new();
    for (dir, prepared) in dirs.iter().zip(in_parallel(&dirs, |dir| prepare(dir, &spool))) {
        match prepared {
            Ok(prepared) => packages.entry(prepared.package.clone()).or_default().push(prepared),
            Err(Unprepared::Bundle(cause)) => {
                report.errors.push(Problem::new(&root.name(dir), "", cause));
            }
            Err(Unprepared::Spool(error)) => return Err(error.into()),
        }
    }
    for (package, mut bundles) in packages {
        drop_duplicates(&root, &mut bundles, &mut report);
        bundles.sort_by(|a, b| a.member.order(&b.member));
        let Some(newest) = bundles.last() else { continue };
        let home =
            newest.dir.parent().filter(|home| home.starts_with(root.path())).unwrap_or(&newest.dir);
        let problem = |message| Problem::new(&root.name(home), &package, message);
        let members: Vec<&Member> = bundles.iter().map(|bundle| &bundle.member).collect();
        let mut notes = Vec::new();
        let mode = mode.map_or_else(|| configured_mode(&root, home), |mode| Ok(Some(mode)));
        let channels = match mode.and_then(|mode| channels::arrange(&members, mode, &mut notes)) {
            Ok(channels) => channels,
            Err(cause) => {
                report.errors.push(problem(cause));
                continue;
            }
        };
        report.warnings.extend(notes.into_iter().map(problem));

        let mut write = |blob: &[u8]| {
            out.write_all(blob).and_then(|()| out.write_all(b"\n")).map_err(RenderError::Write)
        };
        let mut blob = json!({"schema": "olm.package", "name": package, "defaultChannel": channels::default(&members)});
        if let Ok(icon @ Value::Object(_)) =
            serde_json::from_slice(&spool.read(&newest.icon)?.concat())
        {
            blob["icon"] = icon;
        }
        write(blob.to_string().as_bytes())?;
        for channel in channels {
            let blob = json!({"schema": "olm.channel", "package": package, "name": channel.name, "entries": channel.entries});
            write(blob.to_string().as_bytes())?;
        }
        for bundle in &bundles {
            write(&spool.read(&bundle.blob)?.concat())?;
            report.warnings.extend(
                bundle
                    .warnings
                    .iter()
                    .map(|note| Problem::new(&root.name(&bundle.dir), &package, note)),
            );
        }
        report.packages += 1;
        report.bundles += bundles.len();
    }
    out.flush().map_err(RenderError::Write)?;
    Ok(report)
}

fn find_bundles(root: &Root, errors: &mut Vec<Problem>) -> Vec<PathBuf> {
    let is_bundle = |dir: &Path| {
        dir.join("manifests").is_dir() && dir.join("metadata").is_dir()
            || dir.join("metadata/annotations.yaml").is_file()
    };
    let walk = ignore::WalkBuilder::new(root.path())
        .standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .max_depth(Some(MAX_DEPTH))
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            entry.path().is_dir() && !entry.path().parent().is_some_and(is_bundle)
        })
        .build();
    let mut dirs: Vec<PathBuf> = Vec::new();
    let mut halves = Vec::new();
    for entry in walk {
        match entry {
            Ok(entry) if is_bundle(entry.path()) => dirs.push(entry.into_path()),
            Ok(entry) if entry.path().join("manifests").is_dir() => halves.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => errors.push(Problem::new(&root.name(root.path()), "", error)),
        }
    }
    // Many a project has a manifests/ of another kind. With a CSV in it, it is a bundle that lacks its metadata.
    dirs.extend(halves.into_iter().filter(|dir| bundle::read(dir).is_ok()));
    dirs
}

fn drop_duplicates(root: &Root, bundles: &mut Vec<Prepared>, report: &mut Rendered) {
    let mut seen = HashMap::new();
    bundles.retain(|Prepared { dir, package, member, .. }| {
        let keys = [
            format!("name {:?}", member.entry.name),
            format!("version {} {}", member.version, member.release),
        ];
        if let Some((key, other)) = keys.iter().find_map(|key| seen.get_key_value(key)) {
            let key: &String = key;
            let message =
                format!("its {} is also that of {other}: change or remove one", key.trim_end());
            report.errors.push(Problem::new(&root.name(dir), package, message));
            return false;
        }
        seen.extend(keys.map(|key| (key, root.name(dir))));
        true
    });
}

/// The `updateGraph` of a package's `ci.yaml`, as the community catalogs keep it.
fn configured_mode(root: &Root, home: &Path) -> Result<Option<Mode>, String> {
    let mut bytes = Vec::new();
    match root
        .open(&home.join("ci.yaml"), MAX_CI_FILE_BYTES)
        .and_then(|mut file| file.read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(|error| format!("ci.yaml: {error}"))?,
    };
    let settings =
        documents::first(&bytes).map_err(|error| format!("ci.yaml: {error}"))?.unwrap_or_default();
    match text(&settings["updateGraph"]).as_deref() {
        None => Ok(None),
        Some("replaces-mode" | "replaces") => Ok(Some(Mode::Replaces)),
        Some("semver-mode" | "semver") => Ok(Some(Mode::Semver)),
        Some(other) => {
            Err(format!("ci.yaml: updateGraph is {other:?}: use replaces-mode or semver-mode"))
        }
    }
}

fn prepare(dir: &Path, spool: &Spool) -> Result<Prepared, Unprepared> {
    #[derive(Deserialize)]
    struct Kind {
        kind: String,
    }
    let mut folder = bundle::read(dir).map_err(|error| error.to_string())?;
    let mut warnings = std::mem::take(&mut folder.warnings);
    let Some(package) = folder.annotations.get("package.v1").cloned() else {
        warnings.insert(
            0,
            "metadata/annotations.yaml: set operators.operatorframework.io.bundle.package.v1"
                .to_owned(),
        );
        return Err(warnings.join("; ").into());
    };
    if !is_package_name(&package) {
        return Err(format!("the package name {package:?} is not a DNS label: use lower-case letters, digits and dashes").into());
    }
    let (mut csv, mut csv_file, mut crds) = (Value::Null, "", Vec::new());
    for manifest in &folder.manifests {
        let parse = || {
            serde_json::from_slice::<Value>(&manifest.json)
                .map_err(|error| format!("{}: {error}", manifest.file))
        };
        match serde_json::from_slice::<Kind>(&manifest.json).as_ref().map(|object| &*object.kind) {
            Ok(CSV_KIND) => (csv, csv_file) = (parse()?, &manifest.file),
            Ok(CRD_KIND) => crds.push(parse()?),
            _ => {}
        }
    }
    let is_shipped = |name: &String| {
        crds.iter().any(|crd| text(&crd["metadata"]["name"]).as_ref() == Some(name))
    };
    if let Some(missing) = csv::owned_crds(&csv).iter().find(|name| !is_shipped(name)) {
        warnings
            .insert(0, format!("{csv_file} owns the CRD {missing:?}: add that to the manifests"));
        return Err(warnings.join("; ").into());
    }
    let mut derived =
        csv::derive(&package, &csv, &crds.iter().collect::<Vec<_>>(), declared(&folder)?)
            .map_err(|cause| format!("{csv_file}: {cause}"))?;
    if let Some(Err(error)) = derived.entry.skip_range.as_deref().map(str::parse::<Range>) {
        derived.warnings.push(format!("the annotation olm.skipRange is skipped: {error}"));
        derived.entry.skip_range = None;
    }
    warnings.extend(derived.warnings.iter().map(|warning| format!("{csv_file}: {warning}")));

    let mut properties = Vec::new();
    for property in &derived.bundle.properties {
        properties.push(
            json!({"type": property.kind, "value": property.parse::<Value>().unwrap_or_default()}),
        );
    }
    let mut blob = json!({"schema": "olm.bundle", "package": package, "name": derived.bundle.name, "image": ""});
    if !derived.release.is_empty() {
        check_release(&blob, &properties)?;
    }
    properties.extend(folder.manifests.iter().map(|manifest| {
        json!({"type": property::BUNDLE_OBJECT, "value": {"data": BASE64_STANDARD.encode(&manifest.json)}})
    }));
    blob["properties"] = properties.into();
    blob["relatedImages"] = related_images(&csv["spec"]).into();

    let default_channel = folder.annotations.get("channel.default.v1").cloned();
    let listed =
        folder.annotations.get("channels.v1").map_or("", String::as_str).split(',').map(str::trim);
    let mut channels: Vec<String> =
        listed.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    if channels.is_empty() {
        let channel =
            channels.push_mut(default_channel.clone().unwrap_or_else(|| "stable".to_owned()));
        warnings.push(format!(
            "metadata/annotations.yaml names no channels, so the bundle goes into {channel:?}"
        ));
    }
    let version = derived.bundle.version.ok_or("it has no version")?;
    let store =
        |value: &Value| spool.append(&[value.to_string().as_bytes()]).map_err(Unprepared::Spool);
    Ok(Prepared {
        dir: dir.to_owned(),
        package,
        member: Member {
            entry: derived.entry,
            version,
            release: derived.release,
            channels,
            default_channel,
        },
        blob: store(&blob)?,
        icon: store(&icon(&csv["spec"]["icon"][0]).unwrap_or_default())?,
        warnings,
    })
}

/// The properties that a bundle's metadata files declare.
fn declared(folder: &Folder) -> Result<Vec<Property>, String> {
    let mut properties = Vec::new();
    for item in &folder.properties {
        properties.push(
            csv::declared_property(item)
                .map_err(|cause| format!("metadata/properties.yaml: {cause}"))?,
        );
    }
    for (n, item) in folder.dependencies.iter().enumerate() {
        let invalid = |cause| format!("metadata/dependencies.yaml: dependencies[{n}]: {cause}");
        let kind = text(&item["type"]).unwrap_or_default();
        properties.push(match Property::from_dependency(&kind, &item["value"]) {
            Ok(Some(requirement)) => requirement,
            Ok(None) => csv::declared_property(item).map_err(invalid)?,
            Err(error) => return Err(invalid(error.to_string())),
        });
    }
    Ok(properties)
}

/// Tries a bundle that has a release in a catalog of its own, as a release constrains its name.
fn check_release(bundle: &Value, properties: &[Value]) -> Result<(), String> {
    let (package, name) = (&bundle["package"], &bundle["name"]);
    let blobs = [
        json!({"schema": "olm.package", "name": package, "defaultChannel": "c"}),
        json!({"schema": "olm.channel", "package": package, "name": "c", "entries": [{"name": name}]}),
        json!({"schema": "olm.bundle", "package": package, "name": name, "image": "i", "properties": properties}),
    ];
    let catalog = blobs.map(|blob| blob.to_string()).concat();
    Snapshot::load_bytes("spec.release", catalog.as_bytes())
        .map(drop)
        .map_err(|error| error.to_string())
}

/// The images that a mirror of the catalog must hold.
fn related_images(spec: &Value) -> Vec<Value> {
    let mut images = BTreeSet::new();
    for related in items(&spec["relatedImages"]) {
        images.extend(
            text(&related["image"])
                .map(|image| (image, text(&related["name"]).unwrap_or_default())),
        );
    }
    let named: BTreeSet<String> = images.iter().map(|(image, _)| image.clone()).collect();
    for pod in items(&spec["install"]["spec"]["deployments"])
        .iter()
        .map(|it| &it["spec"]["template"]["spec"])
    {
        let containers = items(&pod["containers"]).iter().chain(items(&pod["initContainers"]));
        let unnamed = containers
            .filter_map(|container| text(&container["image"]))
            .filter(|image| !named.contains(image));
        images.extend(unnamed.map(|image| (image, String::new())));
    }
    images
        .iter()
        .filter(|(image, _)| is_image(image))
        .map(|(image, name)| json!({"name": name, "image": image}))
        .collect()
}

fn icon(icon: &Value) -> Option<Value> {
    let data: String = text(&icon["base64data"])?.split_whitespace().collect();
    BASE64_STANDARD.decode(&data).ok()?;
    Some(json!({"base64data": data, "mediatype": text(&icon["mediatype"])?}))
}
