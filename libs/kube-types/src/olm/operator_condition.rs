use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api_structs::Always;

api_structs! {
    /// What an operator and its administrator say about it.
    pub struct OperatorConditionSpec {
        /// The CSV's Deployments.
        pub deployments: Vec<String>,
        /// The accounts that may write this object.
        pub service_accounts: Vec<String>,
        /// Written by the operator.
        pub conditions: Vec<ReportedCondition>,
        /// Written by an administrator. Each takes the place of the condition of its type.
        pub overrides: Vec<ReportedCondition>,
    }

    /// The conditions that have been seen.
    pub struct OperatorConditionStatus {
        /// Those of the spec, with the generation at which they were seen.
        pub conditions: Vec<ReportedCondition>,
    }

    /// A standard condition, except that an override may lack its time.
    pub struct ReportedCondition {
        /// Such as `Upgradeable`.
        #[serde(rename = "type")]
        pub type_: Always<String>,
        /// `True`, `False` or `Unknown`.
        pub status: Always<String>,
        /// The cause, as one word.
        pub reason: Always<String>,
        /// The cause, for people.
        pub message: Always<String>,
        /// The generation of the object that it is about.
        pub observed_generation: Option<i64>,
        /// When `status` last changed.
        pub last_transition_time: Option<Time>,
    }
}
