use kube::ResourceExt;

use super::ClusterServiceVersion;
use crate::api_structs::Always;

/// The CSV annotation that holds its catalog properties, as `{"properties":[{"type":…,"value":…}]}`.
pub const PROPERTIES_ANNOTATION: &str = "operatorframework.io/properties";

/// The label on olm-operator's copies of a CSV. Watches leave these out with the selector `!olm.copiedFrom`.
pub const COPIED_FROM_LABEL: &str = "olm.copiedFrom";

api_structs! {
    /// The parts of a CSV that resolution and ownership depend on.
    pub struct ClusterServiceVersionSpec {
        /// The operator's version.
        pub version: String,
        /// The CSV that olm-operator retires for this one.
        pub replaces: String,
        /// CSVs that may upgrade straight to this one.
        pub skips: Vec<String>,
        /// The oldest Kubernetes that it runs on.
        pub min_kube_version: String,
        /// The CRDs that it owns and requires.
        pub customresourcedefinitions: ApiDescriptions,
        /// The aggregated APIs that it owns and requires.
        pub apiservicedefinitions: ApiDescriptions,
    }

    /// The APIs of one sort that a CSV names.
    pub struct ApiDescriptions {
        /// What it provides.
        pub owned: Vec<ApiDescription>,
        /// What it needs.
        pub required: Vec<ApiDescription>,
    }

    /// One version of one API.
    pub struct ApiDescription {
        /// `<plural>.<group>` for a CRD; the plural for an aggregated API.
        pub name: Always<String>,
        /// Set only for an aggregated API; see [`ApiDescription::api_group`].
        pub group: String,
        /// The API version.
        pub version: Always<String>,
        /// The kind.
        pub kind: Always<String>,
    }

    /// olm-operator's view of a CSV.
    pub struct ClusterServiceVersionStatus {
        /// Where it is in its life.
        #[serde(skip_serializing_if = "CsvPhase::is_unset")]
        pub phase: CsvPhase,
        /// Why, as one word.
        pub reason: String,
        /// Why, for people.
        pub message: String,
    }
}

open_enum! {
    /// Where a CSV is in its life.
    CsvPhase {
        /// Its requirements are not met yet.
        Pending,
        /// Its requirements are met.
        InstallReady,
        /// Its deployments are starting.
        Installing,
        /// It runs.
        Succeeded,
        /// It does not run.
        Failed,
        /// A successor exists.
        Replacing,
        /// Its successor runs.
        Deleting,
    }
}

impl ApiDescription {
    /// The API group, which a CRD's description gives only as part of its name.
    pub fn api_group(&self) -> &str {
        if self.group.is_empty() {
            self.name.split_once('.').map_or("", |(_, group)| group)
        } else {
            &self.group
        }
    }
}

impl ClusterServiceVersion {
    /// The CSV's phase; `Unset` until olm-operator has seen it.
    pub fn phase(&self) -> &CsvPhase {
        self.status.as_ref().map_or(&CsvPhase::Unset, |status| &status.phase)
    }

    /// Whether this is olm-operator's copy of a CSV that is installed in another namespace.
    pub fn is_copy(&self) -> bool {
        let home = self.annotations().get("olm.operatorNamespace");
        self.labels().contains_key(COPIED_FROM_LABEL)
            || self.status.as_ref().is_some_and(|status| status.reason == "Copied")
            || home.is_some_and(|home| Some(home) != self.metadata.namespace.as_ref())
    }
}
