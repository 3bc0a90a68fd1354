//! The writes that make one cluster as it is declared, or the conflict that forbids them.

use std::fmt;
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_documents::difference::differences;
use towline_documents::json::{section, text};
use towline_kube_types::olm::{
    CRDS_ANNOTATION, DEPLOYMENTS_ANNOTATION, FLEET_RESTART_ANNOTATION, FLEET_REVISION_ANNOTATION,
    ON_DELETE_ANNOTATION, OPERANDS_ANNOTATION, OperatorGroup, Targets, has_uninstall_finalizer,
    uninstall_finalizer_patch,
};
use towline_kube_types::v1alpha1::{
    Adopt, DesiredState, FLEET_SUBSCRIPTION_LABEL, OperatorGroupTemplate,
};

use crate::Desired;

/// Every new OperatorGroup has this name, so that two writers can never make two in one namespace.
const GROUP_NAME: &str = "towline";
const OLM: &str = "operators.coreos.com/v1alpha1";

/// What a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// The operator's namespace, or null.
    pub namespace: Value,
    /// Its Subscription to the package, else the one with the name that a new one would get, else null.
    pub subscription: Value,
    /// Its CatalogSource with the declared name, or null.
    pub catalog: Value,
    /// The OperatorGroups of the whole cluster.
    pub groups: Vec<Arc<OperatorGroup>>,
    /// The namespace and the package of each Subscription and CSV. Those of other packages elsewhere may be left out.
    pub operators: Vec<(String, String)>,
    /// The FleetSubscriptions that select the cluster. The label of any other is free to take.
    pub selecting: Vec<String>,
}

/// Why nothing is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// In CamelCase.
    pub reason: &'static str,
    /// It names fields, and never their values, since a Subscription's config may hold a password.
    pub message: String,
}

/// How an object is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It is created, which fails if it exists.
    Create,
    /// A server-side apply.
    Apply,
    /// A merge patch.
    Patch,
    /// A merge patch, and then its deletion.
    Uninstall,
}

/// One write.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// How it is sent.
    pub action: Action,
    /// What is sent. It always has the object's API version, kind and name.
    pub object: Value,
    /// Whether the object is new.
    pub is_new: bool,
}

/// All that one cluster needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// In order. The Subscription comes last, because it records the revision.
    pub writes: Vec<Write>,
    /// Whether the cluster has yet to get this revision. Otherwise the writes only restore what has drifted.
    pub is_new_revision: bool,
    /// Whether the operator's pods may restart, because its config, its OperatorGroup or its catalog changes.
    pub restarts: bool,
}

/// Decides what to write.
pub fn decide(desired: &Desired, found: &Found) -> Result<Change, Conflict> {
    let (live, package) = (&found.subscription, &desired.package);
    let is_another_package = !live.is_null() && live["spec"]["name"] != **package;
    let decision =
        Decision { desired, found, live: if is_another_package { &Value::Null } else { live } };
    if let Some(holder) =
        decision.holder(&decision.live["metadata"]).filter(|_| desired.owner.is_some())
    {
        return refuse(
            "Overlapping",
            format!(
                "FleetSubscription {holder} holds the Subscription to {package}. Deselect this guest in one of the two."
            ),
        );
    }
    match desired.state {
        DesiredState::Absent => decision.remove(),
        DesiredState::Present if is_another_package => refuse(
            "NameTaken",
            format!("Subscription {} is for another package. Rename it.", name_of(live)),
        ),
        DesiredState::Present => decision.install(),
    }
}

struct Decision<'a> {
    desired: &'a Desired,
    found: &'a Found,
    /// The Subscription to the package, or null.
    live: &'a Value,
}

impl Decision<'_> {
    fn namespace(&self) -> &str {
        &self.desired.namespace.name
    }

    /// The other FleetSubscription that holds an object with this metadata.
    fn holder<'m>(&self, metadata: &'m Value) -> Option<&'m str> {
        let named = metadata["labels"][FLEET_SUBSCRIPTION_LABEL].as_str()?;
        (Some(named) != self.desired.owner.as_deref()
            && self.found.selecting.iter().any(|name| name == named))
        .then_some(named)
    }

    /// Whether an object with this metadata is this FleetSubscription's, or free to take.
    fn may_take(&self, metadata: &Value) -> bool {
        self.desired.owner.is_some()
            && metadata["labels"][FLEET_SUBSCRIPTION_LABEL].is_string()
            && self.holder(metadata).is_none()
    }

    fn is_new_revision(&self) -> bool {
        self.live["metadata"]["annotations"][FLEET_REVISION_ANNOTATION] != self.desired.revision
    }

    fn change(&self, writes: Vec<Write>) -> Change {
        Change {
            is_new_revision: self.is_new_revision() && !writes.is_empty(),
            writes,
            restarts: false,
        }
    }

    /// The identity of an object in the operator's namespace, with the label.
    fn object(&self, api_version: &str, kind: &str, name: &str) -> Value {
        let metadata =
            json!({"name": name, "namespace": self.namespace(), "labels": self.desired.label()});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    /// A patch that gives the live Subscription these annotations, and this revision.
    fn annotate(&self, action: Action, mut annotations: Value) -> Write {
        let mut object = self.object(OLM, "Subscription", name_of(self.live));
        annotations[FLEET_REVISION_ANNOTATION] = self.desired.revision.as_str().into();
        object["metadata"]["annotations"] = annotations;
        object["metadata"]["resourceVersion"] = self.live["metadata"]["resourceVersion"].clone();
        Write { action, object, is_new: false }
    }

    fn remove(&self) -> Result<Change, Conflict> {
        let (package, metadata) = (&self.desired.package, metadata_of(self.live));
        if self.live.is_null() {
            if self.found.operators.contains(&(self.namespace().to_owned(), package.clone())) {
                return refuse(
                    "NoSubscription",
                    format!(
                        "{package} has a CSV and no Subscription, so it is left alone. Delete it by hand."
                    ),
                );
            }
            return Ok(Change::default());
        }
        if !self.may_take(&self.live["metadata"]) {
            return refuse(
                "NotAdopted",
                format!(
                    "no FleetSubscription has made or adopted Subscription {}, so it is left alone",
                    name_of(self.live)
                ),
            );
        }
        if metadata.deletion_timestamp.is_some()
            && !(self.is_new_revision() && has_uninstall_finalizer(&metadata))
        {
            return Ok(Change::default());
        }
        let declared = &self.desired.subscription["annotations"];
        let annotations = json!({
            ON_DELETE_ANNOTATION: "uninstall", OPERANDS_ANNOTATION: declared[OPERANDS_ANNOTATION], CRDS_ANNOTATION: declared[CRDS_ANNOTATION],
        });
        let mut write = self.annotate(Action::Uninstall, annotations);
        write.object["metadata"]["finalizers"] =
            uninstall_finalizer_patch(&metadata, true)["metadata"]["finalizers"].take();
        Ok(self.change(vec![write]))
    }

    fn install(&self) -> Result<Change, Conflict> {
        let metadata = metadata_of(self.live);
        if !self.found.namespace["metadata"]["deletionTimestamp"].is_null() {
            return refuse(
                "NamespaceTerminating",
                format!("namespace {} is being deleted", self.namespace()),
            );
        }
        if metadata.deletion_timestamp.is_some() {
            // A return from `Absent` calls off an uninstall that has not finished.
            if self.may_take(&self.live["metadata"])
                && self.is_new_revision()
                && has_uninstall_finalizer(&metadata)
            {
                return Ok(self.change(vec![
                    self.annotate(Action::Patch, json!({ON_DELETE_ANNOTATION: "keep"})),
                ]));
            }
            return refuse(
                "SubscriptionTerminating",
                format!("Subscription {} is being deleted", name_of(self.live)),
            );
        }
        let subscription = self.subscription()?;
        let (group, targets) = self.group()?;
        if self.live.is_null() {
            self.check_elsewhere(&targets)?;
        }
        let (declared, catalog) = (&self.desired.subscription, self.catalog()?);
        let differs = |wanted: &Value, live: &Value| !differences(wanted, live, live).is_empty();
        let is_edit = subscription.is_some() && !self.live.is_null() && self.is_new_revision();
        let restarts = is_edit
            && (group.is_some()
                || differs(&declared["spec"]["config"], &self.live["spec"]["config"])
                || declared["annotations"][DEPLOYMENTS_ANNOTATION]
                    != self.live["metadata"]["annotations"][DEPLOYMENTS_ANNOTATION]
                || catalog.as_ref().is_some_and(|write| {
                    differs(&write.object["spec"], &self.found.catalog["spec"])
                }));
        let writes = [self.namespace_write()?, group, catalog, subscription];
        Ok(Change { restarts, ..self.change(writes.into_iter().flatten().collect()) })
    }

    fn subscription(&self) -> Result<Option<Write>, Conflict> {
        let (declared, is_new) = (&self.desired.subscription, self.live.is_null());
        let name =
            if is_new { self.desired.subscription_name() } else { name_of(self.live).to_owned() };
        let mut comparable = self.live.clone();
        if !is_new && text(&comparable["spec"]["installPlanApproval"]).is_empty() {
            section(&mut comparable, "spec")["installPlanApproval"] = "Automatic".into();
        }
        let fields = differing(
            &json!({"metadata": {"annotations": declared["annotations"]}, "spec": declared["spec"]}),
            &comparable,
        );
        if !is_new && !self.may_take(&self.live["metadata"]) {
            match (self.desired.adopt, &fields) {
                (Adopt::Never, _) => {
                    return refuse(
                        "SubscriptionExists",
                        format!("Subscription {name} exists, and spec.adopt is Never"),
                    );
                }
                (Adopt::IfMatching, Some(fields)) => {
                    let mend = if self.desired.owner.is_some() {
                        "Make them agree, or set spec.adopt to Always"
                    } else {
                        "Edit it instead"
                    };
                    return refuse(
                        "SubscriptionDiffers",
                        format!("Subscription {name} differs in {fields}. {mend}."),
                    );
                }
                _ if self.desired.owner.is_none() => return Ok(None),
                _ => {}
            }
        }
        let mut object = self.object(OLM, "Subscription", &name);
        if fields.is_none() && !self.is_new_revision() && differing(&object, self.live).is_none() {
            return Ok(None);
        }
        object["spec"] = declared["spec"].clone();
        object["metadata"]["annotations"] = declared["annotations"].clone();
        let annotations = section(&mut object["metadata"], "annotations");
        if self.desired.owner.is_none() {
            return Ok(Some(Write { action: Action::Create, object, is_new }));
        }
        annotations[FLEET_REVISION_ANNOTATION] = self.desired.revision.as_str().into();
        if let Some(restart) = self.live["metadata"]["annotations"].get(FLEET_RESTART_ANNOTATION) {
            annotations[FLEET_RESTART_ANNOTATION] = restart.clone();
        }
        if !is_new {
            object["metadata"]["resourceVersion"] =
                self.live["metadata"]["resourceVersion"].clone();
        }
        Ok(Some(Write { action: Action::Apply, object, is_new }))
    }

    /// Labels are added and restored, but never removed.
    fn namespace_write(&self) -> Result<Option<Write>, Conflict> {
        let (live, declared) = (&self.found.namespace, &self.desired.namespace.labels);
        let mut object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace(), "labels": declared}});
        if live.is_null() {
            for (key, value) in self.desired.label().as_object().into_iter().flatten() {
                object["metadata"]["labels"][key] = value.clone();
            }
            return Ok(Some(Write { action: Action::Create, object, is_new: true }));
        }
        let labels = &live["metadata"]["labels"];
        let may_overwrite = self.desired.adopt == Adopt::Always
            || self.may_take(&self.live["metadata"])
            || self.may_take(&live["metadata"]);
        let mut changed = declared.iter().filter(|(key, value)| labels[key] != **value).peekable();
        let write = changed.peek().map(|_| Write { action: Action::Patch, object, is_new: false });
        match changed.find(|(key, _)| !labels[key].is_null() && !may_overwrite) {
            Some((key, _)) => refuse(
                "NamespaceDiffers",
                format!("namespace {} has another value for the label {key}", self.namespace()),
            ),
            None => Ok(write),
        }
    }

    fn groups_in<'g>(&'g self, namespace: &'g str) -> impl Iterator<Item = &'g Arc<OperatorGroup>> {
        self.found
            .groups
            .iter()
            .filter(move |group| group.metadata.namespace.as_deref() == Some(namespace))
    }

    /// Also gives the namespaces that the operator will serve.
    fn group(&self) -> Result<(Option<Write>, Targets), Conflict> {
        let (declared, namespace) =
            (self.desired.group.clone().unwrap_or_default(), self.namespace());
        let OperatorGroupTemplate {
            target_namespaces,
            service_account_name: account,
            upgrade_strategy: strategy,
        } = &declared;
        let (targets, groups) =
            (Targets::of(target_namespaces), self.groups_in(namespace).collect::<Vec<_>>());
        let object = |name: &str| {
            let mut object = self.object("operators.coreos.com/v1", "OperatorGroup", name);
            object["spec"] = json!(declared);
            object
        };
        let group = match groups[..] {
            [] => {
                return Ok((
                    Some(Write {
                        action: Action::Create,
                        object: object(GROUP_NAME),
                        is_new: true,
                    }),
                    targets,
                ));
            }
            [group] => group,
            _ => {
                return refuse(
                    "OperatorGroupDiffers",
                    format!(
                        "namespace {namespace} has {} OperatorGroups. Delete all but one.",
                        groups.len()
                    ),
                );
            }
        };
        let field = [
            ("targetNamespaces", self.desired.group.is_some() && group.targets() != targets),
            (
                "serviceAccountName",
                !account.is_empty() && *account != group.spec.service_account_name,
            ),
            (
                "upgradeStrategy",
                !strategy.is_empty() && (strategy != "Default") != group.fails_forward(),
            ),
        ];
        let Some((field, _)) = field.into_iter().find(|(_, differs)| *differs) else {
            return Ok((None, group.targets()));
        };
        // Changing a group that another operator is in would change what that one serves.
        let is_shared = self
            .found
            .operators
            .iter()
            .any(|(home, package)| home == namespace && *package != self.desired.package);
        if is_shared || !self.may_take(&json!(group.metadata)) {
            let (name, whose) = (
                group.name_any(),
                if is_shared { "has other operators" } else { "is somebody else's" },
            );
            return refuse(
                "OperatorGroupDiffers",
                format!(
                    "OperatorGroup {name} differs in spec.{field}, and {whose}. Make them agree."
                ),
            );
        }
        self.check_elsewhere(&targets)?;
        let mut object = object(&group.name_any());
        object["spec"]["targetNamespaces"] =
            json!((targets != Targets::All).then_some(target_namespaces));
        object["spec"]["selector"] = Value::Null;
        Ok((Some(Write { action: Action::Patch, object, is_new: false }), targets))
    }

    /// A second installation that serves the same namespaces would fail, or attach to a copy of the first one's CSV.
    fn check_elsewhere(&self, targets: &Targets) -> Result<(), Conflict> {
        let (namespace, package) = (self.namespace(), &self.desired.package);
        let overlaps = |home: &&String| {
            self.groups_in(home).map(|group| group.targets()).any(|theirs| {
                theirs.may_overlap(targets)
                    || theirs.may_include(namespace)
                    || targets.may_include(home)
            })
        };
        let homes = self
            .found
            .operators
            .iter()
            .filter(|(home, other)| home != namespace && other == package);
        match homes.map(|(home, _)| home).find(overlaps) {
            Some(home) => refuse(
                "InstalledElsewhere",
                format!(
                    "{package} is installed in namespace {home}, and serves some of the same namespaces"
                ),
            ),
            None => Ok(()),
        }
    }

    fn catalog(&self) -> Result<Option<Write>, Conflict> {
        let (Some(declared), live) = (&self.desired.catalog, &self.found.catalog) else {
            return Ok(None);
        };
        let mut object = self.object(OLM, "CatalogSource", text(&declared["name"]));
        object["spec"] = declared["spec"].clone();
        if live.is_null() || self.may_take(&live["metadata"]) {
            let is_due = self.is_new_revision() || differing(&object, live).is_some();
            return Ok(is_due.then(|| Write {
                action: Action::Apply,
                object,
                is_new: live.is_null(),
            }));
        }
        match differing(&json!({"spec": declared["spec"]}), live) {
            Some(fields) => refuse(
                "CatalogSourceDiffers",
                format!(
                    "CatalogSource {} differs in {fields}. Make them agree, or use another name.",
                    name_of(live)
                ),
            ),
            None => Ok(None),
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Uninstall => "uninstall",
            _ if self.is_new => "create",
            _ => "update",
        };
        write!(f, "{verb} {} {}", text(&self.object["kind"]), name_of(&self.object))
    }
}

/// The first few fields that `declared` sets, and `live` has otherwise.
fn differing(declared: &Value, live: &Value) -> Option<String> {
    let paths: Vec<_> = differences(declared, live, &Value::Null)
        .into_iter()
        .take(3)
        .map(|found| found.path)
        .collect();
    (!paths.is_empty()).then(|| paths.join(", "))
}

fn refuse<T>(reason: &'static str, message: String) -> Result<T, Conflict> {
    Err(Conflict { reason, message })
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn metadata_of(object: &Value) -> ObjectMeta {
    serde_json::from_value(object["metadata"].clone()).unwrap_or_default()
}
