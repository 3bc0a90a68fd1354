//! Requests for objects of any kind. kube's `Api` hides the status code and the warnings, and plans need both.

use http::header::{ACCEPT, CONTENT_TYPE, WARNING};
use http::{Method, Request, StatusCode};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::client::Body;
use kube::core::{ObjectMeta, Status};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use towline_controller::{ListError, Pager, Watch};
use towline_fleet::ManagedCluster;
use towline_install_plan::Kind;
use towline_install_plan::update::FIELD_MANAGER;
use towline_kube_types::olm::StepStatus;

const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
/// Larger answers are parsed off the runtime's threads.
const LARGE: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the API server does not answer: {0}")]
    Unreachable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Write,
    DryRun,
}

/// Where one object is.
pub(crate) struct Path {
    pub(crate) collection: String,
    pub(crate) object: String,
}

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) object: Value,
    pub(crate) created: bool,
    pub(crate) warnings: Vec<String>,
    /// The fields that others had set, and that the write removed or changed.
    pub(crate) displaced: Vec<String>,
}

/// The API server, under one identity.
#[derive(Clone)]
pub(crate) struct Api(pub(crate) kube::Client);

/// Sends the writes to one object, under one identity and in one mode.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) api: &'a Api,
    pub(crate) path: &'a Path,
    pub(crate) mode: Mode,
    pub(crate) manager: &'static str,
}

/// A listing under way.
pub(crate) struct Pages {
    pager: Pager,
    must_be_served: bool,
}

impl Pages {
    /// Fails if the resource is not served.
    pub(crate) fn must_be_served(self) -> Self {
        Self { must_be_served: true, ..self }
    }

    /// The next page. If the listing has expired, it starts again, and so may repeat objects.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Value>>, ApiError> {
        let page = match self.pager.next().await {
            Ok(Some(page)) => page,
            Err(error) if self.must_be_served || !error.is_not_served() => return Err(error.into()),
            _ => return Ok(None),
        };
        let parse = move || {
            let items = page.items()?.into_iter();
            items
                .map(|json| serde_json::from_str(json.get()).map_err(|_| ListError::Malformed))
                .collect::<Result<_, _>>()
        };
        Ok(Some(towline_budget::spawn_blocking(parse).await.map_err(unreachable)??))
    }
}

/// An object's metadata, without its managed fields.
pub(crate) fn metadata_of(object: &Value) -> ObjectMeta {
    ObjectMeta {
        managed_fields: None,
        ..ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
    }
}

pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The resource with this plural, whose kind need not be known to list or watch it.
pub(crate) fn resource(api_version: &str, plural: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural)
}

impl Answer {
    pub(crate) fn step_status(&self) -> StepStatus {
        if self.created { StepStatus::Created } else { StepStatus::Present }
    }
}

impl Path {
    pub(crate) fn new(
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Self {
        let scope = namespace
            .map(|namespace| format!("/namespaces/{}", escape(namespace)))
            .unwrap_or_default();
        let collection = format!("{}{scope}/{plural}", Self::root(api_version));
        Self { object: format!("{collection}/{}", escape(name)), collection }
    }

    pub(crate) fn of(object: &towline_install_plan::Object, kind: &Kind, namespace: &str) -> Self {
        Self::new(
            object.api_version(),
            &kind.plural,
            kind.namespaced.then_some(namespace),
            &object.name,
        )
    }

    pub(crate) fn csv(namespace: &str, name: &str) -> Self {
        Self::new("operators.coreos.com/v1alpha1", "clusterserviceversions", Some(namespace), name)
    }

    pub(crate) fn crd(name: &str) -> Self {
        Self::new("apiextensions.k8s.io/v1", "customresourcedefinitions", None, name)
    }

    pub(crate) fn root(api_version: &str) -> String {
        format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
    }
}

impl ApiError {
    pub(crate) fn code(&self) -> u16 {
        if let Self::Refused(status) = self { status.code } else { 0 }
    }

    /// Whether the same request is bound to be refused again.
    pub(crate) fn is_objects_fault(&self) -> bool {
        matches!(self.code(), 400 | 404 | 405 | 413 | 415 | 422)
    }

    /// Whether the server, or one of its admission webhooks, has examined the object and rejected it.
    pub(crate) fn is_rejection(&self) -> bool {
        matches!(self.code(), 400 | 403 | 422)
    }

    /// Whether another kind of write could succeed where an apply failed so. The server answers 500 to a manifest that
    /// it cannot fit to its schema for merging.
    pub(crate) fn may_be_applys_fault(&self) -> bool {
        self.is_rejection() || self.code() == 500
    }

    /// Whether the object changed, came or went since it was read.
    pub(crate) fn is_race(&self) -> bool {
        matches!(self.code(), 404 | 409)
    }

    /// The fields at fault, where the full message may quote their values.
    pub(crate) fn without_values(&self) -> String {
        match self {
            Self::Refused(status) if matches!(status.code, 400 | 422 | 500) => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let causes: Vec<_> =
                    causes.map(|cause| format!("; {}: {}", cause.field, cause.reason)).collect();
                format!("the API server refused it with status {}{}", status.code, causes.concat())
            }
            _ => self.to_string(),
        }
    }
}

impl From<ListError> for ApiError {
    fn from(error: ListError) -> Self {
        match error {
            ListError::Status { code, message } => {
                Self::Refused(Status::failure(&message, "").with_code(code).boxed())
            }
            other => unreachable(other),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            Self::Refused(status)
        } else {
            unreachable(error)
        }
    }
}

fn unreachable(error: impl std::error::Error + 'static) -> ApiError {
    ApiError::Unreachable(towline_server::describe(&error))
}

impl Api {
    /// Acts as a ServiceAccount. The error says why that is not possible.
    pub(crate) async fn of_account(
        guest: &ManagedCluster,
        namespace: &str,
        account: &str,
    ) -> Result<Self, String> {
        let refused = |cause: &dyn std::fmt::Display| {
            format!("cannot act as ServiceAccount {account}: {cause}")
        };
        let path = Path::new("v1", "serviceaccounts", Some(namespace), account);
        let tokens = Path { collection: format!("{}/token", path.object), ..path };
        // Ten minutes is the shortest life that the server grants. Each attempt has a token of its own.
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 600}});
        let answer = Self(guest.client.clone()).target(&tokens, Mode::Write).create(&request).await;
        let answer = answer.map_err(|error| refused(&error))?;
        let token = answer.object["status"]["token"].as_str().filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| refused(&"the server issued no token"))?;
        guest.scoped_client(token).map(Self).map_err(|error| refused(&error))
    }

    /// Deletes an object unless it has changed since this metadata was read. One that is gone is no error.
    pub(crate) async fn delete(&self, path: &Path, object: &ObjectMeta) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": object.uid, "resourceVersion": object.resource_version}});
        let request = Request::delete(&path.object).header(CONTENT_TYPE, JSON);
        match self.send(request.body(Body::from(options.to_string().into_bytes()))).await {
            Err(error) if error.code() != 404 => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        self.read(path, JSON).await
    }

    pub(crate) async fn metadata(&self, path: &Path) -> Result<Option<Value>, ApiError> {
        Ok(self.read(&path.object, METADATA).await?.map(|mut object| object["metadata"].take()))
    }

    /// The objects of a selection, one page at a time. A resource that is not served has none.
    pub(crate) fn pages(&self, selection: &Watch<DynamicObject>) -> Pages {
        Pages { pager: Pager::new(&self.0, selection), must_be_served: false }
    }

    /// The metadata of every object of a selection.
    pub(crate) async fn list_metadata(
        &self,
        selection: Watch<DynamicObject>,
    ) -> Result<Vec<ObjectMeta>, ApiError> {
        let (mut pages, mut all) = (self.pages(&selection.metadata_only()), Vec::new());
        while let Some(page) = pages.next().await? {
            all.extend(page.iter().map(metadata_of));
        }
        Ok(all)
    }

    pub(crate) fn target<'a>(&'a self, path: &'a Path, mode: Mode) -> Target<'a> {
        Target { api: self, path, mode, manager: FIELD_MANAGER }
    }

    async fn read(&self, path: &str, accept: &str) -> Result<Option<Value>, ApiError> {
        match self.send(Request::get(path).header(ACCEPT, accept).body(Body::empty())).await {
            Ok(answer) => Ok(Some(answer.object)),
            Err(error) if error.code() == 404 => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn send(&self, request: http::Result<Request<Body>>) -> Result<Answer, ApiError> {
        let response = self.0.send(request.map_err(unreachable)?).await.map_err(unreachable)?;
        let (head, body) = response.into_parts();
        let body = body.collect_bytes().await.map_err(unreachable)?;
        if !head.status.is_success() {
            let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
            status.code = head.status.as_u16();
            if status.message.is_empty() {
                status.message = format!("the API server answered {}", head.status);
            }
            return Err(ApiError::Refused(status.boxed()));
        }
        let large = body.len() > LARGE;
        let parse = move || serde_json::from_slice::<serde_json::Map<String, Value>>(&body);
        let object = if large {
            towline_budget::spawn_blocking(parse).await.map_err(unreachable)?
        } else {
            parse()
        };
        let object =
            object.ok().filter(|object| object.get("metadata").is_none_or(Value::is_object));
        let object =
            object.ok_or_else(|| ApiError::Unreachable("its answer is not an object".into()))?;
        let warnings = head.headers.get_all(WARNING).iter().filter_map(|value| value.to_str().ok());
        Ok(Answer {
            object: object.into(),
            created: head.status == StatusCode::CREATED,
            warnings: warnings.map(|text| text.trim_start_matches("299 - ").to_owned()).collect(),
            displaced: Vec::new(),
        })
    }
}

impl Target<'_> {
    /// Unknown fields are dropped in silence, as they are by OLM.
    pub(crate) async fn create(self, object: &Value) -> Result<Answer, ApiError> {
        self.write(Method::POST, JSON, object).await
    }

    pub(crate) async fn merge(self, change: &Value) -> Result<Answer, ApiError> {
        self.write(Method::PATCH, MERGE, change).await
    }

    pub(crate) async fn json_patch(self, change: &Value) -> Result<Answer, ApiError> {
        self.write(Method::PATCH, "application/json-patch+json", change).await
    }

    pub(crate) async fn replace_whole(self, object: &Value) -> Result<Answer, ApiError> {
        self.write(Method::PUT, JSON, object).await
    }

    /// A server-side apply, which takes any field that it sets from whoever owns it.
    pub(crate) async fn apply(self, object: &Value) -> Result<Answer, ApiError> {
        self.write(Method::PATCH, APPLY, object).await
    }

    async fn write(self, method: Method, media: &str, body: &Value) -> Result<Answer, ApiError> {
        let path = if method == Method::POST { &self.path.collection } else { &self.path.object };
        let option = if media == APPLY { "force=true" } else { "fieldValidation=Ignore" };
        let dry_run = if self.mode == Mode::DryRun { "&dryRun=All" } else { "" };
        let uri = format!("{path}?fieldManager={}&{option}{dry_run}", self.manager);
        let request = Request::builder()
            .method(method)
            .uri(uri)
            .header(CONTENT_TYPE, media)
            .header(ACCEPT, JSON);
        let mut body = serde_json::to_string(body).map_err(unreachable)?;
        if media == APPLY {
            body = yaml_safe(body);
        }
        self.api.send(request.body(Body::from(body.into_bytes()))).await
    }
}

/// The server reads an apply as YAML, which forbids or folds some characters that JSON allows in a string.
fn yaml_safe(json: String) -> String {
    let special = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if !json.contains(special) {
        return json;
    }
    json.chars()
        .map(|c| if special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() })
        .collect()
}
