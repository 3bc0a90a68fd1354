//! The settings of HyperShift's operator that reach a node's configuration.

use std::collections::BTreeMap;
use std::str::FromStr;

use k8s_openapi::api::apps::v1::Deployment;

const BUILT_IN_IMAGE: &str = "quay.io/redhat-user-workloads/crt-redhat-acm-tenant/hypershift-shared-ingress-main\
                              @sha256:1af59b7a29432314bde54e8977fa45fa92dc48885efbf0df601418ec0912f472";
const IMAGE_VARIABLE: &str = "IMAGE_SHARED_INGRESS_HAPROXY";
const SERVICE_VARIABLE: &str = "MANAGED_SERVICE";

/// How HyperShift's operator is set up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operator {
    /// `IMAGE_SHARED_INGRESS_HAPROXY`; empty when unset.
    pub shared_ingress_image: String,
    /// The HAProxy image compiled into the operator, which no object reveals.
    pub built_in_image: String,
    /// `--registry-overrides`.
    pub overrides: Overrides,
    /// `MANAGED_SERVICE`.
    pub managed_service: String,
    /// The operator's own image, which stands in for a control plane operator that a release lacks.
    pub image: String,
    /// Whether the OSStreams feature gate is on.
    pub os_streams: bool,
}

impl Default for Operator {
    fn default() -> Self {
        Self {
            shared_ingress_image: String::new(),
            built_in_image: BUILT_IN_IMAGE.to_owned(),
            overrides: Overrides::default(),
            managed_service: String::new(),
            image: String::new(),
            os_streams: false,
        }
    }
}

impl Operator {
    /// The operator that would run with these environment variables.
    pub fn from_env(variable: impl Fn(&str) -> Option<String>) -> Self {
        Self {
            shared_ingress_image: variable(IMAGE_VARIABLE).unwrap_or_default(),
            managed_service: variable(SERVICE_VARIABLE).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// These settings, replaced by all that the operator's Deployment shows.
    pub(crate) fn deployed(&self, deployed: &Deployed) -> Self {
        let or_ours =
            |theirs: &Option<String>, ours: &String| theirs.as_ref().unwrap_or(ours).clone();
        Self {
            shared_ingress_image: or_ours(
                &deployed.shared_ingress_image,
                &self.shared_ingress_image,
            ),
            managed_service: or_ours(&deployed.managed_service, &self.managed_service),
            overrides: deployed.overrides.clone(),
            image: deployed.image.clone(),
            ..self.clone()
        }
    }
}

/// What the operator's Deployment shows. A variable is `None` when its value is kept in another object.
#[derive(Clone, PartialEq)]
pub(crate) struct Deployed {
    shared_ingress_image: Option<String>,
    managed_service: Option<String>,
    overrides: Overrides,
    image: String,
}

impl Deployed {
    pub(crate) fn read(deployment: Deployment) -> Option<Self> {
        let containers = deployment.spec?.template.spec?.containers;
        let container = containers
            .iter()
            .find(|container| container.name == "operator")
            .or(containers.first())?;
        let variable = |name: &str| {
            let Some(found) =
                container.env.iter().flatten().rfind(|variable| variable.name == name)
            else {
                return Some(String::new());
            };
            found.value_from.is_none().then(|| found.value.clone().unwrap_or_default())
        };
        let mut overrides = Overrides::default();
        let mut words =
            container.command.iter().chain(&container.args).flatten().map(String::as_str);
        while let Some(word) = words.next() {
            let list = match word.strip_prefix("--registry-overrides") {
                Some("") => words.next(),
                rest => rest.and_then(|rest| rest.strip_prefix('=')),
            };
            // A list that cannot be parsed is ignored, since the operator would not start with it.
            overrides
                .0
                .extend(list.and_then(|list| list.parse::<Overrides>().ok()).unwrap_or_default().0);
        }
        Some(Self {
            shared_ingress_image: variable(IMAGE_VARIABLE),
            managed_service: variable(SERVICE_VARIABLE),
            overrides,
            image: container.image.clone().unwrap_or_default(),
        })
    }
}

/// Rewrites of image references, written `SOURCE=MIRROR,...`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides(BTreeMap<String, String>);

/// An entry of a list of registry overrides that is not `SOURCE=MIRROR`.
#[derive(Debug, thiserror::Error)]
#[error("the registry override {0:?} must have the form SOURCE=MIRROR")]
pub struct InvalidOverride(String);

impl FromStr for Overrides {
    type Err = InvalidOverride;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let entries = list.split(',').map(str::trim).filter(|entry| !matches!(*entry, "" | "="));
        let pair = |entry: &str| match entry
            .split_once('=')
            .map(|(source, mirror)| (source.trim(), mirror.trim()))
        {
            Some((source, mirror)) if !source.is_empty() && !mirror.is_empty() => {
                Ok((source.into(), mirror.into()))
            }
            _ => Err(InvalidOverride(entry.to_owned())),
        };
        entries.map(pair).collect::<Result<_, _>>().map(Self)
    }
}

impl FromIterator<Self> for Overrides {
    fn from_iter<I: IntoIterator<Item = Self>>(lists: I) -> Self {
        Self(lists.into_iter().flat_map(|list| list.0).collect())
    }
}

impl Overrides {
    /// Rewrites the longest source that ends where a part of `image` ends.
    pub(crate) fn apply(&self, image: &str) -> String {
        // A longer prefix sorts later, so searching backwards finds the longest.
        let rewritten = self.0.iter().rev().find_map(|(source, mirror)| {
            let rest = image.strip_prefix(source.as_str())?;
            let boundary = rest.is_empty()
                || rest.starts_with(['/', '@'])
                || rest.starts_with(':') && source.contains('/');
            boundary.then(|| format!("{mirror}{rest}"))
        });
        rewritten.unwrap_or_else(|| image.to_owned())
    }
}
