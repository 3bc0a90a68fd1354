//! `FleetSubscription`: one operator in every guest that a selector chooses.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{GuestList, ListedGuest, RolloutLimits};
use crate::api_structs::Always;

/// On what a FleetSubscription makes or adopts in a guest: its name, which survives a restore as a UID would not.
pub const FLEET_SUBSCRIPTION_LABEL: &str = "towline.dev/fleet-subscription";
/// On what `towline install` makes in one cluster: the package.
pub const INSTALLED_FOR_LABEL: &str = "towline.dev/installed-for";

/// Installs one operator in some guests.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(derive = "PartialEq")]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "FleetSubscription",
    doc = "Installs one operator in some guests. Deleting it, or deselecting a guest, removes nothing.",
    category = "towline",
    status = "FleetSubscriptionStatus",
    printcolumn = r#"{"name":"Package","type":"string","jsonPath":".spec.subscription.spec.name"}"#,
    printcolumn = r#"{"name":"Guests","type":"integer","jsonPath":".status.guests"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct FleetSubscriptionSpec {
    /// The Guests, by label. Empty means all.
    pub guest_selector: LabelSelector,
    /// The operator's namespace in each guest, which is made where it is missing.
    pub namespace: NamespaceTemplate,
    /// The OperatorGroup to make there, or that an existing one must agree with. Without it, any existing one is used,
    /// and a new one targets all namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_group: Option<OperatorGroupTemplate>,
    /// A CatalogSource to make there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_source: Option<CatalogSourceTemplate>,
    /// The Subscription.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.spec.name)", "message": "spec.name must name the package"},
        {"rule": "self.spec.name == oldSelf.spec.name", "message": "the package cannot change; make another FleetSubscription"},
    ]))]
    pub subscription: SubscriptionTemplate,
    /// What to do about a Subscription to the package that the namespace has already.
    #[serde(default)]
    pub adopt: Adopt,
    /// Present, or Absent to uninstall the operator.
    #[serde(default)]
    pub state: DesiredState,
    /// Differences for some guests. The first that selects a guest is merged in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub overrides: Vec<FleetOverride>,
    /// Limits how many guests change at once, by default 10%, and how many may fail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutLimits>,
    /// How long a guest's change may take before it counts as failed. The default is 15m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// Lets no further guest change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

/// A namespace in a guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceTemplate {
    /// Its name, which cannot change.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "the namespace cannot change; make another FleetSubscription"},
    ]))]
    pub name: String,
    /// Labels that it should have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// Differences for some guests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetOverride {
    /// Which of the selected Guests, by label.
    pub guest_selector: LabelSelector,
    /// Merged into spec.subscription. It cannot change the package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscription: Option<SubscriptionTemplate>,
    /// Merged into spec.catalogSource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_source: Option<CatalogSourceTemplate>,
    /// In place of spec.state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<DesiredState>,
}

/// When a Subscription that somebody else has made is taken over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Adopt {
    /// If the declared fields agree with it already.
    #[default]
    IfMatching,
    /// Never. The guest reports a conflict.
    Never,
    /// Always. The declared fields are overwritten.
    Always,
}

/// Whether an operator should be installed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DesiredState {
    /// It should.
    #[default]
    Present,
    /// It is uninstalled, if this FleetSubscription has made or adopted its Subscription.
    Absent,
}

/// The derived schema of a map has `additionalProperties`, with which Kubernetes prunes the fields of nested objects.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

api_structs! {
    /// The spec of an OperatorGroup.
    pub struct OperatorGroupTemplate {
        /// The namespaces that the operator serves. Empty means all.
        #[schemars(length(max = 1000))]
        pub target_namespaces: Vec<String>,
        /// The ServiceAccount that installs it.
        pub service_account_name: String,
        /// Default or TechPreviewUnsafeFailForward.
        pub upgrade_strategy: String,
    }

    /// A CatalogSource.
    pub struct CatalogSourceTemplate {
        /// Its name.
        #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
        pub name: String,
        /// Its spec.
        #[schemars(schema_with = "any_object")]
        pub spec: Option<Map<String, Value>>,
    }

    /// A Subscription. Only the fields that are given here are kept as they are given.
    pub struct SubscriptionTemplate {
        /// Its annotations, such as towline.dev/version.
        pub annotations: BTreeMap<String, String>,
        /// Its spec.
        pub spec: SubscriptionTemplateSpec,
    }

    /// The spec of a Subscription.
    pub struct SubscriptionTemplateSpec {
        /// The package, which cannot change.
        #[schemars(length(max = 253))]
        pub name: String,
        /// The channel.
        pub channel: String,
        /// The CatalogSource. The default is that of spec.catalogSource.
        pub source: String,
        /// Its namespace. The default is the operator's for spec.catalogSource, and otherwise the guest's global one.
        pub source_namespace: String,
        /// The bundle to install first.
        #[serde(rename = "startingCSV")]
        pub starting_csv: String,
        /// Automatic or Manual.
        #[schemars(pattern(r"^(Automatic|Manual)?$"))]
        pub install_plan_approval: String,
        /// Changes to the operator's Deployments.
        #[schemars(schema_with = "any_object")]
        pub config: Option<Map<String, Value>>,
    }

    /// Where the operator stands in the selected guests. Only the gate writes it.
    pub struct FleetSubscriptionStatus {
        /// The generation that this status is about.
        pub observed_generation: i64,
        /// Ready, Progressing and Overlapping.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
        pub conditions: Always<Vec<Condition>>,
        /// How many guests it selects.
        pub guests: i64,
        /// How many of them have this generation, with their operator running or, where that is asked for, gone.
        pub ready: i64,
        /// The ten most common versions.
        pub versions: Vec<VersionCount>,
        /// Guests that are changing, or wait for their turn or for approval.
        pub progressing: GuestList,
        /// Guests whose operator or change has failed.
        pub failed: GuestList,
        /// Guests that get no write, because something there disagrees.
        pub conflict: GuestList,
        /// Guests that are no longer selected, and still have its Subscription.
        pub deselected: GuestList,
        /// Guests that are paused, observed or unreachable, or have not reported on this generation.
        pub unknown: GuestList,
        /// The guests that count towards rollout.maxConcurrent.
        pub admitted: Vec<StartedChange>,
        /// The guests that count towards rollout.maxFailures, because a change failed and they have not been ready since.
        pub failures: Vec<ListedGuest>,
    }

    /// How many guests run one version.
    pub struct VersionCount {
        /// The version.
        pub version: Always<String>,
        /// How many run it.
        pub guests: i64,
    }

    /// A guest that may change, or is changing.
    pub struct StartedChange {
        /// NAMESPACE/NAME.
        pub guest: Always<String>,
        /// When the gate first saw it change, by the gate's clock.
        pub since: Option<Time>,
    }
}
