//! The parts of OCI's and Docker's manifests that we read.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Digest, ErrorKind, Platform, PullError, error::excerpt};

pub(crate) const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Descriptor {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) annotations: Option<BTreeMap<String, String>>,
    platform: Option<Target>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    os: String,
    architecture: String,
}

/// An image's manifest, or a list of them.
#[derive(Debug, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) config: Option<Descriptor>,
    pub(crate) layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, PullError> {
        let invalid =
            |why| PullError::new(ErrorKind::Invalid, format!("unreadable manifest: {why}"));
        let manifest: Self =
            serde_json::from_slice(bytes).map_err(|error| invalid(excerpt(&error.to_string())))?;
        // One that is both would mean different content to different clients.
        if manifest.config.is_some() == manifest.manifests.is_some() {
            return Err(invalid(
                "it is neither an OCI nor a Docker schema 2 image or list; push it again as one"
                    .into(),
            ));
        }
        Ok(manifest)
    }

    /// The entry to follow, if this is a list.
    pub(crate) fn child(&self, platform: Platform) -> Result<Option<&Descriptor>, PullError> {
        let Some(children) = &self.manifests else { return Ok(None) };
        let native = match std::env::consts::ARCH {
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            "s390x" => "s390x",
            _ => "amd64",
        };
        let rank = |child: &&Descriptor| match &child.platform {
            // Build attestations.
            Some(target) if target.os == "unknown" => 2,
            Some(target)
                if platform == Platform::Native
                    && target.os == "linux"
                    && target.architecture == native =>
            {
                0
            }
            _ => 1,
        };
        let child = children.iter().min_by_key(rank);
        child
            .map(Some)
            .ok_or_else(|| PullError::new(ErrorKind::Invalid, "its manifest list is empty"))
    }
}
