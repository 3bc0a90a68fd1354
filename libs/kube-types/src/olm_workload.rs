//! OLM's own programs: in the cluster that they manage, or in a control-plane namespace of HyperShift.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

/// The Deployment of the program that installs operators.
pub const CATALOG_OPERATOR: &str = "catalog-operator";
/// The Deployment of the program that runs them.
pub const OLM_OPERATOR: &str = "olm-operator";
/// The Deployment of the program that serves PackageManifests, and its Service.
pub const PACKAGESERVER: &str = "packageserver";
/// Selects the pods whose containers may still run.
pub const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Selects the pods of one of those Deployments.
pub fn pod_label(deployment: &str) -> String {
    format!("app={deployment}")
}

/// A Deployment, with only its replica counts and what its containers run.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, kube::Resource)]
#[resource(inherit = Deployment)]
#[serde(default)]
pub struct OlmDeployment {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Spec {
    replicas: Option<i32>,
    template: Template,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
struct Status {
    replicas: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Template {
    spec: Containers,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Containers {
    containers: Vec<Program>,
}

/// What one container runs.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Program {
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Variable>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

impl Program {
    /// The words of its command line, including those of a script that a shell is given.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.command.iter().chain(&self.args).flat_map(|word| word.split_whitespace())
    }

    /// `towline run` takes OLM's flags, so that it can run in OLM's own Deployment. OLM has no subcommand.
    fn is_towline(&self) -> bool {
        let image = self.image.rsplit('/').next().unwrap_or_default();
        image.split([':', '@']).next() == Some("towline")
            || self.words().next() == Some("run")
            || self
                .words()
                .zip(self.words().skip(1))
                .any(|(program, subcommand)| program.ends_with("towline") && subcommand == "run")
    }

    /// HyperShift runs one OLM for each guest, and gives it the guest's kubeconfig.
    fn has_kubeconfig(&self) -> bool {
        // Of OLM's programs, only olm-operator reads the variable.
        let is_olm_operator =
            self.words().next().is_some_and(|program| program.rsplit('/').next() == Some("olm"));
        is_olm_operator
            && self
                .env
                .iter()
                .any(|variable| variable.name == "KUBECONFIG" && !variable.value.is_empty())
            || self.words().any(|word| {
                let flag = word.trim_start_matches('-');
                flag != word
                    && (flag == "kubeconfig"
                        || flag.strip_prefix("kubeconfig=").is_some_and(|path| !path.is_empty()))
            })
    }

    fn rules_out_olm(&self) -> bool {
        self.is_towline() || self.has_kubeconfig()
    }
}

/// Whether a pod of that Deployment is OLM, at work on the cluster that the pod runs in.
pub fn manages_own_cluster(pod: &PodSpec) -> bool {
    !pod.containers.iter().any(|container| {
        let program = Program {
            image: container.image.clone().unwrap_or_default(),
            command: container.command.clone().unwrap_or_default(),
            args: container.args.clone().unwrap_or_default(),
            env: container
                .env
                .iter()
                .flatten()
                .map(|variable| Variable {
                    name: variable.name.clone(),
                    value: variable.value.clone().unwrap_or_default(),
                })
                .collect(),
        };
        program.rules_out_olm()
    })
}

impl OlmDeployment {
    /// Whether it has pods, or is about to.
    pub fn wants_pods(&self) -> bool {
        self.spec.replicas != Some(0) || self.status.replicas.unwrap_or_default() > 0
    }

    /// Whether its pods are OLM, at work on the cluster that they run in.
    pub fn manages_own_cluster(&self) -> bool {
        !self.spec.template.spec.containers.iter().any(Program::rules_out_olm)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn neither_towline_nor_the_olm_of_a_hosted_cluster_counts_as_this_clusters_olm() {
        for (image, command, args, expected) in [
            ("quay.io/olm", vec!["/bin/catalog"], vec!["--namespace", "olm"], true),
            ("towline.example/towline/olm:1", vec![], vec!["--namespace", "towline"], true),
            ("olm", vec!["/bin/catalog"], vec!["--kubeconfig="], true),
            ("olm", vec!["/bin/catalog"], vec!["--kubeconfig", "/etc/guest"], false),
            ("olm", vec!["/bin/catalog"], vec!["-kubeconfig=/etc/guest"], false),
            ("example.com/towline@sha256:00", vec![], vec![], false),
            ("mirror/renamed", vec![], vec!["run", "--namespace", "olm"], false),
            ("mirror/renamed", vec!["sh", "-c"], vec!["exec /bin/towline run"], false),
        ] {
            let pod = json!({"containers": [{"name": "c", "image": image, "command": command, "args": args}]});
            let deployment: OlmDeployment =
                serde_json::from_value(json!({"spec": {"template": {"spec": pod}}})).unwrap();
            assert_eq!(deployment.manages_own_cluster(), expected, "{pod}");
            assert_eq!(manages_own_cluster(&serde_json::from_value(pod).unwrap()), expected);
        }
        for (program, path, expected) in [
            ("/bin/olm", "/guest", false),
            ("/bin/olm", "", true),
            ("/bin/catalog", "/guest", true),
        ] {
            let pod = json!({"containers": [{"name": "c", "command": [program], "env": [{"name": "KUBECONFIG", "value": path}]}]});
            assert_eq!(
                manages_own_cluster(&serde_json::from_value(pod).unwrap()),
                expected,
                "{program} {path}"
            );
        }
    }
}
