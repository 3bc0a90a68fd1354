//! The names, columns, required fields and defaults of each of OLM's CRDs.

use serde_json::{Value, json};

use super::Definition;

const PLAIN: Definition = Definition {
    is_namespaced: true,
    short_names: &[],
    older_version: None,
    columns: &[],
    required: &[],
    embedded: &[],
    keywords: || Value::Null,
};

const CONDITION: &str = "lastTransitionTime message reason status type";

pub(super) const CATALOG_SOURCE: Definition = Definition {
    short_names: &["catsrc"],
    columns: &[
        ["Display", "string", ".spec.displayName"],
        ["Type", "string", ".spec.sourceType"],
        ["Publisher", "string", ".spec.publisher"],
        ["Age", "date", ".metadata.creationTimestamp"],
    ],
    required: &[
        ("", "metadata spec"),
        ("spec", "sourceType"),
        ("spec.grpcPodConfig.extractContent", "catalogDir"),
        ("spec.icon", "base64data mediatype"),
        ("status.conditions[]", CONDITION),
        ("status.configMapReference", "name namespace"),
        ("status.connectionState", "lastObservedState"),
    ],
    embedded: &["spec.grpcPodConfig.affinity", "spec.grpcPodConfig.tolerations"],
    keywords: || {
        json!({
            "spec.grpcPodConfig.securityContextConfig": {"enum": ["legacy", "restricted"]},
            "status.conditions": {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
        })
    },
    ..PLAIN
};

pub(super) const CSV: Definition = Definition {
    short_names: &["csv", "csvs"],
    columns: &[
        ["Display", "string", ".spec.displayName"],
        ["Version", "string", ".spec.version"],
        ["Release", "string", ".spec.release"],
        ["Replaces", "string", ".spec.replaces"],
        ["Phase", "string", ".status.phase"],
    ],
    required: &[
        ("", "metadata spec"),
        ("spec", "displayName install"),
        ("spec.apiservicedefinitions.owned[]", "group kind name version"),
        ("spec.apiservicedefinitions.required[]", "group kind name version"),
        ("spec.customresourcedefinitions.owned[]", "kind name version"),
        ("spec.customresourcedefinitions.required[]", "kind name version"),
        ("spec.install", "strategy"),
        ("spec.install.spec", "deployments"),
        ("spec.install.spec.clusterPermissions[]", "rules serviceAccountName"),
        ("spec.install.spec.deployments[]", "name spec"),
        ("spec.install.spec.deployments[].spec", "selector template"),
        ("spec.install.spec.permissions[]", "rules serviceAccountName"),
        ("spec.installModes[]", "supported type"),
        ("spec.nativeAPIs[]", "group kind version"),
        ("spec.webhookdefinitions[]", "admissionReviewVersions generateName sideEffects type"),
        ("status.requirementStatus[]", "group kind message name status version"),
        ("status.requirementStatus[].dependents[]", "group kind status version"),
    ],
    embedded: &["spec.install.spec.deployments[].spec"],
    keywords: || {
        json!({
            "spec.webhookdefinitions[].containerPort": {"default": 443, "minimum": 1, "maximum": 65535},
            "spec.webhookdefinitions[].type": {
                "enum": ["ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", "ConversionWebhook"],
            },
        })
    },
    ..PLAIN
};

pub(super) const INSTALL_PLAN: Definition = Definition {
    short_names: &["ip"],
    columns: &[
        ["CSV", "string", ".spec.clusterServiceVersionNames[0]"],
        ["Approval", "string", ".spec.approval"],
        ["Approved", "boolean", ".spec.approved"],
    ],
    required: &[
        ("", "metadata spec"),
        ("spec", "approval approved clusterServiceVersionNames"),
        ("status", "catalogSources phase"),
        ("status.bundleLookups[]", "catalogSourceRef identifier path replaces"),
        ("status.bundleLookups[].conditions[]", "status type"),
        ("status.plan[]", "resolving resource status"),
        ("status.plan[].resource", "group kind name sourceName sourceNamespace version"),
    ],
    ..PLAIN
};

pub(super) const OLM_CONFIG: Definition = Definition {
    is_namespaced: false,
    required: &[("", "metadata"), ("status.conditions[]", CONDITION)],
    ..PLAIN
};

pub(super) const OPERATOR_CONDITION: Definition = Definition {
    short_names: &["condition"],
    older_version: Some("v1"),
    required: &[
        ("", "metadata"),
        ("spec.conditions[]", CONDITION),
        ("spec.overrides[]", "message reason status type"),
        ("status.conditions[]", CONDITION),
    ],
    ..PLAIN
};

pub(super) const OPERATOR_GROUP: Definition = Definition {
    short_names: &["og"],
    older_version: Some("v1alpha2"),
    required: &[("", "metadata"), ("status", "lastUpdated"), ("status.conditions[]", CONDITION)],
    keywords: || {
        json!({
            "spec": {"default": {"upgradeStrategy": "Default"}},
            "spec.upgradeStrategy": {"default": "Default", "enum": ["Default", "TechPreviewUnsafeFailForward"]},
        })
    },
    ..PLAIN
};

pub(super) const OPERATOR: Definition = Definition {
    is_namespaced: false,
    required: &[
        ("status.components", "labelSelector"),
        ("status.components.refs[].conditions[]", "status type"),
    ],
    ..PLAIN
};

pub(super) const SUBSCRIPTION: Definition = Definition {
    short_names: &["sub", "subs"],
    columns: &[
        ["Package", "string", ".spec.name"],
        ["Source", "string", ".spec.source"],
        ["Channel", "string", ".spec.channel"],
    ],
    required: &[
        ("", "metadata spec"),
        ("spec", "name source sourceNamespace"),
        ("status", "lastUpdated"),
        ("status.catalogHealth[]", "catalogSourceRef healthy lastUpdated"),
        ("status.conditions[]", "status type"),
        ("status.installplan", "apiVersion kind name uuid"),
    ],
    embedded: &[
        "spec.config.affinity",
        "spec.config.env",
        "spec.config.envFrom",
        "spec.config.resources",
        "spec.config.tolerations",
        "spec.config.volumeMounts",
        "spec.config.volumes",
    ],
    ..PLAIN
};
