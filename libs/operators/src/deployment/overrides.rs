//! The Subscription's annotation that changes one Deployment or one container, which `spec.config` cannot.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use towline_documents::json::{items, list, section, text};
use towline_documents::{Budget, Limits};
use towline_kube_types::olm::DEPLOYMENTS_ANNOTATION;

use crate::{Component, Csv};

const LIMITS: Limits = Limits::small(4);

/// By the name of the Deployment.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Overrides(BTreeMap<String, DeploymentOverride>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct DeploymentOverride {
    replicas: Option<u16>,
    #[serde(default)]
    containers: BTreeMap<String, ContainerOverride>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ContainerOverride {
    resources: Option<BTreeMap<Bound, BTreeMap<String, Value>>>,
    args: Option<Vec<String>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Bound {
    Limits,
    Requests,
}

impl Overrides {
    /// Reads a Subscription's annotation. A name that the CSV lacks is an error, because a typo would otherwise go unseen.
    pub(super) fn read(csv: &Csv, subscription: &Component) -> Result<Self, String> {
        let fault = |cause: String| {
            format!(
                "the annotation {DEPLOYMENTS_ANNOTATION} of Subscription {}: {cause:.500}",
                subscription.name()
            )
        };
        let Some(written) = subscription.annotation(DEPLOYMENTS_ANNOTATION) else {
            return Ok(Self::default());
        };
        let value = Budget::new(LIMITS).yaml(written).map_err(|error| fault(error.to_string()))?;
        let overrides: Option<Self> =
            serde_path_to_error::deserialize(value).map_err(|error| fault(error.to_string()))?;
        let overrides = overrides.unwrap_or_default();
        for (name, wanted) in &overrides.0 {
            let Some(spec) =
                csv.deployment(name).map(towline_kube_types::unparsed::JsonText::value)
            else {
                let known: Vec<_> = csv
                    .spec
                    .install
                    .spec
                    .deployments
                    .iter()
                    .map(|deployment| &*deployment.name)
                    .collect();
                return Err(fault(format!(
                    "there is no Deployment {name:.253}; this CSV has {}",
                    known.join(", ")
                )));
            };
            let known: Vec<_> = items(&spec["template"]["spec"]["containers"])
                .iter()
                .map(|container| text(&container["name"]))
                .collect();
            if let Some(container) =
                wanted.containers.keys().find(|container| !known.contains(&container.as_str()))
            {
                return Err(fault(format!(
                    "Deployment {name} has no container {container:.63}; it has {}",
                    known.join(", ")
                )));
            }
        }
        Ok(overrides)
    }

    pub(super) fn apply(&self, deployment: &str, spec: &mut Value) {
        let Some(wanted) = self.0.get(deployment) else { return };
        if let Some(replicas) = wanted.replicas {
            spec["replicas"] = replicas.into();
        }
        for container in list(section(section(spec, "template"), "spec"), "containers") {
            let Some(ContainerOverride { resources, args }) =
                wanted.containers.get(text(&container["name"]))
            else {
                continue;
            };
            for (field, value) in [("resources", json!(resources)), ("args", json!(args))] {
                if !value.is_null() {
                    container[field] = value;
                }
            }
        }
    }
}
