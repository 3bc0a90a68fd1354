//! What must be read from a registry before a pool can be resolved.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use crate::Error;

/// Something that must be read from a registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lookup {
    /// The version and components of this release image.
    Release(String),
    /// The labels of this control plane operator image.
    Labels(String),
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(image) => write!(f, "release image {image:.300}"),
            Self::Labels(image) => write!(f, "control plane operator image {image:.300}"),
        }
    }
}

/// The answer to a [`Lookup`] of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Found {
    /// A release.
    Release(Arc<Release>),
    /// An image's labels.
    Labels(Arc<BTreeMap<String, String>>),
}

/// An OpenShift release.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash)]
pub struct Release {
    /// Such as `4.20.3`.
    pub version: String,
    /// Each component's image, before any registry override.
    #[serde(default)]
    pub images: BTreeMap<String, String>,
}

impl Release {
    /// Where a release image keeps its metadata.
    pub const PATH: &str = "release-manifests/image-references";

    /// Reads the ImageStream at [`Self::PATH`], keeping the components that reach a node's configuration.
    pub fn from_image_references(json: &[u8]) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        #[derive(Deserialize)]
        struct Tag {
            name: String,
            from: Option<Named>,
        }
        #[derive(Deserialize)]
        struct Spec {
            #[serde(default)]
            tags: Vec<Tag>,
        }
        #[derive(Deserialize)]
        struct Stream {
            metadata: Named,
            spec: Spec,
        }
        let stream: Stream = serde_json::from_slice(json)?;
        let tags = stream
            .spec
            .tags
            .into_iter()
            .filter(|tag| matches!(&*tag.name, "haproxy-router" | "hypershift"));
        let images = tags.filter_map(|tag| Some((tag.name, tag.from?.name))).collect();
        Ok(Self { version: stream.metadata.name, images })
    }
}

/// The results of the lookups made so far. Reading one never blocks.
pub trait Images {
    /// The answer or the reason why there is none; `None` if nobody has asked yet.
    fn get(&self, lookup: &Lookup) -> Option<Result<Found, String>>;
}

/// A stand-in for every registry, as read from `--image-info`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageInfo {
    releases: BTreeMap<String, Arc<Release>>,
    #[serde(default)]
    cpo_image_labels: Option<Arc<BTreeMap<String, String>>>,
}

impl Images for ImageInfo {
    fn get(&self, lookup: &Lookup) -> Option<Result<Found, String>> {
        Some(match lookup {
            Lookup::Release(image) => {
                let release = self.releases.get(image).cloned().map(Found::Release);
                release.ok_or_else(|| "it is not under \"releases\" in the image info".to_owned())
            }
            Lookup::Labels(_) => {
                Ok(Found::Labels(self.cpo_image_labels.clone().unwrap_or_default()))
            }
        })
    }
}

pub(crate) fn release(images: &dyn Images, image: String) -> Result<Arc<Release>, Error> {
    let lookup = Lookup::Release(image);
    match images.get(&lookup) {
        Some(Ok(Found::Release(release))) => Ok(release),
        other => Err(failure(lookup, other)),
    }
}

pub(crate) fn labels(
    images: &dyn Images,
    image: String,
) -> Result<Arc<BTreeMap<String, String>>, Error> {
    let lookup = Lookup::Labels(image);
    match images.get(&lookup) {
        Some(Ok(Found::Labels(labels))) => Ok(labels),
        other => Err(failure(lookup, other)),
    }
}

fn failure(lookup: Lookup, answer: Option<Result<Found, String>>) -> Error {
    match answer {
        Some(Err(cause)) => Error::Image { lookup, cause },
        _ => Error::Unknown(lookup),
    }
}
