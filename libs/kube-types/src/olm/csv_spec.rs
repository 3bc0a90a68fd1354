//! The whole spec of a ClusterServiceVersion. What only consoles show is described for the CRD, and is not read.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::api::apps::v1::DeploymentSpec;
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Icon;
use crate::unparsed::{JsonText, Unread};

api_structs! {
    /// All that it takes to run one version of an operator.
    pub struct CsvSpec {
        /// The operator's version.
        pub version: String,
        /// The CSV that is retired for this one.
        pub replaces: String,
        /// The oldest Kubernetes that it runs on.
        pub min_kube_version: String,
        /// Its Deployments and their rights.
        pub install: InstallStrategy,
        /// The sets of target namespaces that it can serve.
        pub install_modes: Vec<InstallMode>,
        /// The CRDs that it owns and requires.
        pub customresourcedefinitions: ApiDefinitions,
        /// The aggregated APIs that it owns and requires.
        pub apiservicedefinitions: ApiDefinitions,
        /// Other kinds that the cluster must serve.
        #[serde(rename = "nativeAPIs")]
        pub native_apis: Vec<NativeApi>,
        /// Its admission and conversion webhooks.
        pub webhookdefinitions: Vec<WebhookDefinition>,
        annotations: Unread<BTreeMap<String, String>>,
        cleanup: Unread<Cleanup>,
        description: Unread<String>,
        display_name: Unread<String>,
        icon: Unread<Vec<Icon>>,
        keywords: Unread<Vec<String>>,
        labels: Unread<BTreeMap<String, String>>,
        links: Unread<Vec<Link>>,
        maintainers: Unread<Vec<Maintainer>>,
        maturity: Unread<String>,
        provider: Unread<Link>,
        related_images: Unread<Vec<RelatedImage>>,
        release: Unread<String>,
        selector: Unread<LabelSelector>,
        skips: Unread<Vec<String>>,
    }

    /// How an operator is run.
    pub struct InstallStrategy {
        /// Only `deployment` is known.
        pub strategy: String,
        /// What is run.
        pub spec: DeploymentStrategy,
    }

    /// An operator's Deployments, and the rights that their accounts need.
    pub struct DeploymentStrategy {
        /// The Deployments.
        pub deployments: Vec<CsvDeployment>,
        /// Rights in its own namespace and in each target.
        pub permissions: Vec<Permission>,
        /// Rights in the whole cluster.
        pub cluster_permissions: Vec<Permission>,
    }

    /// One Deployment of an operator.
    pub struct CsvDeployment {
        /// Its name.
        pub name: String,
        /// Its labels.
        pub label: BTreeMap<String, String>,
        /// Its spec.
        pub spec: JsonText<DeploymentSpec>,
    }

    /// Rights that one ServiceAccount needs.
    pub struct Permission {
        /// The account, in the CSV's namespace.
        pub service_account_name: String,
        /// The rights.
        pub rules: Vec<PolicyRule>,
    }

    /// Whether an operator can serve one sort of OperatorGroup.
    pub struct InstallMode {
        /// `OwnNamespace`, `SingleNamespace`, `MultiNamespace` or `AllNamespaces`.
        #[serde(rename = "type")]
        pub type_: String,
        /// Whether it can.
        pub supported: bool,
    }

    /// The APIs of one sort that a CSV names.
    pub struct ApiDefinitions {
        /// What it provides.
        pub owned: Vec<ApiDefinition>,
        /// What it needs.
        pub required: Vec<ApiDefinition>,
    }

    /// One version of a CRD or of an aggregated API.
    pub struct ApiDefinition {
        /// `<plural>.<group>` for a CRD; the plural for an aggregated API.
        pub name: String,
        /// The API version.
        pub version: String,
        /// The kind.
        pub kind: String,
        /// The group of an aggregated API.
        pub group: String,
        /// The Deployment that serves an aggregated API.
        pub deployment_name: String,
        /// The port on which it does.
        pub container_port: Option<i32>,
        action_descriptors: Unread<Vec<Descriptor>>,
        description: Unread<String>,
        display_name: Unread<String>,
        resources: Unread<Vec<OperandKind>>,
        spec_descriptors: Unread<Vec<Descriptor>>,
        status_descriptors: Unread<Vec<Descriptor>>,
    }

    /// A kind that the cluster must serve.
    pub struct NativeApi {
        /// Its group.
        pub group: String,
        /// Its version.
        pub version: String,
        /// The kind.
        pub kind: String,
    }

    /// One admission or conversion webhook.
    pub struct WebhookDefinition {
        /// The webhook's name, and the start of its configuration's name.
        pub generate_name: String,
        /// What it does.
        #[serde(rename = "type")]
        pub type_: WebhookType,
        /// The Deployment that serves it.
        pub deployment_name: String,
        /// The port of its Service.
        pub container_port: Option<i32>,
        /// The port of its pods.
        pub target_port: Option<IntOrString>,
        /// The requests that it examines.
        pub rules: Vec<RuleWithOperations>,
        /// What happens when it does not answer.
        pub failure_policy: Option<String>,
        /// Whether other versions of a resource match too.
        pub match_policy: Option<String>,
        /// The objects that it examines.
        pub object_selector: Option<LabelSelector>,
        /// Whether it changes anything else.
        pub side_effects: Option<String>,
        /// How long it may take.
        pub timeout_seconds: Option<i32>,
        /// The versions of the review that it understands.
        pub admission_review_versions: Vec<String>,
        /// Whether a mutating webhook is called again after others.
        pub reinvocation_policy: Option<String>,
        /// The path of its URL.
        pub webhook_path: Option<String>,
        /// The CRDs whose objects it converts.
        #[serde(rename = "conversionCRDs")]
        pub conversion_crds: Vec<String>,
    }

    /// A request to delete an operator's resources with it, which OLM never implemented.
    pub struct Cleanup {
        enabled: bool,
    }

    /// A web page.
    pub struct Link {
        /// Its name.
        pub name: String,
        /// Its address.
        pub url: String,
    }

    /// Who looks after an operator.
    pub struct Maintainer {
        name: String,
        email: String,
    }

    /// An image that an operator uses.
    pub struct RelatedImage {
        name: String,
        image: String,
    }

    /// A kind that an operator makes for one of its resources.
    pub struct OperandKind {
        name: String,
        kind: String,
        version: String,
    }

    /// How a console shows one field or action.
    pub struct Descriptor {
        path: String,
        display_name: String,
        description: String,
        value: String,
        #[serde(rename = "x-descriptors")]
        x_descriptors: Vec<String>,
    }
}

open_enum! {
    /// What a webhook does.
    WebhookType {
        /// It accepts or refuses requests.
        ValidatingAdmissionWebhook,
        /// It changes requests.
        MutatingAdmissionWebhook,
        /// It converts objects between the versions of a CRD.
        ConversionWebhook,
    }
}
