use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::DeploymentSpec;
use kube::core::ObjectMeta;
use kube::core::object::HasStatus;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use towline_kube_types::olm::{
    ApiDefinition, ClusterServiceVersion, CsvPhase, CsvSpec, CsvStatus, PROPERTIES_ANNOTATION,
};
use towline_kube_types::unparsed::JsonText;

use crate::digest;

/// An original ClusterServiceVersion, without what only consoles show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = ClusterServiceVersion)]
#[serde(from = "Stored")]
pub struct Csv {
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// Its spec, which is empty if it is malformed.
    pub spec: CsvSpec,
    /// Its status.
    pub status: Option<CsvStatus>,
    /// The field that does not fit its type, and why.
    pub malformed: Option<String>,
    pub(crate) spec_digest: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: ObjectMeta,
    spec: Value,
    status: Value,
}

impl From<Stored> for Csv {
    /// A malformed CSV is kept too, so that it can be told what is wrong and can be deleted.
    fn from(Stored { metadata, spec, status }: Stored) -> Self {
        let spec_digest = digest(&spec);
        let (spec, malformed) = match serde_path_to_error::deserialize(spec) {
            Ok(spec) => (spec, None),
            Err(error) => (CsvSpec::default(), Some(format!("spec.{:.300}", error.to_string()))),
        };
        let mut csv = Self {
            metadata,
            spec,
            status: CsvStatus::deserialize(status).ok(),
            malformed,
            spec_digest,
        };
        // A group lists its APIs with commas between them, so such a name would be read back as others.
        if let Some(api) =
            csv.provided_apis().into_iter().find(|api| api.contains(',') || api.trim() != api)
        {
            csv.spec = CsvSpec::default();
            csv.malformed = Some(format!(
                "the owned API \"{api:.300}\" in spec has a comma or a space in its kind, version or name"
            ));
        }
        csv
    }
}

impl HasStatus for Csv {
    type Status = CsvStatus;

    fn status(&self) -> Option<&CsvStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<CsvStatus> {
        &mut self.status
    }
}

impl Csv {
    /// The finalizer under which its cluster-scoped objects are removed. It is OLM's, so that either program can finish.
    pub const FINALIZER: &str = "operators.coreos.com/csv-cleanup";

    /// Its name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Its namespace.
    pub fn home(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Its phase, which is `Unset` until it has been taken up.
    pub fn phase(&self) -> &CsvPhase {
        self.status.as_ref().map_or(&CsvPhase::Unset, |status| &status.phase)
    }

    /// The reason for its phase.
    pub fn reason(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.reason)
    }

    /// Whether its deletion has begun.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it has the [`Self::FINALIZER`].
    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == Self::FINALIZER)
    }

    /// Whether its deletion waits for that finalizer.
    pub fn awaits_clean_up(&self) -> bool {
        self.is_terminating() && self.has_finalizer()
    }

    /// Whether this is a copy that an old release of OLM made without a label.
    pub fn is_copy(&self) -> bool {
        let home = self.annotation(crate::membership::NAMESPACE_ANNOTATION);
        self.reason() == crate::copies::COPIED || home.is_some_and(|home| home != self.home())
    }

    /// Whether it is in `phase`, or its history says that it was.
    pub fn has_been(&self, phase: &CsvPhase) -> bool {
        let mut history = self.status.iter().flat_map(|status| &status.conditions);
        self.phase() == phase || history.any(|entry| entry.phase == *phase)
    }

    /// Whether the objects that OLM wrote for it have worked, and OLM was not about to write them again.
    pub(crate) fn has_worked(&self) -> bool {
        self.has_been(&CsvPhase::Succeeded) && *self.phase() != CsvPhase::InstallReady
    }

    /// The package that it came from.
    pub fn package(&self) -> Option<String> {
        let packages = self.properties("olm.package").ok()?;
        Some(
            serde_json::from_str::<Value>(packages.first()?.get()).ok()?["packageName"]
                .as_str()?
                .to_owned(),
        )
    }

    /// Its owned CRDs and aggregated APIs, each as `Kind.version.group`.
    pub fn provided_apis(&self) -> BTreeSet<String> {
        let crds = self
            .spec
            .customresourcedefinitions
            .owned
            .iter()
            .map(|api| api_name(api, crd_group(api)));
        crds.chain(
            self.spec.apiservicedefinitions.owned.iter().map(|api| api_name(api, &api.group)),
        )
        .collect()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    /// The values of its catalog properties of one type, as they are written. The number `4.20` is not `4.2` there.
    pub(crate) fn properties(&self, type_: &str) -> serde_json::Result<Vec<&RawValue>> {
        #[derive(Deserialize)]
        struct Properties<'a> {
            #[serde(borrow)]
            properties: Option<Vec<Property<'a>>>,
        }
        #[derive(Deserialize)]
        struct Property<'a> {
            r#type: String,
            #[serde(borrow)]
            value: &'a RawValue,
        }
        let all: Properties<'_> =
            serde_json::from_str(self.annotation(PROPERTIES_ANNOTATION).unwrap_or("{}"))?;
        Ok(all
            .properties
            .into_iter()
            .flatten()
            .filter(|property| property.r#type == type_)
            .map(|property| property.value)
            .collect())
    }

    pub(crate) fn deployment(&self, name: &str) -> Option<&JsonText<DeploymentSpec>> {
        Some(
            &self
                .spec
                .install
                .spec
                .deployments
                .iter()
                .find(|deployment| deployment.name == name)?
                .spec,
        )
    }

    pub(crate) fn owns_crd(&self, name: &str) -> bool {
        self.spec.customresourcedefinitions.owned.iter().any(|api| api.name == name)
    }
}

pub(crate) fn crd_group(api: &ApiDefinition) -> &str {
    api.name.split_once('.').map_or("", |(_, group)| group)
}

pub(crate) fn api_name(api: &ApiDefinition, group: &str) -> String {
    format!("{}.{}.{group}", api.kind, api.version)
}
