//! Turns bundle folders into a file-based catalog.

mod channels;
mod find;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_documents::{Budget, printable};

use self::channels::Member;
pub use self::channels::Mode;
use self::find::find_bundles;
use crate::bundle::{self, Annotations, Metadata};
use crate::csv::{self, CRD_KIND, items, text};
use crate::fbc::{BLOB_LIMITS, check_length, is_image, is_package_name};
use crate::files::{Root, in_parallel};
use crate::problem::ItemError;
use crate::snapshot::CSV_KIND;
use crate::spool::{Record, Spool};
use crate::{Entry, Problem, Property, Range, Snapshot, SpoolError, property};

const MAX_CI_FILE_BYTES: usize = 1 << 20;
/// Limits the names that one bundle adds, since each of its channels repeats its name and edges.
const MAX_LISTED_NAMES: usize = 10_000;

/// What [`render`] did.
#[derive(Debug, Default)]
pub struct Rendered {
    /// How many packages it wrote.
    pub packages: usize,
    /// How many bundles it wrote.
    pub bundles: usize,
    /// What was skipped or corrected in the bundles that it wrote.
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
        /// The path as the caller gave it.
        dir: PathBuf,
        /// The underlying error.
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

/// A rendered bundle whose blob is kept on disk until its package is written.
struct Prepared {
    dir: PathBuf,
    package: String,
    member: Member,
    blob: Record,
    /// The CSV's icon, as JSON.
    icon: Record,
    warnings: Vec<String>,
}

/// Writes the bundles at any depth under `dir` as a stream of JSON blobs, one a line, with their
/// manifests inline. A bundle that would make the catalog invalid is left out and reported. Without
/// a `mode`, each package's `ci.yaml` decides, or else its edges do.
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
    let spool = Spool::new((&std::env::temp_dir()).into());
    let mut packages: BTreeMap<String, Vec<Prepared>> = BTreeMap::new();
    for (dir, prepared) in dirs.iter().zip(in_parallel(&dirs, |dir| prepare(dir, &spool))) {
        match prepared {
            Ok(prepared) => packages.entry(prepared.package.clone()).or_default().push(prepared),
            Err(ItemError::Invalid(cause)) => {
                report.errors.push(Problem::new(&root.name(dir), "", cause));
            }
            Err(ItemError::Spool(error)) => return Err(error.into()),
        }
    }
    for (package, mut bundles) in packages {
        drop_duplicates(&root, &mut bundles, &mut report);
        bundles.sort_by(|a, b| a.member.order(&b.member));
        let Some(newest) = bundles.last() else { continue };
        let package_dir = newest
            .dir
            .parent()
            .filter(|package_dir| package_dir.starts_with(root.path()))
            .unwrap_or(&newest.dir);
        let problem = |message| Problem::new(&root.name(package_dir), &package, message);
        let members: Vec<&Member> = bundles.iter().map(|bundle| &bundle.member).collect();
        let mut notes = Vec::new();
        let mode = mode.map_or_else(|| configured_mode(&root, package_dir), |mode| Ok(Some(mode)));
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
        write(printable(&blob.to_string()).as_bytes())?;
        for channel in channels {
            let blob = json!({"schema": "olm.channel", "package": package, "name": channel.name, "entries": channel.entries});
            write(printable(&blob.to_string()).as_bytes())?;
        }
        for bundle in &bundles {
            write(&spool.read(&bundle.blob)?.concat())?;
            for warning in &bundle.warnings {
                report.warnings.push(Problem::new(&root.name(&bundle.dir), &package, warning));
            }
        }
        report.packages += 1;
        report.bundles += bundles.len();
    }
    out.flush().map_err(RenderError::Write)?;
    Ok(report)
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
fn configured_mode(root: &Root, package_dir: &Path) -> Result<Option<Mode>, String> {
    let files = package_dir.read_dir().into_iter().flatten().flatten();
    // If the name exists in several cases, the lower-case one sorts last and wins.
    let file =
        files.map(|file| file.file_name()).filter(|name| name.eq_ignore_ascii_case("ci.yaml"));
    let Some(file) = file.max() else { return Ok(None) };
    let budget = Budget::new(property::LIMITS);
    let settings = root
        .text(&package_dir.join(file), MAX_CI_FILE_BYTES)
        .and_then(|text| budget.values(text.as_bytes()).next().unwrap_or(Ok(Value::Null)))
        .map_err(|error| format!("ci.yaml: {error}"))?;
    match text(&settings["updateGraph"]).as_deref() {
        None => Ok(None),
        Some("replaces-mode" | "replaces") => Ok(Some(Mode::Replaces)),
        Some("semver-mode" | "semver") => Ok(Some(Mode::Semver)),
        Some(other) => {
            Err(format!("ci.yaml: updateGraph is {other:?}: use replaces-mode or semver-mode"))
        }
    }
}

fn prepare(dir: &Path, spool: &Spool) -> Result<Prepared, ItemError> {
    #[derive(Deserialize)]
    struct Kind {
        kind: String,
    }
    let (mut folder, metadata) =
        bundle::read_with_metadata(dir).map_err(|error| error.to_string())?;
    let annotations = metadata.annotations.clone().unwrap_or_default();
    let mut warnings = std::mem::take(&mut folder.warnings);
    let with_warnings = |cause: &str| [&[cause.to_owned()], &*warnings].concat().join("; ");
    let Some(package) = annotations.package.clone() else {
        let cause =
            "metadata/annotations.yaml: set operators.operatorframework.io.bundle.package.v1";
        return Err(with_warnings(cause).into());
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
            Ok(CRD_KIND) => crds.push(without_schemas(parse()?)),
            _ => {}
        }
    }
    let is_shipped = |name: &String| {
        crds.iter().any(|crd| text(&crd["metadata"]["name"]).as_ref() == Some(name))
    };
    if let Some(missing) = csv::owned_crds(&csv).iter().find(|name| !is_shipped(name)) {
        let cause = format!("{csv_file} owns the CRD {missing:?}: add that to the manifests");
        return Err(with_warnings(&cause).into());
    }
    let mut derived =
        csv::derive(&package, &csv, &crds.iter().collect::<Vec<_>>(), declared(&metadata)?)
            .map_err(|cause| format!("{csv_file}: {cause}"))?;
    if let Some(Err(error)) = derived.entry.skip_range.as_deref().map(str::parse::<Range>) {
        derived.warnings.push(format!("the annotation olm.skipRange is skipped: {error}"));
        derived.entry.skip_range = None;
    }
    warnings.extend(derived.warnings.iter().map(|warning| format!("{csv_file}: {warning}")));

    let mut properties = Vec::new();
    for property in &derived.bundle.properties {
        let (kind, value) = (&property.kind, property.parse::<Value>().unwrap_or_default());
        if value.is_f64() {
            warnings.push(format!(
                "the property {kind:?} is the number {value}: quote a version, or 4.10 means 4.1"
            ));
        }
        properties.push(json!({"type": kind, "value": value}));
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

    let channels = listed_channels(&annotations, &derived.entry, &mut warnings)?;
    let default_channel = annotations.default_channel;
    let version = derived.bundle.version.ok_or("it has no version")?;
    let csv::Derived { entry, release, .. } = derived;
    let blob = blob.to_string();
    let blob = printable(&blob);
    if blob.len() > BLOB_LIMITS.bytes {
        let limit = BLOB_LIMITS.bytes >> 20;
        return Err(format!(
            "with its manifests inline it is over the limit of {limit} MiB: publish it as an image"
        )
        .into());
    }
    let store = |json: &str| spool.append(&[json]).map_err(ItemError::Spool);
    Ok(Prepared {
        dir: dir.to_owned(),
        package,
        member: Member { entry, version, release, channels, default_channel },
        blob: store(&blob)?,
        icon: store(&icon(&csv["spec"]["icon"][0]).unwrap_or_default().to_string())?,
        warnings,
    })
}

/// The channels that a bundle's annotations name. Never empty.
fn listed_channels(
    annotations: &Annotations,
    entry: &Entry,
    warnings: &mut Vec<String>,
) -> Result<Vec<String>, String> {
    let listed = annotations.channels.as_deref().unwrap_or_default().split(',').map(str::trim);
    let mut channels: Vec<&str> =
        listed.filter(|name| !name.is_empty()).take(MAX_LISTED_NAMES + 1).collect();
    if channels.is_empty() {
        let channel = channels.push_mut(annotations.default_channel.as_deref().unwrap_or("stable"));
        warnings.push(format!(
            "metadata/annotations.yaml names no channels, so the bundle goes into {channel:?}"
        ));
    }
    if channels.len() * (1 + entry.edges().count()) > MAX_LISTED_NAMES {
        return Err(format!(
            "its channels would list its name and edges more than {MAX_LISTED_NAMES} times: use fewer channels, or olm.skipRange"
        ));
    }
    entry.edges().try_for_each(|name| check_length("a name that it replaces or skips", name))?;
    let checked = |name: &str| check_length("a channel's name", name).map(|()| name.to_owned());
    channels.into_iter().map(checked).collect()
}

/// Drops a CRD's schemas to save memory, since its catalog entry does not need them.
fn without_schemas(mut crd: Value) -> Value {
    let versions = crd.pointer_mut("/spec/versions").and_then(Value::as_array_mut);
    for version in versions.into_iter().flatten().filter_map(Value::as_object_mut) {
        version.remove("schema");
    }
    crd
}

/// The properties that a bundle's metadata files declare.
fn declared(metadata: &Metadata) -> Result<Vec<Property>, String> {
    let mut properties = Vec::new();
    for item in metadata.properties.iter().flatten() {
        let invalid = |cause| format!("metadata/properties.yaml: {cause}");
        properties.push(csv::declared_property(item).map_err(invalid)?);
    }
    for (n, item) in metadata.dependencies.iter().flatten().enumerate() {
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

/// Validates a bundle that has a release by loading it as a catalog, which checks its name.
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
        let name = text(&related["name"]).unwrap_or_default();
        images.extend(text(&related["image"]).map(|image| (image, name)));
    }
    let named: BTreeSet<String> = images.iter().map(|(image, _)| image.clone()).collect();
    for deployment in items(&spec["install"]["spec"]["deployments"]) {
        let pod = &deployment["spec"]["template"]["spec"];
        let containers = items(&pod["containers"]).iter().chain(items(&pod["initContainers"]));
        let unnamed = containers
            .filter_map(|container| text(&container["image"]))
            .filter(|image| !named.contains(image));
        images.extend(unnamed.map(|image| (image, String::new())));
    }
    images.retain(|(image, _)| is_image(image));
    images.iter().map(|(image, name)| json!({"name": name, "image": image})).collect()
}

fn icon(icon: &Value) -> Option<Value> {
    let data: String = text(&icon["base64data"])?.split_whitespace().collect();
    BASE64_STANDARD.decode(&data).ok()?;
    Some(json!({"base64data": data, "mediatype": text(&icon["mediatype"])?}))
}
