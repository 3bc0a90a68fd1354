//! The settings of this service.

use std::time::Duration;

use anyhow::Context;
use towline_node_config::Operator;
use towline_server::settings::duration;

/// The settings of this service. The operator's Deployment, where there is one, overrides the first two.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// HyperShift's `IMAGE_SHARED_INGRESS_HAPROXY`. It defaults to that variable in Towline's environment.
    shared_ingress_image: Option<String>,
    /// HyperShift's `--registry-overrides`, as `SOURCE=MIRROR,...`. Its operator's Deployment overrides this and `shared_ingress_image`.
    registry_overrides: String,
    /// The HAProxy image compiled into HyperShift's operator. The default is that of HyperShift `3ee9615567`.
    built_in_image: Option<String>,
    /// Whether HyperShift's OSStreams feature gate is on.
    os_streams: bool,
    /// How long a published Secret must stay unwanted before it is deleted.
    #[serde(deserialize_with = "duration")]
    pub(crate) janitor_grace: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shared_ingress_image: None,
            registry_overrides: String::new(),
            built_in_image: None,
            os_streams: false,
            janitor_grace: Duration::from_mins(10),
        }
    }
}

impl Settings {
    /// What to assume about HyperShift's operator where it has no Deployment.
    pub(crate) fn operator(self) -> anyhow::Result<Operator> {
        let inherited = Operator::from_env(|name| std::env::var(name).ok());
        let overrides = self.registry_overrides.parse();
        let image = self.shared_ingress_image;
        Ok(Operator {
            shared_ingress_image: image.unwrap_or(inherited.shared_ingress_image),
            built_in_image: self.built_in_image.unwrap_or(inherited.built_in_image),
            overrides: overrides.context("bad settings: registry_overrides")?,
            os_streams: self.os_streams,
            ..inherited
        })
    }
}
