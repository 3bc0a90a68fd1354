//! Steps as an InstallPlan stores them: their references, their order, and the name that they give a plan.

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_kube_types::olm::{GROUP, Step, StepResource, StepStatus, SubscriptionSpec};

use crate::kind::{CSV, OLM};
use crate::{Kind, Object};

const FORMAT: u32 = 1;

/// Where a bundle comes from, pinned to its content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The CatalogSource's name.
    pub catalog: String,
    /// The CatalogSource's namespace.
    pub catalog_namespace: String,
    /// The bundle's package.
    pub package: String,
    /// The bundle's name in the catalog.
    pub bundle: String,
    /// The bundle's image as the catalog names it; empty for inline manifests.
    pub image: String,
    /// The digest that the image resolved to.
    pub image_digest: String,
    /// The hash of the manifests.
    pub content_hash: String,
    /// The CSV's `spec.replaces`: the installed CSV, or the catalog's value on a first install.
    pub replaces: String,
    /// The text of the CSV's properties annotation.
    pub properties: String,
}

/// What a step's `manifest` holds in place of the object. It has no `kind`, so OLM cannot mistake it for one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    towline: u32,
    package: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    bundle: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    image: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    image_digest: String,
    content_hash: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    replaces: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    properties: String,
}

/// OLM's reference to the ConfigMap into which it unpacked a bundle image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Unpacked {
    /// The ConfigMap's name.
    pub name: String,
    /// The ConfigMap's namespace.
    pub namespace: String,
    /// The CSV's `spec.replaces`.
    pub replaces: String,
    /// The text of the CSV's properties annotation.
    pub properties: String,
}

/// Where a step's object is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// In a catalog. Only the CSV's step has `replaces` and `properties`.
    Catalog(Origin),
    /// In a ConfigMap that OLM filled.
    Unpacked(Unpacked),
    /// In the step itself.
    Inline,
    /// In the global catalog namespace, as a pull secret that old versions of OLM copy.
    GlobalSecret,
}

/// A step that a later Towline wrote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "its reference has format {0}, and this Towline reads {FORMAT}; upgrade Towline or delete the plan"
)]
pub struct SourceError(u32);

impl Source {
    /// Reads a step's `manifest`.
    pub fn of(step: &Step) -> Result<Self, SourceError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Marks {
            towline: u32,
            kind: String,
            catalog_source_name: String,
        }

        let manifest = &step.resource.manifest;
        let marks: Marks = serde_json::from_str(manifest).unwrap_or_default();
        if marks.towline > FORMAT {
            return Err(SourceError(marks.towline));
        }
        let found = if step.resource.kind == "Secret" {
            Some(Self::GlobalSecret)
        } else if marks.kind == "ConfigMap" && !marks.catalog_source_name.is_empty() {
            serde_json::from_str(manifest).ok().map(Self::Unpacked)
        } else {
            Origin::of(step).map(Self::Catalog)
        };
        Ok(found.unwrap_or(Self::Inline))
    }
}

impl Reference {
    fn of(step: &Step) -> Option<Self> {
        serde_json::from_str::<Self>(&step.resource.manifest)
            .ok()
            .filter(|reference| reference.towline == FORMAT)
    }
}

impl Origin {
    /// The origin that a step names; `None` unless Towline made it from a bundle.
    ///
    /// Only the CSV's step has `replaces` and `properties`.
    pub fn of(step: &Step) -> Option<Self> {
        let reference = Reference::of(step)?;
        Some(Self {
            catalog: step.resource.source_name.clone(),
            catalog_namespace: step.resource.source_namespace.clone(),
            package: reference.package,
            bundle: if reference.bundle.is_empty() {
                step.resolving.clone()
            } else {
                reference.bundle
            },
            image: reference.image,
            image_digest: reference.image_digest,
            content_hash: reference.content_hash,
            replaces: reference.replaces,
            properties: reference.properties,
        })
    }

    /// The version of the CSV that a step creates; `None` unless Towline made the step.
    pub fn version_of(step: &Step) -> Option<String> {
        Reference::of(step).map(|reference| reference.version).filter(|version| !version.is_empty())
    }

    pub(crate) fn step(&self, object: &Object, csv: &str, version: &str) -> Step {
        let once = |value: &str| if object.kind == CSV { value.to_owned() } else { String::new() };
        let reference = Reference {
            towline: FORMAT,
            package: self.package.clone(),
            bundle: if self.bundle == csv { String::new() } else { self.bundle.clone() },
            image: self.image.clone(),
            image_digest: self.image_digest.clone(),
            content_hash: self.content_hash.clone(),
            version: once(version),
            replaces: once(&self.replaces),
            properties: once(&self.properties),
        };
        let (group, version) =
            object.api_version().split_once('/').unwrap_or(("", object.api_version()));
        let resource = StepResource {
            source_name: self.catalog.clone(),
            source_namespace: self.catalog_namespace.clone(),
            group: group.into(),
            version: version.into(),
            kind: object.step_kind().into(),
            name: object.name.clone(),
            manifest: serde_json::to_string(&reference).unwrap_or_default(),
        };
        Step { resolving: csv.into(), resource, optional: false, status: StepStatus::Unknown }
    }
}

/// The step that creates a Subscription for the dependency `resolving`, under the name that OLM would give it.
pub fn subscription_step(resolving: &str, spec: &SubscriptionSpec) -> Step {
    let name = [&spec.name, &spec.channel, &spec.source, &spec.source_namespace]
        .map(String::as_str)
        .join("-");
    // A channel may be called `stable_v1` or `Alpha`, which is no use in an object's name.
    let legal =
        |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let name: String = name.chars().map(legal).take(253).collect();
    let name = name.trim_matches(['-', '.']);
    let manifest = json!({"apiVersion": OLM, "kind": "Subscription", "metadata": {"name": name}, "spec": spec});
    let resource = StepResource {
        source_name: spec.source.clone(),
        source_namespace: spec.source_namespace.clone(),
        group: GROUP.into(),
        version: "v1alpha1".into(),
        kind: "Subscription".into(),
        name: name.into(),
        manifest: manifest.to_string(),
    };
    Step { resolving: resolving.into(), resource, optional: false, status: StepStatus::Unknown }
}

/// Sorts the steps of several bundles into the order in which they run.
pub fn order(steps: &mut [Step]) {
    steps.sort_by_key(|step| {
        Kind::of(&step.resource.group, &step.resource.kind).map(|kind| kind.stage)
    });
}

/// Whether two plans write the same objects from the same content, in any order and however far each has come.
pub fn same_content(left: &[Step], right: &[Step]) -> bool {
    left.len() == right.len() && content(left) == content(right)
}

/// A plan's name. Equal inputs give an equal name, so that neither a crash nor a stale cache makes two plans.
pub fn plan_name<'a>(
    steps: &[Step],
    generation: i64,
    subscription_uids: impl IntoIterator<Item = &'a str>,
) -> String {
    let mut uids: Vec<&str> = subscription_uids.into_iter().collect();
    uids.sort_unstable();
    let mut context = Context::new(&SHA256);
    context.update(json!([generation, uids, content(steps)]).to_string().as_bytes());
    format!("install-{}", hex::encode(&context.finish().as_ref()[..5]))
}

fn content(steps: &[Step]) -> Vec<[&str; 6]> {
    let mut content = Vec::new();
    for Step { resolving, resource, .. } in steps {
        let StepResource { kind, name, source_namespace, source_name, manifest, .. } = resource;
        content.push(
            [resolving, kind, name, source_namespace, source_name, manifest].map(String::as_str),
        );
    }
    content.sort_unstable();
    content
}
