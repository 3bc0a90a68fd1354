use towline_kube_types::olm::{COPIED_FROM_LABEL, MANAGED_LABEL};

/// The kinds of object that running an operator reads or writes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[expect(missing_docs, reason = "each is the kind of its name")]
pub enum Kind {
    #[strum(serialize = "APIService")]
    ApiService,
    ClusterRole,
    ClusterRoleBinding,
    ClusterServiceVersion,
    ConfigMap,
    CustomResourceDefinition,
    Deployment,
    InstallPlan,
    MutatingWebhookConfiguration,
    Namespace,
    OperatorCondition,
    OperatorGroup,
    Proxy,
    Role,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    Subscription,
    ValidatingWebhookConfiguration,
}

impl Kind {
    /// Its group and version.
    pub fn api_version(self) -> &'static str {
        match self {
            Self::ApiService => "apiregistration.k8s.io/v1",
            Self::ClusterRole | Self::ClusterRoleBinding | Self::Role | Self::RoleBinding => {
                "rbac.authorization.k8s.io/v1"
            }
            Self::ClusterServiceVersion | Self::InstallPlan | Self::Subscription => {
                "operators.coreos.com/v1alpha1"
            }
            Self::ConfigMap
            | Self::Namespace
            | Self::Secret
            | Self::Service
            | Self::ServiceAccount => "v1",
            Self::CustomResourceDefinition => "apiextensions.k8s.io/v1",
            Self::Deployment => "apps/v1",
            Self::MutatingWebhookConfiguration | Self::ValidatingWebhookConfiguration => {
                "admissionregistration.k8s.io/v1"
            }
            Self::OperatorCondition => "operators.coreos.com/v2",
            Self::OperatorGroup => "operators.coreos.com/v1",
            Self::Proxy => "config.openshift.io/v1",
        }
    }

    /// The name of its resource.
    pub fn plural(self) -> String {
        if self == Self::Proxy { "proxies".to_owned() } else { format!("{self}s").to_lowercase() }
    }

    /// Whether its objects are in namespaces.
    pub fn is_namespaced(self) -> bool {
        !self.is_webhook()
            && !matches!(
                self,
                Self::ApiService
                    | Self::ClusterRole
                    | Self::ClusterRoleBinding
                    | Self::CustomResourceDefinition
                    | Self::Namespace
                    | Self::Proxy
            )
    }

    /// The label of the objects that are cached as [`Component`](crate::Component)s, if not all are.
    pub fn watched_label(self) -> Option<&'static str> {
        match self {
            Self::ClusterServiceVersion => Some(COPIED_FROM_LABEL),
            Self::ApiService
            | Self::CustomResourceDefinition
            | Self::InstallPlan
            | Self::Namespace
            | Self::Proxy
            | Self::Subscription => None,
            _ => Some(MANAGED_LABEL),
        }
    }

    /// Whether nothing but the metadata of its objects is needed.
    pub fn is_metadata_enough(self) -> bool {
        matches!(
            self,
            Self::ConfigMap
                | Self::CustomResourceDefinition
                | Self::InstallPlan
                | Self::Namespace
                | Self::ServiceAccount
        )
    }

    pub(crate) fn is_webhook(self) -> bool {
        matches!(self, Self::MutatingWebhookConfiguration | Self::ValidatingWebhookConfiguration)
    }
}
