//! Errors, as the `Status` objects that Kubernetes' clients expect.

use std::fmt::Display;

use http::StatusCode;
use http::header::RETRY_AFTER;
use serde_json::{Value, json};
use towline_catalog::SpoolError;
use towline_kube_types::package_manifest::GROUP;

use super::request::{Attributes, RESOURCE};
use super::{Body, Response, response};

/// Why a request gets no other answer.
#[derive(Debug)]
pub struct Refusal {
    code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

impl Refusal {
    fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: Value::Null }
    }

    fn about(self, group: &str, resource: &str, name: &str) -> Self {
        let fields = [("name", name), ("group", group), ("kind", resource)].into_iter();
        Self { details: fields.filter(|(_, value)| !value.is_empty()).collect(), ..self }
    }

    /// The caller's credential is not valid.
    pub fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
    }

    /// The user lacks the right.
    pub fn forbidden(user: &str, attributes: &Attributes) -> Self {
        let refusal = |message| Self::new(StatusCode::FORBIDDEN, "Forbidden", message);
        match attributes {
            Attributes::Path { verb, path } => {
                refusal(format!("forbidden: User {user:?} cannot {verb} path {path:?}"))
                    .about("", "", "")
            }
            Attributes::Resource {
                verb, group, namespace, resource, name, subresource, ..
            } => {
                let named = if name.is_empty() { String::new() } else { format!(" {name:?}") };
                let path = format!("{resource}/{subresource}");
                let place = match namespace.as_str() {
                    "" => "at the cluster scope".to_owned(),
                    _ => format!("in the namespace {namespace:?}"),
                };
                let message = format!(
                    "{resource}.{group}{named} is forbidden: User {user:?} cannot {verb} resource {:?} in API group {group:?} {place}",
                    path.trim_end_matches('/')
                );
                refusal(message).about(group, resource, name)
            }
        }
    }

    /// There is no answer now, and the client should ask again.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    /// Too many requests are being answered, and the client should ask again.
    pub fn too_many_requests(message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
    }

    /// The request is malformed.
    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub(super) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "", message)
    }

    pub(super) fn not_found(name: &str) -> Self {
        let message = format!("{RESOURCE}.{GROUP} {name:?} not found");
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(GROUP, RESOURCE, name)
    }

    pub(super) fn no_such_path() -> Self {
        let message = "the server could not find the requested resource";
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about("", "", "")
    }

    pub(super) fn no_watch() -> Self {
        let message = format!("watch is not supported on resources of kind \"{RESOURCE}.{GROUP}\"");
        Self { message, ..Self::method_not_allowed() }.about(GROUP, RESOURCE, "")
    }

    pub(super) fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message).about("", "", "")
    }

    pub(super) fn not_acceptable() -> Self {
        let message = "only these media types are served: application/json, application/yaml";
        Self::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message)
    }

    /// The response that says so.
    pub fn into_response(self) -> Response {
        let Self { code, reason, message, details } = self;
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message, "code": code.as_u16(),
        });
        if !reason.is_empty() {
            status["reason"] = reason.into();
        }
        if !details.is_null() {
            status["details"] = details;
        }
        let mut response = response("application/json", Body::Whole(status.to_string().into()));
        *response.status_mut() = code;
        if [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS].contains(&code) {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response
    }
}

impl From<SpoolError> for Refusal {
    fn from(error: SpoolError) -> Self {
        Self::internal(error)
    }
}
