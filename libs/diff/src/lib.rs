//! Says how the objects of bundles differ from the live ones. It does no I/O.
//!
//! ```text
//! manifest, live object, previous manifest ─▶ Differ ─▶ permissions, CRDs, webhooks, images, and each object's fields
//! ```
//!
//! - No value of a Secret is ever shown, and neither are its annotations, which may hold a copy of its data.
//! - Nothing in a diff names a plan or a UID, so guests that differ in the same way have equal diffs.

mod fields;
mod highlights;
mod permissions;
#[cfg(test)]
mod tests;

use serde_json::Value;
use towline_documents::json::text;
use towline_proto::v1::{BundleDiff, ObjectDiff};

use crate::permissions::Permissions;

/// The most lines of each kind of highlight.
const MAX_LINES: usize = 200;
const MAX_LINE_CHARS: usize = 500;

/// What is compared with the live objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The bundles of a plan that has yet to run.
    Plan,
    /// The installed bundle.
    Installed,
}

/// Builds a diff, one object at a time, so that only one large CRD is in memory at once.
pub struct Differ {
    subject: Subject,
    diff: BundleDiff,
    permissions: Permissions,
}

impl Differ {
    /// Starts an empty diff.
    pub fn new(subject: Subject) -> Self {
        Self { subject, diff: BundleDiff::default(), permissions: Permissions::default() }
    }

    /// Adds an object. For a plan's CSV, `live` is the CSV that it replaces. `previous` is the object as the installed
    /// bundle has it, or null.
    pub fn add(&mut self, desired: &Value, live: Option<&Value>, previous: &Value) {
        let (kind, name) = (text(&desired["kind"]), text(&desired["metadata"]["name"]));
        let is_csv = kind == "ClusterServiceVersion";
        self.diff.csvs.extend(is_csv.then(|| name.to_owned()));
        if self.subject == Subject::Plan {
            self.permissions.add(desired, live);
            let old = live.unwrap_or_default();
            if is_csv {
                self.diff.webhooks.extend(highlights::webhooks(desired, old));
                self.diff.images.extend(highlights::images(desired, old));
            } else if kind == "CustomResourceDefinition" {
                self.diff.crds.extend(highlights::crd(desired, live, previous));
            }
        }
        let (fields, more_fields) =
            live.map(|live| fields::of(desired, live, previous)).unwrap_or_default();
        let change = match (self.subject, live) {
            (_, Some(_)) if fields.is_empty() => return,
            (Subject::Plan, None) => "Create",
            (Subject::Plan, Some(_)) => "Update",
            (Subject::Installed, None) => "Missing",
            (Subject::Installed, Some(_)) => "Changed",
        };
        let (kind, name, change) = (kind.to_owned(), name.to_owned(), change.to_owned());
        self.diff.objects.push(ObjectDiff { kind, name, change, fields, more_fields });
    }

    /// Adds an object that goes with the CSV that a plan replaces.
    pub fn remove(&mut self, kind: &str, name: &str) {
        let (kind, name, change) = (kind.to_owned(), name.to_owned(), "Delete".to_owned());
        self.diff.objects.push(ObjectDiff { kind, name, change, ..ObjectDiff::default() });
    }

    /// The diff. Comparing large sets of permissions can take a second.
    pub fn finish(self) -> BundleDiff {
        let mut diff = BundleDiff { permissions: self.permissions.gained(), ..self.diff };
        for lines in [&mut diff.permissions, &mut diff.crds, &mut diff.webhooks, &mut diff.images] {
            let more = lines.len().saturating_sub(MAX_LINES);
            *lines = lines
                .iter()
                .take(MAX_LINES)
                .map(|line| format!("{line:.MAX_LINE_CHARS$}"))
                .collect();
            lines.extend((more > 0).then(|| format!("and {more} more")));
        }
        diff
    }
}

/// Whether objects of this kind can give permissions.
pub fn gives_permissions(kind: &str) -> bool {
    matches!(
        kind,
        "ClusterServiceVersion" | "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding"
    )
}
