//! The kinds that a bundle may hold, and when each is written.

use std::borrow::Cow;

/// A group of steps that run side by side. Stages run in the order given here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// CRDs come first, because later objects may be of these kinds.
    Crds,
    /// CSVs come before the objects that they own, which need their UIDs.
    Csvs,
    /// Accounts come before token Secrets, which Kubernetes deletes while their account is absent.
    ServiceAccounts,
    /// Everything else.
    Objects,
    /// Roles come before bindings, because an account without the `bind` right can bind only roles that exist.
    Roles,
    /// Bindings come last, because they give the operator its rights.
    Bindings,
}

/// An installable kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Such as `ConfigMap`.
    pub name: &'static str,
    /// Such as `configmaps`.
    pub plural: Cow<'static, str>,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
    /// When it is written.
    pub stage: Stage,
    /// The API version that is used whatever the manifest says, as OLM's typed clients do.
    pub(crate) api_version: Option<&'static str>,
    /// Whether it is another API group's kind that only shares its name with one of Kubernetes' or OLM's.
    is_namesake: bool,
}

/// The label that names the CSV to which a cluster-scoped object belongs, or which last updated it.
pub const OWNER_LABEL: &str = "olm.owner";
/// Together these labels stand in for an owner reference, which a cluster-scoped object cannot have to a CSV.
pub const OWNER_LABELS: [&str; 3] = [OWNER_LABEL, "olm.owner.namespace", "olm.owner.kind"];

pub(crate) const CSV: &str = "ClusterServiceVersion";
pub(crate) const APIEXTENSIONS: &str = "apiextensions.k8s.io/v1";
pub(crate) const OLM: &str = "operators.coreos.com/v1alpha1";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";

const NAMESPACED: bool = true;
const GLOBAL: bool = false;

/// The name, plural, scope, stage and fixed API version of each installable kind.
static KINDS: [(&str, &str, bool, Stage, Option<&str>); 22] = [
    ("CustomResourceDefinition", "customresourcedefinitions", GLOBAL, Stage::Crds, None),
    (CSV, "clusterserviceversions", NAMESPACED, Stage::Csvs, Some(OLM)),
    ("ServiceAccount", "serviceaccounts", NAMESPACED, Stage::ServiceAccounts, Some("v1")),
    ("Subscription", "subscriptions", NAMESPACED, Stage::Objects, Some(OLM)),
    ("Secret", "secrets", NAMESPACED, Stage::Objects, Some("v1")),
    ("ConfigMap", "configmaps", NAMESPACED, Stage::Objects, Some("v1")),
    ("Service", "services", NAMESPACED, Stage::Objects, Some("v1")),
    ("PrometheusRule", "prometheusrules", NAMESPACED, Stage::Objects, None),
    ("ServiceMonitor", "servicemonitors", NAMESPACED, Stage::Objects, None),
    ("PodDisruptionBudget", "poddisruptionbudgets", NAMESPACED, Stage::Objects, None),
    ("VerticalPodAutoscaler", "verticalpodautoscalers", NAMESPACED, Stage::Objects, None),
    ("NetworkPolicy", "networkpolicies", NAMESPACED, Stage::Objects, None),
    ("PriorityClass", "priorityclasses", GLOBAL, Stage::Objects, None),
    ("ConsoleYAMLSample", "consoleyamlsamples", GLOBAL, Stage::Objects, None),
    ("ConsoleQuickStart", "consolequickstarts", GLOBAL, Stage::Objects, None),
    ("ConsoleCLIDownload", "consoleclidownloads", GLOBAL, Stage::Objects, None),
    ("ConsoleLink", "consolelinks", GLOBAL, Stage::Objects, None),
    ("ConsolePlugin", "consoleplugins", GLOBAL, Stage::Objects, None),
    ("Role", "roles", NAMESPACED, Stage::Roles, Some(RBAC)),
    ("ClusterRole", "clusterroles", GLOBAL, Stage::Roles, Some(RBAC)),
    ("RoleBinding", "rolebindings", NAMESPACED, Stage::Bindings, Some(RBAC)),
    ("ClusterRoleBinding", "clusterrolebindings", GLOBAL, Stage::Bindings, Some(RBAC)),
];

impl Kind {
    /// The installable kind that a manifest or a step names, by its API group and its name.
    pub fn of(group: &str, name: &str) -> Option<Self> {
        let name = if name == "BundleSecret" { "Secret" } else { name };
        let &(name, plural, namespaced, stage, api_version) =
            KINDS.iter().find(|(known, ..)| *known == name)?;
        // A CSV counts as OLM's kind whatever its group, because many published CSVs have a wrong one.
        let is_namesake = api_version.is_some() && name != CSV && is_custom_group(group);
        let stage = if is_namesake { Stage::Objects } else { stage };
        let api_version = api_version.filter(|_| !is_namesake);
        Some(Self { name, plural: plural.into(), namespaced, stage, api_version, is_namesake })
    }

    /// Whether it is the kind of this name that Kubernetes or OLM defines.
    pub fn is(&self, name: &str) -> bool {
        self.name == name && !self.is_namesake
    }

    /// Whether the plan goes on without an object of this kind that the API server finds invalid.
    ///
    /// OLM goes by the name alone, and writes an empty object of Kubernetes' kind in place of such a manifest. So
    /// bundles with invalid samples of their own `Secret` or `Role` have been published, and OLM installs them.
    pub fn is_optional(&self) -> bool {
        self.is_namesake
            && matches!(
                self.name,
                "Secret" | "ConfigMap" | "ServiceAccount" | "Role" | "ClusterRole"
            )
    }

    /// Whether OLM decodes its manifests into Go types.
    pub(crate) fn is_typed(&self) -> bool {
        self.api_version.is_some() || self.stage == Stage::Crds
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

/// Whether a CRD may define `group`. Any other group on a built-in kind is a mistake that OLM ignores, such as
/// `core/v1`, or OpenShift's old name for RBAC.
fn is_custom_group(group: &str) -> bool {
    group.contains('.')
        && !group.ends_with(".k8s.io")
        && !matches!(group, "authorization.openshift.io" | towline_kube_types::olm::GROUP)
}

/// The group of an API version; empty for the core group.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
