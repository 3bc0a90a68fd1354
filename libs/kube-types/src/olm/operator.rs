use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::InstallPlanCondition;

api_structs! {
    /// An Operator has nothing to set.
    pub struct OperatorSpec {}

    /// What belongs to an operator.
    pub struct OperatorStatus {
        /// Its objects.
        pub components: OperatorComponents,
    }

    /// The objects that have an operator's label.
    pub struct OperatorComponents {
        /// Selects them.
        pub label_selector: LabelSelector,
        /// Each of them, by kind, namespace and name.
        pub refs: Vec<ComponentReference>,
    }

    /// One object of an operator.
    pub struct ComponentReference {
        /// The object.
        #[serde(flatten)]
        pub object: ObjectReference,
        /// Its conditions.
        pub conditions: Vec<InstallPlanCondition>,
    }
}
