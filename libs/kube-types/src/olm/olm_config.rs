use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::unparsed::Unread;

api_structs! {
    /// The settings for running operators.
    pub struct OlmConfigSpec {
        /// What can be switched.
        pub features: OlmFeatures,
    }

    /// What can be switched.
    pub struct OlmFeatures {
        /// Whether the CSVs that serve all namespaces are no longer copied to each.
        #[serde(rename = "disableCopiedCSVs")]
        pub disable_copied_csvs: bool,
        package_server_sync_interval: Unread<String>,
    }

    /// Whether the settings have taken effect.
    pub struct OlmConfigStatus {
        /// Holds `DisabledCopiedCSVs`.
        pub conditions: Vec<Condition>,
    }
}
