//! OLM's API (`operators.coreos.com`), as far as Towline reads or writes it.
//!
//! Missing fields take their defaults and unknown ones are dropped, so these types are for reading, for creating and
//! for statuses. Change anything else with a patch.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::{ClusterResourceScope as Cluster, NamespaceResourceScope as Namespaced};
use kube::Resource;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

mod catalog_source;
mod cluster_service_version;
mod crds;
mod csv_spec;
mod csv_status;
mod install_plan;
mod olm_config;
mod operator;
mod operator_condition;
mod operator_group;
mod schema;
mod subscription;
#[cfg(test)]
mod tests;

pub use catalog_source::*;
pub use cluster_service_version::*;
pub use crds::*;
pub use csv_spec::*;
pub use csv_status::*;
pub use install_plan::*;
pub use olm_config::*;
pub use operator::*;
pub use operator_condition::*;
pub use operator_group::*;
pub use schema::crds;
pub use subscription::*;

/// The API group of every kind in this module.
pub const GROUP: &str = "operators.coreos.com";

/// The label, with value `true`, that olm-operator filters its watches on.
pub const MANAGED_LABEL: &str = "olm.managed";

macro_rules! kind_name {
    ($kind:ident) => {
        stringify!($kind)
    };
    ($kind:ident $name:literal) => {
        $name
    };
}

/// Declares kinds. Unlike kube's derive, it accepts an object that has no `spec`.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $(as $name:literal)?, $version:literal, $plural:literal, $scope:ty, $spec:ty, $status:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $kind {
            /// Standard object metadata.
            pub metadata: ObjectMeta,
            /// What was asked for.
            pub spec: $spec,
            /// What was observed; absent until a controller first writes it.
            pub status: Option<$status>,
        }

        impl $kind {
            /// An object with this name and spec, in no namespace yet.
            pub fn new(name: &str, spec: $spec) -> Self {
                Self { metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }, spec, status: None }
            }
        }

        impl Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(None)?;
                map.serialize_entry("apiVersion", &Self::api_version(&()))?;
                map.serialize_entry("kind", &Self::kind(&()))?;
                map.serialize_entry("metadata", &self.metadata)?;
                map.serialize_entry("spec", &self.spec)?;
                if let Some(status) = &self.status {
                    map.serialize_entry("status", status)?;
                }
                map.end()
            }
        }

        impl kube::core::object::HasStatus for $kind {
            type Status = $status;

            fn status(&self) -> Option<&$status> {
                self.status.as_ref()
            }
            fn status_mut(&mut self) -> &mut Option<$status> {
                &mut self.status
            }
        }

        impl Resource for $kind {
            type DynamicType = ();
            type Scope = $scope;

            fn kind((): &()) -> Cow<'_, str> {
                kind_name!($kind $($name)?).into()
            }
            fn group((): &()) -> Cow<'_, str> {
                GROUP.into()
            }
            fn version((): &()) -> Cow<'_, str> {
                $version.into()
            }
            fn plural((): &()) -> Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    )*};
}

kinds! {
    /// Where a catalog of operators is found.
    CatalogSource, "v1alpha1", "catalogsources", Namespaced, CatalogSourceSpec, CatalogSourceStatus;
    /// A request to install a package and keep it current.
    Subscription, "v1alpha1", "subscriptions", Namespaced, SubscriptionSpec, SubscriptionStatus;
    /// The objects that one install or upgrade writes. Its steps live in its status.
    InstallPlan, "v1alpha1", "installplans", Namespaced, InstallPlanSpec, InstallPlanStatus;
    /// A namespace's tenancy settings, kept by olm-operator.
    OperatorGroup, "v1", "operatorgroups", Namespaced, OperatorGroupSpec, OperatorGroupStatus;
    /// One installed version of an operator, without its deployments and descriptions.
    ClusterServiceVersion, "v1alpha1", "clusterserviceversions", Namespaced, ClusterServiceVersionSpec, ClusterServiceVersionStatus;
    /// What a running operator says about itself, such as that it must not be upgraded now.
    OperatorCondition, "v2", "operatorconditions", Namespaced, OperatorConditionSpec, OperatorConditionStatus;
    /// The list of all objects that belong to one Subscription's operator.
    Operator, "v1", "operators", Cluster, OperatorSpec, OperatorStatus;
    /// The settings for running operators. Only the one named `cluster` counts.
    OlmConfig as "OLMConfig", "v1", "olmconfigs", Cluster, OlmConfigSpec, OlmConfigStatus;
}

/// A reference to `object` as OLM writes them in statuses, with its UID and resourceVersion.
pub fn reference_to<K: Resource<DynamicType = ()>>(object: &K) -> ObjectReference {
    ObjectReference {
        resource_version: object.meta().resource_version.clone(),
        ..object.object_ref(&())
    }
}

/// OLM's owner reference to `object`: neither controlling nor blocking. `None` until the object has a UID.
pub fn owner_reference_to<K: Resource<DynamicType = ()>>(object: &K) -> Option<OwnerReference> {
    let owner = object.owner_ref(&())?;
    Some(OwnerReference { controller: Some(false), block_owner_deletion: Some(false), ..owner })
}
