//! The little that is cached of each object that operators need. No key of a Secret is kept.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DeploymentSpec;
use kube::Resource;
use kube::core::{DynamicResourceScope, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_documents::json::{items, text};
use towline_install_plan::crd::ALONGSIDE_PREFIX;
use towline_kube_types::olm::{CsvPhase, InstallPlanCondition, TOWLINE_PREFIX};
use towline_kube_types::unparsed::JsonText;

use crate::certificate::Certificate;
use crate::deployment::{self, Readiness};
use crate::{Kind, copies, digest, rules};

/// An object of any [`Kind`], reduced to its metadata and a few facts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Component {
    /// Its metadata, without the annotations that nothing reads.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// What is known of the rest.
    #[serde(skip_deserializing)]
    pub facts: Facts,
    /// Its conditions, without the times that change by themselves.
    #[serde(skip_deserializing)]
    pub conditions: Vec<InstallPlanCondition>,
    /// The rest, until [`Self::summarise`] is called.
    #[serde(flatten)]
    body: Map<String, Value>,
}

/// What is known of an object besides its metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "each variant's description covers its fields")]
pub enum Facts {
    /// Nothing.
    #[default]
    None,
    /// A digest of the fields that must be as they were written.
    Content(String),
    /// A binding's role, and the namespace and name of each ServiceAccount among its subjects.
    Binding { role: String, accounts: Vec<(String, String)> },
    /// Digests of a Service's selector, and of each of its ports.
    Service { selector: String, ports: Vec<String> },
    /// A Deployment's spec, and how far its pods have come.
    Deployment { spec: JsonText<DeploymentSpec>, readiness: Readiness },
    /// The public part of a Secret with a sound serving certificate.
    Certificate(Certificate),
    /// A digest of a copied CSV, and its phase if its status says that it is a copy.
    Copy { content: String, phase: CsvPhase },
    /// What a Subscription says about its operator.
    Subscription(Box<Subscribed>),
    /// The name and value of each variable that OpenShift's cluster-wide proxy sets.
    Proxy(Vec<(&'static str, String)>),
}

/// What a Subscription says about its operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Subscribed {
    /// Its package.
    pub package: String,
    /// The CSV that exists.
    pub installed: String,
    /// Its latest InstallPlan.
    pub plan: String,
    /// Its `spec.config`.
    pub config: JsonText<()>,
}

impl Resource for Component {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        <&str>::from(kind).into()
    }
    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.api_version().split_once('/').map_or("", |(group, _)| group).into()
    }
    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.api_version().rsplit('/').next().unwrap_or_default().into()
    }
    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Component {
    /// The summary of a whole object.
    pub fn of(kind: Kind, object: &Value) -> Self {
        let mut component = Self::deserialize(object).unwrap_or_default();
        component.summarise(kind);
        component
    }

    /// Reduces an object that has just been decoded.
    pub fn summarise(&mut self, kind: Kind) {
        let body = Value::Object(std::mem::take(&mut self.body));
        self.facts = Facts::of(kind, &self.metadata, &body);
        if matches!(kind, Kind::ApiService | Kind::Deployment | Kind::Subscription) {
            let conditions = items(&body["status"]["conditions"]).iter();
            let conditions = conditions
                .filter_map(|condition| InstallPlanCondition::deserialize(condition).ok());
            self.conditions = conditions
                .map(|condition| InstallPlanCondition { last_update_time: None, ..condition })
                .collect();
        }
        let kept = match kind {
            Kind::CustomResourceDefinition => Some(ALONGSIDE_PREFIX),
            Kind::Subscription => Some(TOWLINE_PREFIX),
            _ => None,
        };
        self.metadata.annotations.take_if(|annotations| {
            annotations.retain(|key, _| kept.is_some_and(|prefix| key.starts_with(prefix)));
            annotations.is_empty()
        });
        if kind == Kind::ClusterServiceVersion {
            // There is a copy in every namespace, and its digest covers its labels.
            self.metadata.labels.iter_mut().for_each(|labels| {
                labels.retain(|key, _| Some(key.as_str()) == kind.watched_label())
            });
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Its namespace, which is empty if it is cluster-scoped.
    pub fn home(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        value_of(self.metadata.labels.as_ref(), key)
    }

    /// The value of one of the annotations that are kept.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        value_of(self.metadata.annotations.as_ref(), key)
    }

    /// What it says about its operator, if it is a Subscription.
    pub fn subscribed(&self) -> Option<&Subscribed> {
        if let Facts::Subscription(subscribed) = &self.facts { Some(subscribed) } else { None }
    }

    /// The same without its conditions and its resource version, whose changes then make no difference.
    #[must_use]
    pub fn without_status(&self) -> Self {
        let metadata = ObjectMeta { resource_version: None, ..self.metadata.clone() };
        Self { metadata, facts: self.facts.clone(), ..Self::default() }
    }

    /// Why it is not available, if it is an APIService.
    pub fn unavailability(&self) -> Option<&str> {
        match self.conditions.iter().find(|condition| condition.type_ == "Available") {
            Some(condition) => (condition.status != "True").then_some(&condition.message),
            None => Some("it has not been checked yet"),
        }
    }
}

pub(crate) fn value_of<'a>(
    map: Option<&'a BTreeMap<String, String>>,
    key: &str,
) -> Option<&'a str> {
    Some(map?.get(key)?)
}

impl Facts {
    fn of(kind: Kind, metadata: &ObjectMeta, body: &Value) -> Self {
        let (spec, status) = (&body["spec"], &body["status"]);
        let owned = |value: &Value| text(value).to_owned();
        match kind {
            Kind::ApiService => Self::Content(digest(&[&spec["service"], &spec["caBundle"]])),
            Kind::ClusterRole if body["aggregationRule"].is_object() => {
                Self::Content(digest(&body["aggregationRule"]))
            }
            Kind::ClusterRole | Kind::Role => {
                Self::Content(rules::content(&Vec::deserialize(&body["rules"]).unwrap_or_default()))
            }
            Kind::ClusterRoleBinding | Kind::RoleBinding => {
                let accounts = items(&body["subjects"])
                    .iter()
                    .filter(|subject| subject["kind"] == "ServiceAccount");
                Self::Binding {
                    role: format!(
                        "{}/{}",
                        text(&body["roleRef"]["kind"]),
                        text(&body["roleRef"]["name"])
                    ),
                    accounts: accounts
                        .map(|account| (owned(&account["namespace"]), owned(&account["name"])))
                        .collect(),
                }
            }
            Kind::ClusterServiceVersion => Self::Copy {
                content: copies::content(metadata, &digest(spec)),
                phase: if status["reason"] == copies::COPIED {
                    text(&status["phase"]).into()
                } else {
                    CsvPhase::Unset
                },
            },
            Kind::Deployment => Self::Deployment {
                spec: JsonText::new(spec),
                readiness: Readiness::of(metadata, status),
            },
            Kind::MutatingWebhookConfiguration | Kind::ValidatingWebhookConfiguration => {
                Self::Content(digest(&body["webhooks"][0]["clientConfig"]["caBundle"]))
            }
            Kind::Proxy => {
                let values =
                    deployment::PROXY_VARIABLES.map(|(name, field)| (name, owned(&status[field])));
                Self::Proxy(values.into_iter().filter(|(_, value)| !value.is_empty()).collect())
            }
            Kind::Secret => Certificate::of_secret(metadata, &body["data"])
                .map_or(Self::None, Self::Certificate),
            Kind::Service => Self::Service {
                selector: digest(&spec["selector"]),
                ports: items(&spec["ports"])
                    .iter()
                    .map(|port| json!([port["port"], port["targetPort"]]).to_string())
                    .collect(),
            },
            Kind::Subscription => Self::Subscription(Box::new(Subscribed {
                package: owned(&spec["name"]),
                installed: owned(&status["installedCSV"]),
                plan: owned(&status["installPlanRef"]["name"]),
                config: JsonText::new(&spec["config"]),
            })),
            _ => Self::None,
        }
    }

    /// Whether a live object with these facts has all that `wanted` asks for.
    pub(crate) fn include(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (_, Self::None) => true,
            (
                Self::Binding { role, accounts },
                Self::Binding { role: wanted, accounts: needed },
            ) => role == wanted && needed.iter().all(|account| accounts.contains(account)),
            (
                Self::Service { selector, ports },
                Self::Service { selector: wanted, ports: needed },
            ) => selector == wanted && needed.iter().all(|port| ports.contains(port)),
            (Self::Deployment { spec, .. }, Self::Deployment { spec: wanted, .. }) => {
                deployment::has_same_trust_and_targets(&spec.value(), &wanted.value())
            }
            _ => self == wanted,
        }
    }
}
