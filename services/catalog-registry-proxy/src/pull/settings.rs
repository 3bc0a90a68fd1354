//! The settings for pulls and image catalogs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_oci::Limits;
use towline_server::settings::{duration, list};

/// The settings under `[catalog.images]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImageSettings {
    /// How an image catalog without the annotation `towline.dev/catalog-mode` runs: `pod` or `direct`.
    pub mode: CatalogMode,
    /// The size of the cache of pulled content.
    pub cache_megabytes: u64,
    /// The Secrets, as `NAMESPACE/NAME`, that are tried in each cluster after a catalog's own.
    #[serde(deserialize_with = "list")]
    pub global_pull_secrets: Vec<String>,
    /// How long a registry may send nothing before a pull fails.
    #[serde(deserialize_with = "duration")]
    pub stall_timeout: Duration,
    /// The image that serves a catalog with `extractContent` in pod mode. OLM's flag is `--opmImage`.
    pub opm_image: Option<String>,
    /// The image that copies a catalog with `extractContent` in pod mode. OLM's flag is `--util-image`.
    pub util_image: Option<String>,
    /// Whether every restricted catalog pod runs as user 1001. OpenShift assigns users itself. OLM's flag is `--set-workload-user-id`.
    pub set_workload_user_id: bool,
}

impl Default for ImageSettings {
    fn default() -> Self {
        Self {
            mode: CatalogMode::Pod,
            cache_megabytes: 2048,
            global_pull_secrets: vec![
                "openshift-config/pull-secret".into(),
                "kube-system/global-pull-secret".into(),
            ],
            stall_timeout: Duration::from_secs(30),
            opm_image: None,
            util_image: None,
            set_workload_user_id: false,
        }
    }
}

impl ImageSettings {
    pub(super) fn limits(&self) -> Limits {
        Limits { stall: self.stall_timeout, ..Limits::default() }
    }
}

/// How an image catalog runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CatalogMode {
    /// As a pod in its cluster.
    Pod,
    /// Pulled and read by Towline.
    Direct,
}
