//! Chooses the form of an answer from the header `Accept`.

use serde_json::Value;

use super::refusal::Refusal;
use super::request::Request;

const META: &str = "meta.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format {
    pub(super) shape: Shape,
    pub(super) is_yaml: bool,
    /// The `apiVersion` of a Table, or of metadata alone.
    pub(super) meta_version: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Object,
    Metadata,
    Table(RowObject),
}

/// What each row of a Table has besides its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RowObject {
    None,
    Metadata,
    Object,
}

/// One entry of the header `Accept`.
pub(super) struct MediaRange<'a>(&'a str);

impl<'a> MediaRange<'a> {
    /// The entries of a request, from the most wanted down.
    pub(super) fn all(request: &'a Request) -> Vec<Self> {
        let mut ranges: Vec<_> = request.accept.split(',').map(Self).collect();
        let quality = |range: &Self| range.parameter("q").parse().unwrap_or(1.0_f32);
        ranges.sort_by(|one, other| quality(other).total_cmp(&quality(one)));
        ranges
    }

    /// Whether it asks for YAML, or else JSON. It is `None` for anything else.
    pub(super) fn is_yaml(&self) -> Option<bool> {
        match self.0.split(';').next()?.trim() {
            "" | "*/*" | "application/*" | "application/json" => Some(false),
            "application/yaml" => Some(true),
            _ => None,
        }
    }

    pub(super) fn parameter(&self, name: &str) -> &str {
        let mut pairs = self.0.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }
}

impl Format {
    pub(super) fn negotiate(request: &Request, is_list: bool) -> Result<Self, Refusal> {
        let row_object = match request.parameter("includeObject") {
            "None" => RowObject::None,
            "Object" => RowObject::Object,
            _ => RowObject::Metadata,
        };
        let format = |range: &MediaRange<'_>| {
            let meta_version = match (range.parameter("g"), range.parameter("v")) {
                (META, "v1") => "meta.k8s.io/v1",
                (META, "v1beta1") => "meta.k8s.io/v1beta1",
                _ => "",
            };
            let shape = match (range.parameter("as"), is_list) {
                ("", _) => Shape::Object,
                _ if meta_version.is_empty() => return None,
                ("Table", _) => Shape::Table(row_object),
                ("PartialObjectMetadataList", true) | ("PartialObjectMetadata", false) => {
                    Shape::Metadata
                }
                _ => return None,
            };
            Some(Self { shape, is_yaml: range.is_yaml()?, meta_version })
        };
        MediaRange::all(request).iter().find_map(format).ok_or_else(Refusal::not_acceptable)
    }

    pub(super) fn media_type(self) -> &'static str {
        if self.is_yaml { "application/yaml" } else { "application/json" }
    }
}

/// Writes JSON that we have made as YAML.
pub(super) fn yaml(json: &[u8]) -> Vec<u8> {
    let value: Value = serde_json::from_slice(json).unwrap_or_default();
    serde_saphyr::to_string(&value).unwrap_or_default().into_bytes()
}
