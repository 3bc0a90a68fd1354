//! Reads a request as Kubernetes' API server does.

use http::header::{ACCEPT, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderValue, Method};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use towline_kube_types::package_manifest::GROUP;

use super::refusal::Refusal;
use super::selector::{Selection, exact_name};

pub(super) const VERSION: &str = "v1";
pub(super) const RESOURCE: &str = "packagemanifests";

/// What a caller needs the right to do. It serialises as that part of a SubjectAccessReview's spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "the fields are those of a SubjectAccessReview")]
pub enum Attributes {
    #[serde(rename = "resourceAttributes")]
    Resource {
        verb: &'static str,
        group: String,
        version: String,
        namespace: String,
        resource: String,
        name: String,
        subresource: String,
    },
    #[serde(rename = "nonResourceAttributes")]
    Path { verb: String, path: String },
}

/// The parts of an HTTP request that decide its answer.
#[derive(Clone, Debug)]
pub struct Request {
    /// What it asks for.
    pub attributes: Attributes,
    parameters: Vec<(String, String)>,
    pub(super) accept: String,
    pub(super) if_none_match: Option<HeaderValue>,
}

impl Attributes {
    /// It is empty for all namespaces.
    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::Resource { namespace, .. } => namespace,
            Self::Path { .. } => "",
        }
    }
}

impl Request {
    /// Reads a request. Any can be read, and what is wrong with it shows in its answer.
    pub fn of(head: &Parts) -> Self {
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let accept = head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy().into_owned();
        let mut request = Self {
            attributes: Attributes::Path {
                verb: head.method.as_str().to_lowercase(),
                path: path.clone(),
            },
            parameters: query.into_owned().collect(),
            accept: accept.collect::<Vec<_>>().join(","),
            if_none_match: head.headers.get(IF_NONE_MATCH).cloned(),
        };
        if let Some(attributes) = request.resource_attributes(&head.method, &path) {
            request.attributes = attributes;
        }
        request
    }

    fn resource_attributes(&self, method: &Method, path: &str) -> Option<Attributes> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let ["apis", group, version, rest @ ..] = &segments[..] else { return None };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (resource, rest) = rest.split_first()?;
        let mut name = rest.first().copied().unwrap_or_default().to_owned();
        let is_watch = !["", "0", "false"].contains(&&*self.parameter("watch").to_lowercase());
        let verb = match (method.as_str(), rest.is_empty()) {
            ("GET" | "HEAD", false) => "get",
            ("GET" | "HEAD", true) => {
                // This lets a role that is limited to one name allow a list of that name.
                name = exact_name(self.parameter("fieldSelector")).unwrap_or_default();
                if is_watch { "watch" } else { "list" }
            }
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", false) => "delete",
            ("DELETE", true) => "deletecollection",
            _ => "",
        };
        Some(Attributes::Resource {
            verb,
            group: (*group).to_owned(),
            version: (*version).to_owned(),
            namespace: namespace.to_owned(),
            resource: (*resource).to_owned(),
            name,
            subresource: rest.get(1..).unwrap_or_default().join("/"),
        })
    }

    /// Whether anybody may make it, with no credential.
    pub fn is_for_health(&self) -> bool {
        let paths = ["/healthz", "/livez", "/readyz"];
        matches!(&self.attributes, Attributes::Path { path, .. } if paths.contains(&path.as_str()))
    }

    /// Whether its answer depends on the catalogs of a namespace, given the global catalog namespace.
    pub fn sees(&self, namespace: &str, global: &str) -> bool {
        let own = self.attributes.namespace();
        self.is_for_package_manifests() && (own.is_empty() || [own, global].contains(&namespace))
    }

    pub(super) fn is_for_package_manifests(&self) -> bool {
        matches!(
            &self.attributes,
            Attributes::Resource { group, version, resource, .. } if [group, version, resource] == [GROUP, VERSION, RESOURCE]
        )
    }

    /// The first value of a query parameter, or `""`.
    pub(super) fn parameter(&self, name: &str) -> &str {
        self.parameters.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn selection(&self) -> Result<Selection, Refusal> {
        Selection::parse(self.parameter("labelSelector"), self.parameter("fieldSelector"))
    }
}
