//! The copies of a CSV that show users in each target namespace that an operator serves them.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_kube_types::olm::{COPIED_FROM_LABEL, CsvPhase, CsvStatus};

use crate::membership::TARGETS_ANNOTATION;
use crate::phase::{self, Reason};
use crate::{Component, Csv, Facts, Kind, digest, operator_api};

/// The reason in the status of every copy.
pub(crate) const COPIED: &str = "Copied";
/// A phase that usually passes is copied to all namespaces only once it has lasted this long.
const SETTLING: Duration = Duration::from_mins(1);

/// What becomes of a CSV's copies.
#[derive(Debug, PartialEq)]
pub enum Copying {
    /// They are made and kept up to date.
    Now,
    /// They stay as they are, at most for this long.
    Later(Option<Duration>),
    /// They are deleted.
    Never,
}

/// Decides by the original's status. `is_global` says whether its group targets all namespaces.
pub fn copying(csv: &Csv, is_global: bool, now: &Time) -> Copying {
    use Reason::{
        CannotModifyStaticOperatorGroupProvidedAPIs as Static,
        InterOperatorGroupOwnerConflict as Conflict,
    };
    let has_reason =
        |reasons: &[Reason]| reasons.iter().any(|reason| csv.reason() == <&str>::from(reason));
    let refusals = [
        Reason::NoOperatorGroup,
        Reason::TooManyOperatorGroups,
        Reason::NoTargetNamespaces,
        Reason::InvalidInstallModes,
        Reason::UnsupportedOperatorGroup,
    ];
    match csv.phase() {
        _ if has_reason(&[Conflict, Static]) => Copying::Never,
        _ if has_reason(&refusals) || csv.malformed.is_some() || csv.is_terminating() => {
            Copying::Later(None)
        }
        CsvPhase::Unset => Copying::Later(None),
        CsvPhase::Succeeded | CsvPhase::Failed => Copying::Now,
        // In a listed target the copy owns the operator's roles, without which its pods may never become ready.
        CsvPhase::Installing if !is_global => Copying::Now,
        _ => match SETTLING.saturating_sub(phase::time_in_phase(csv, now)) {
            Duration::ZERO => Copying::Now,
            left => Copying::Later(Some(left)),
        },
    }
}

/// The labels and annotations of a copy.
fn metadata(csv: &Csv) -> ObjectMeta {
    let (mut labels, mut annotations) = (
        csv.metadata.labels.clone().unwrap_or_default(),
        csv.metadata.annotations.clone().unwrap_or_default(),
    );
    labels.retain(|key, _| !operator_api::is_label(key));
    labels.insert(COPIED_FROM_LABEL.to_owned(), csv.home().to_owned());
    annotations.retain(|key, _| {
        ![TARGETS_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"]
            .contains(&key.as_str())
    });
    ObjectMeta {
        name: csv.metadata.name.clone(),
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    }
}

/// A digest of all of a copy but its status.
pub(crate) fn content(metadata: &ObjectMeta, spec_digest: &str) -> String {
    // Some releases of OLM keep hashes of their own on a copy.
    let annotations =
        metadata.annotations.iter().flatten().filter(|(key, _)| !key.ends_with("CopyHash"));
    digest(&(&metadata.labels, annotations.collect::<Vec<_>>(), spec_digest))
}

/// What each copy of one CSV should be.
pub struct Prototype {
    metadata: ObjectMeta,
    content: String,
    /// The status of each.
    pub status: CsvStatus,
}

impl Prototype {
    /// The prototype for an original.
    pub fn of(csv: &Csv) -> Self {
        let metadata = metadata(csv);
        let message =
            format!("The operator is running in {} but is managing this namespace", csv.home());
        let status = CsvStatus {
            reason: COPIED.to_owned(),
            message,
            ..csv.status.clone().unwrap_or_default()
        };
        Self { content: content(&metadata, &csv.spec_digest), metadata, status }
    }

    /// Whether a copy has the right metadata and spec, and whether it has the right phase.
    pub fn matches(&self, copy: &Component) -> (bool, bool) {
        match &copy.facts {
            Facts::Copy { content, phase } => {
                (*content == self.content, *phase == self.status.phase)
            }
            _ => (false, false),
        }
    }

    /// A copy, given the whole `spec` of the original.
    pub fn object(&self, spec: &Value) -> Value {
        let kind = Kind::ClusterServiceVersion;
        json!({"apiVersion": kind.api_version(), "kind": kind.to_string(), "metadata": self.metadata, "spec": spec})
    }

    /// The JSON patch that restores a copy, and fails on any other object.
    pub fn patch(&self, copy: &Component, spec: &Value) -> Value {
        json!([
            {"op": "add", "path": "/metadata/resourceVersion", "value": copy.metadata.resource_version},
            {"op": "add", "path": "/metadata/labels", "value": self.metadata.labels},
            {"op": "add", "path": "/metadata/annotations", "value": self.metadata.annotations},
            {"op": "add", "path": "/spec", "value": spec},
        ])
    }
}
