//! The kinds that a bundle may hold, and when each is written.

/// A group of steps that run side by side. Stages run in the order given here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// First, because later objects may be of these kinds.
    Crds,
    /// Before the objects that it owns, which need its UID.
    Csvs,
    /// Before token Secrets, which Kubernetes deletes while their account is absent.
    ServiceAccounts,
    /// Everything else.
    Objects,
    /// Before bindings: an account without the `bind` right can bind only roles that exist.
    Roles,
    /// Last, since they give the operator its rights.
    Bindings,
}

/// An installable kind. As in OLM, a manifest is matched on its kind alone.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    /// Such as `ConfigMap`.
    pub name: &'static str,
    /// Such as `configmaps`.
    pub plural: &'static str,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
    /// When it is written.
    pub stage: Stage,
    /// The API version that is used whatever the manifest says, as OLM's typed clients do.
    pub(crate) api_version: Option<&'static str>,
}

pub(crate) const CSV: &str = "ClusterServiceVersion";
pub(crate) const OLM: &str = "operators.coreos.com/v1alpha1";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";

const fn namespaced(
    name: &'static str,
    plural: &'static str,
    stage: Stage,
    api_version: Option<&'static str>,
) -> Kind {
    Kind { name, plural, namespaced: true, stage, api_version }
}

const fn global(
    name: &'static str,
    plural: &'static str,
    stage: Stage,
    api_version: Option<&'static str>,
) -> Kind {
    Kind { name, plural, namespaced: false, stage, api_version }
}

static KINDS: [Kind; 22] = [
    global("CustomResourceDefinition", "customresourcedefinitions", Stage::Crds, None),
    namespaced(CSV, "clusterserviceversions", Stage::Csvs, Some(OLM)),
    namespaced("ServiceAccount", "serviceaccounts", Stage::ServiceAccounts, Some("v1")),
    namespaced("Subscription", "subscriptions", Stage::Objects, Some(OLM)),
    namespaced("Secret", "secrets", Stage::Objects, Some("v1")),
    namespaced("ConfigMap", "configmaps", Stage::Objects, Some("v1")),
    namespaced("Service", "services", Stage::Objects, Some("v1")),
    namespaced("PrometheusRule", "prometheusrules", Stage::Objects, None),
    namespaced("ServiceMonitor", "servicemonitors", Stage::Objects, None),
    namespaced("PodDisruptionBudget", "poddisruptionbudgets", Stage::Objects, None),
    namespaced("VerticalPodAutoscaler", "verticalpodautoscalers", Stage::Objects, None),
    namespaced("NetworkPolicy", "networkpolicies", Stage::Objects, None),
    global("PriorityClass", "priorityclasses", Stage::Objects, None),
    global("ConsoleYAMLSample", "consoleyamlsamples", Stage::Objects, None),
    global("ConsoleQuickStart", "consolequickstarts", Stage::Objects, None),
    global("ConsoleCLIDownload", "consoleclidownloads", Stage::Objects, None),
    global("ConsoleLink", "consolelinks", Stage::Objects, None),
    global("ConsolePlugin", "consoleplugins", Stage::Objects, None),
    namespaced("Role", "roles", Stage::Roles, Some(RBAC)),
    global("ClusterRole", "clusterroles", Stage::Roles, Some(RBAC)),
    namespaced("RoleBinding", "rolebindings", Stage::Bindings, Some(RBAC)),
    global("ClusterRoleBinding", "clusterrolebindings", Stage::Bindings, Some(RBAC)),
];

impl Kind {
    /// The installable kind that a manifest or a step names.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = if name == "BundleSecret" { "Secret" } else { name };
        KINDS.iter().find(|kind| kind.name == name)
    }

    /// Whether an existing object is left as it is.
    pub fn is_create_only(&self) -> bool {
        self.api_version == Some(OLM)
    }

    /// Whether every object of this kind belongs to its bundle's CSV, and goes when that does.
    pub(crate) fn is_always_owned(&self) -> bool {
        self.stage == Stage::Objects && !self.is_create_only()
    }
}
