//! Reads one blob of a file-based catalog, and moves its manifests and icons to disk.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use towline_documents::Budget;

use super::names::{check_length, is_image, is_schema_name};
use crate::fields::{Borrowed, Fields};
use crate::graph::Interner;
use crate::problem::{ItemError, shorten};
use crate::property::{self, Gvk, PackageRequired, PackageVersion};
use crate::snapshot::{StoredBundle, as_csv, min_kube_version};
use crate::spool::{Record, Spool};
use crate::{Bundle, Channel, Entry, Property, Text};

pub(super) const PACKAGE: &str = "olm.package";
pub(super) const CHANNEL: &str = "olm.channel";
pub(super) const BUNDLE: &str = "olm.bundle";
const DEPRECATIONS: &str = "olm.deprecations";
/// How many faults of one bundle are kept, and how much of each.
const MAX_FAULTS: usize = 20;
const MAX_FAULT_BYTES: usize = 512;
/// Limits one bundle's inline manifests as JSON. YAML aliases can make them far larger than the blob.
const MAX_OBJECT_BYTES: usize = 64 << 20;

pub(super) struct Located<T> {
    pub(super) file: Text,
    pub(super) package: Text,
    pub(super) item: T,
}

pub(super) enum Blob {
    Package(PackageBlob),
    Channel(Channel),
    Bundle(Box<BundleBlob>),
    Deprecations(Vec<Deprecation>),
    Custom(Text, Record),
}

pub(super) struct PackageBlob {
    pub(super) default_channel: Text,
    pub(super) about: Option<Record>,
}

#[derive(Default)]
pub(super) struct BundleBlob {
    pub(super) bundle: Bundle,
    pub(super) stored: StoredBundle,
    pub(super) release: String,
    /// What is wrong with the bundle. It is kept anyway, so that its channels do not report it missing.
    pub(super) faults: Vec<String>,
}

pub(super) struct Deprecation {
    pub(super) schema: Text,
    pub(super) name: Text,
    pub(super) message: Text,
}

impl Blob {
    /// Roughly the memory that it takes.
    pub(super) fn memory_bytes(&self) -> usize {
        fn sum<'a>(texts: impl Iterator<Item = &'a Text>) -> usize {
            texts.map(|text| 32 + text.len()).sum()
        }
        match self {
            Self::Package(PackageBlob { default_channel: text, .. }) | Self::Custom(text, _) => {
                text.len()
            }
            Self::Channel(Channel { name, entries, .. }) => {
                size_of_val(&**entries) + sum(entries.iter().flat_map(Entry::texts).chain([name]))
            }
            Self::Bundle(blob) => {
                let Bundle { name, image, properties, min_kube_version, .. } = &blob.bundle;
                let properties =
                    properties.iter().flat_map(|property| [&property.kind, &property.value]);
                sum(properties.chain(image).chain(min_kube_version).chain([name]))
                    + blob.faults.iter().map(String::len).sum::<usize>()
            }
            Self::Deprecations(entries) => {
                sum(entries.iter().flat_map(|entry| [&entry.schema, &entry.name, &entry.message]))
            }
        }
    }
}

pub(super) fn package_of(fields: &Fields<'_>) -> Text {
    let is_package = fields.get::<String>("schema").is_ok_and(|schema| schema == PACKAGE);
    fields.get(if is_package { "name" } else { "package" }).unwrap_or_default()
}

pub(super) fn read(
    fields: &Fields<'_>,
    spool: &Spool,
    budget: &Budget,
    interner: &mut Interner,
) -> Result<Blob, ItemError> {
    if let Some((one, other)) = fields.ambiguous_keys() {
        let message = format!("the keys {one:?} and {other:?} differ only in case: remove one");
        return Err(message.into());
    }
    let schema: Text = fields.get("schema")?;
    match &*schema {
        "" => Err("it has no \"schema\": add one, or list the file in .indexignore".into()),
        PACKAGE => package(fields, spool).map(Blob::Package),
        CHANNEL => Ok(Blob::Channel(channel(fields)?)),
        BUNDLE => Ok(Blob::Bundle(Box::new(bundle(fields, spool, budget, interner)?))),
        DEPRECATIONS => Ok(Blob::Deprecations(deprecations(fields)?)),
        _ => {
            let package: Text = fields.get("package")?;
            let is_invalid = |name: &&Text| !name.is_empty() && !is_schema_name(name);
            if let Some(name) = [&schema, &package].into_iter().find(is_invalid) {
                let rule = "may hold only letters and digits, and after the first also . _ -";
                return Err(format!("{name:?} {rule}").into());
            }
            let json = serde_json::to_vec(fields).map_err(|error| error.to_string())?;
            Ok(Blob::Custom(schema, spool.append(&[&json]).map_err(ItemError::Spool)?))
        }
    }
}

fn required(fields: &Fields<'_>, key: &str) -> Result<Text, String> {
    optional(fields, key)?.ok_or_else(|| format!("field {key:?} is missing or empty: set it"))
}

fn name(fields: &Fields<'_>, key: &str) -> Result<Text, String> {
    let name = required(fields, key)?;
    check_length(format_args!("field {key:?}"), &name).and(Ok(name))
}

fn optional(fields: &Fields<'_>, key: &str) -> Result<Option<Text>, String> {
    Ok(Some(fields.get::<Text>(key)?).filter(|text| !text.is_empty()))
}

fn package(fields: &Fields<'_>, spool: &Spool) -> Result<PackageBlob, ItemError> {
    name(fields, "name")?;
    let description = optional(fields, "description")?;
    let icon = match fields.get::<Option<Fields<'_>>>("icon")? {
        Some(icon) => {
            let data = BASE64_STANDARD.encode(decode(&icon, "base64data")?);
            Some(json!({"base64data": data, "mediatype": icon.get::<String>("mediatype")?}))
        }
        None => None,
    };
    let mut about = None;
    if description.is_some() || icon.is_some() {
        let parts = [json!(description), json!(icon)].map(|part| part.to_string());
        about = Some(spool.append(&parts).map_err(ItemError::Spool)?);
    }
    Ok(PackageBlob { default_channel: fields.get("defaultChannel")?, about })
}

fn decode(fields: &Fields<'_>, key: &str) -> Result<Vec<u8>, String> {
    let Borrowed(text) = fields.get(key)?;
    // YAML authors fold long values over lines, and opm ignores the line breaks.
    BASE64_STANDARD
        .decode(&*text)
        .or_else(|_| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")))
        .map_err(|error| format!("field {key:?} is not base64: {error}"))
}

fn channel(fields: &Fields<'_>) -> Result<Channel, String> {
    name(fields, "package")?;
    let entry = |fields: &Fields<'_>| {
        Ok(Entry {
            name: name(fields, "name")?,
            replaces: optional(fields, "replaces")?,
            skips: fields.get("skips")?,
            skip_range: optional(fields, "skipRange")?,
        })
    };
    Ok(Channel {
        name: name(fields, "name")?,
        deprecation: None,
        entries: list(fields, "entries", entry)?,
    })
}

fn deprecations(fields: &Fields<'_>) -> Result<Vec<Deprecation>, String> {
    name(fields, "package")?;
    list(fields, "entries", |entry| {
        let reference: Fields<'_> = entry.get("reference")?;
        let (schema, name) = (required(&reference, "schema")?, reference.get("name")?);
        Ok(Deprecation { schema, name, message: required(entry, "message")? })
    })
}

fn list<T>(
    fields: &Fields<'_>,
    key: &str,
    read: impl Fn(&Fields<'_>) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let items: Vec<Fields<'_>> = fields.get(key)?;
    let numbered = items.iter().enumerate();
    numbered.map(|(n, item)| read(item).map_err(|cause| format!("{key}[{n}]: {cause}"))).collect()
}

/// The properties of a bundle that need further handling once all are read.
#[derive(Default)]
struct Properties<'a> {
    objects: Vec<Vec<u8>>,
    object_bytes: usize,
    metadata: Vec<&'a str>,
    packages: Vec<PackageVersion>,
}

fn bundle(
    fields: &Fields<'_>,
    spool: &Spool,
    budget: &Budget,
    interner: &mut Interner,
) -> Result<BundleBlob, ItemError> {
    let package = name(fields, "package")?;
    let mut blob = BundleBlob::default();
    blob.bundle.name = name(fields, "name")?;
    blob.bundle.image = optional(fields, "image")?;
    let (mut found, in_memory) = (Properties::default(), Budget::new(property::LIMITS));
    for (n, property) in fields.get::<Vec<Fields<'_>>>("properties")?.iter().enumerate() {
        if let Err(cause) = blob.add_property(property, budget, &in_memory, &mut found) {
            blob.fault(format!("properties[{n}]: {cause}"));
        }
        if found.object_bytes > MAX_OBJECT_BYTES {
            blob.fault(format!(
                "its inline manifests are over the limit of {} MiB, with any aliases expanded: publish it as an image",
                MAX_OBJECT_BYTES >> 20
            ));
            found.objects.clear();
            break;
        }
    }
    interner.intern_properties(&mut blob.bundle.properties);
    let related = list(fields, "relatedImages", |image| {
        Ok((image.get::<Text>("name")?, image.get::<Text>("image")?))
    })?;

    if blob.faults.is_empty() {
        blob.identify(&package, &found.packages);
        if blob.bundle.image.is_none() && found.objects.is_empty() {
            blob.fault("it has no manifests: set \"image\", or add olm.bundle.object properties");
        }
    }
    if let count @ 2.. = found.metadata.len() {
        blob.fault(format!("it has {count} olm.csv.metadata properties: keep one"));
    }
    for image in blob.bundle.image.clone().iter().chain(related.iter().map(|(_, image)| image)) {
        if !image.is_empty() && !is_image(image) {
            blob.fault(format!(
                "{image:?} is not an image reference such as registry.example/name:tag"
            ));
        }
    }

    if !found.objects.is_empty() {
        blob.stored.objects = Some(spool.append(&found.objects).map_err(ItemError::Spool)?);
    }
    if let Some(metadata) = found.metadata.first() {
        let related: Vec<Value> =
            related.iter().map(|(name, image)| json!({"name": name, "image": image})).collect();
        let related = json!(Some(related).filter(|related| !related.is_empty())).to_string();
        blob.stored.metadata =
            Some(spool.append(&[*metadata, &related]).map_err(ItemError::Spool)?);
    }
    Ok(blob)
}

impl BundleBlob {
    fn fault(&mut self, message: impl AsRef<str>) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(shorten(message.as_ref(), MAX_FAULT_BYTES));
        }
    }

    /// Inline manifests are parsed within `budget`, and properties that stay in memory within `in_memory`.
    fn add_property<'a>(
        &mut self,
        property: &Fields<'a>,
        budget: &Budget,
        in_memory: &Budget,
        found: &mut Properties<'a>,
    ) -> Result<(), String> {
        let kind = required(property, "type")?;
        match &*kind {
            property::BUNDLE_OBJECT => {
                let mut object = decode(&property.get("value")?, "data")?;
                let csv = if let Ok(csv) = as_csv(&object) {
                    csv
                } else {
                    let value = budget
                        .values(&*object)
                        .next()
                        .transpose()
                        .map_err(|error| format!("the inline manifest: {error}"))?;
                    object = json!(value).to_string().into_bytes();
                    as_csv(&object).map_err(|_| "the inline manifest is not an object")?
                };
                if let (Some(csv), None) = (csv, self.stored.csv) {
                    self.stored.csv = Some(found.objects.len());
                    self.bundle.min_kube_version = csv.min_kube_version;
                }
                found.object_bytes += object.len();
                found.objects.push(object);
            }
            property::CSV_METADATA => {
                let metadata = property.get("value")?;
                if self.stored.csv.is_none() {
                    self.bundle.min_kube_version = min_kube_version(&metadata);
                }
                found.metadata.push(property.raw("value").unwrap_or("{}"));
            }
            _ => {
                let text = |key| property.get::<Fields<'_>>("value")?.get::<String>(key);
                // Known types are rewritten with their usual keys, so later readers can match case
                // exactly.
                let value = match &*kind {
                    property::PACKAGE => json!(found.packages.push_mut(PackageVersion {
                        package_name: text("packageName")?,
                        version: text("version")?,
                        release: text("release")?,
                    })),
                    property::GVK | property::GVK_REQUIRED => json!(Gvk {
                        group: text("group")?,
                        kind: text("kind")?,
                        version: text("version")?,
                    }),
                    property::PACKAGE_REQUIRED => json!(PackageRequired {
                        package_name: text("packageName")?,
                        version_range: text("versionRange")?,
                    }),
                    _ => {
                        let value = in_memory.json(property.raw("value").unwrap_or("null"));
                        value.map_err(|error| error.to_string())?
                    }
                };
                self.bundle.properties.push(Property::new(&kind, &value));
            }
        }
        Ok(())
    }

    fn identify(&mut self, package: &str, found: &[PackageVersion]) {
        let [PackageVersion { package_name, version, release }] = found else {
            let count = found.len();
            return self
                .fault(format!("it has {count} olm.package properties: give it exactly one"));
        };
        if package_name != package {
            self.fault(format!(
                "its olm.package property names the package {package_name:?}: make them agree"
            ));
        }
        self.bundle.version = version.parse().map_err(|error| self.fault(format!("{error}"))).ok();
        if release.is_empty() {
            return;
        }
        self.release.clone_from(release);
        if release.len() > 20 || semver::Prerelease::new(release).is_err() {
            self.fault(format!(
                "release {release:?} must be at most 20 characters, such as 2 or rc.1"
            ));
        }
        if version.contains('+') {
            self.fault("it has both a release and build metadata in its version: keep one");
        }
        let name = format!("{package}-v{version}-{release}");
        if *self.bundle.name != name {
            self.fault(format!("it has a release, so it must be named {name:?}"));
        }
    }
}
