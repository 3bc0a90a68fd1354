//! The parts of OCI's and Docker's manifests that we read.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::excerpt;
use crate::{Digest, Platform, PullError};

pub(crate) const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

const LIST_TYPES: [&str; 2] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];
const IMAGE_TYPES: [&str; 2] = [
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// The media types of an image's configuration. Early releases of Docker used the last one.
const CONFIG_TYPES: [&str; 3] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
];

/// A reference to content. In a list the digest `D` is a string, because an unused entry may have an unknown algorithm.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor<D = Digest> {
    pub(crate) media_type: Option<String>,
    pub(crate) digest: D,
    pub(crate) size: u64,
    pub(crate) annotations: Option<BTreeMap<String, String>>,
    artifact_type: Option<String>,
    platform: Option<Target>,
}

/// Whether the media type is one of `known`. A missing one matches anything.
fn may_be(media_type: Option<&str>, known: &[&str]) -> bool {
    media_type.is_none_or(|text| text.is_empty() || known.contains(&text))
}

impl Descriptor {
    /// Whether it names an image's configuration, and not an artifact's.
    pub(crate) fn is_image_config(&self) -> bool {
        may_be(self.media_type.as_deref(), &CONFIG_TYPES)
    }
}

impl Descriptor<String> {
    /// Ranks an entry of a list, of which the lowest is pulled. It is `None` for other content, such as an attestation.
    fn rank(&self, platform: Platform) -> Option<u8> {
        let native = match std::env::consts::ARCH {
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            "x86_64" => "amd64",
            same => same,
        };
        let media_type = self.media_type.as_deref();
        let readable = (may_be(media_type, &IMAGE_TYPES) || may_be(media_type, &LIST_TYPES))
            && may_be(self.artifact_type.as_deref(), &CONFIG_TYPES);
        match self
            .platform
            .as_ref()
            .map(|target| (target.os.as_str(), target.architecture.as_str()))
        {
            _ if !readable => None,
            Some(("unknown", _)) => None,
            _ if platform == Platform::First => Some(0),
            Some(("linux", architecture)) if architecture == native => Some(0),
            None => Some(1),
            Some(("linux", _)) => Some(2),
            Some(_) => Some(3),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    os: String,
    architecture: String,
}

/// An image's manifest, or a list of them.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    schema_version: Option<u64>,
    media_type: Option<String>,
    pub(crate) config: Option<Descriptor>,
    pub(crate) layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor<String>>>,
}

fn unreadable(why: &str) -> PullError {
    PullError::invalid(format!("unreadable manifest: {why}"))
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, PullError> {
        let manifest: Self = serde_json::from_slice(bytes)
            .map_err(|error| unreadable(&excerpt(&error.to_string())))?;
        // A manifest that is both an image and a list is refused, because clients would disagree about its content.
        let one_kind = match manifest.manifests {
            Some(_) => manifest.config.is_none() && manifest.layers.iter().flatten().count() == 0,
            None => manifest.config.is_some(),
        };
        if !one_kind || manifest.schema_version.is_some_and(|version| version != 2) {
            return Err(unreadable(
                "it is neither an OCI nor a Docker schema 2 image or list; push it again as one",
            ));
        }
        manifest.check_type(manifest.media_type.as_deref()).map(|()| manifest)
    }

    /// Refuses a list that is labelled as an image, and the reverse. No other label changes how it is read.
    pub(crate) fn check_type(&self, label: Option<&str>) -> Result<(), PullError> {
        let label = label.and_then(|label| label.split(';').next()).unwrap_or_default().trim();
        let (ours, others) = match self.manifests {
            Some(_) => ("a list", IMAGE_TYPES),
            None => ("an image", LIST_TYPES),
        };
        if others.iter().any(|other| other.eq_ignore_ascii_case(label)) {
            return Err(unreadable(&format!("it is {ours}, labelled {label}; push it again")));
        }
        Ok(())
    }

    /// The entry to follow, if this is a list.
    pub(crate) fn child(&self, platform: Platform) -> Result<Option<Descriptor>, PullError> {
        let Some(children) = &self.manifests else { return Ok(None) };
        let ranked = children.iter().filter_map(|child| Some((child.rank(platform)?, child)));
        let (_, child) = ranked
            .min_by_key(|(rank, _)| *rank)
            .ok_or_else(|| PullError::invalid("its manifest list names no image"))?;
        let Descriptor { media_type, digest, size, annotations, artifact_type, platform } =
            child.clone();
        let digest = digest.parse()?;
        Ok(Some(Descriptor { media_type, digest, size, annotations, artifact_type, platform }))
    }
}
