use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::Value;
use towline_documents::json::{items, text};

/// Whether a part of an operator has been seen to run. A worse one is greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Readiness {
    /// It has.
    Ready,
    /// It has not yet, for this reason.
    Waiting(String),
    /// Kubernetes has given up waiting for it.
    Stalled(String),
}

impl Readiness {
    /// That of a Deployment with this status.
    pub fn of(deployment: &ObjectMeta, status: &Value) -> Self {
        let name = deployment.name.as_deref().unwrap_or_default();
        let condition = |type_: &str| {
            items(&status["conditions"])
                .iter()
                .find(|condition| condition["type"] == type_)
                .unwrap_or(&Value::Null)
        };
        let count = |field: &str| status[field].as_i64().unwrap_or_default();
        let waiting = |cause: &str| {
            Self::Waiting(format!("waiting for Deployment {name} to become ready: {cause:.500}"))
        };
        if Some(count("observedGeneration")) < deployment.generation {
            waiting("its new spec has not been seen yet")
        } else if condition("Progressing")["reason"] == "ProgressDeadlineExceeded" {
            Self::Stalled(format!(
                "Deployment {name} has exceeded its progress deadline; look at its pods"
            ))
        } else if count("replicas") > count("updatedReplicas") {
            waiting("it still has outdated pods")
        } else if condition("Available")["status"] != "True" {
            let causes =
                ["ReplicaFailure", "Available"].map(|type_| text(&condition(type_)["message"]));
            waiting(
                causes.into_iter().find(|cause| !cause.is_empty()).unwrap_or("it is not available"),
            )
        } else {
            Self::Ready
        }
    }
}
