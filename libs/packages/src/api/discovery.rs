//! The answers that are the same for every cluster: health, discovery and OpenAPI.
//!
//! Neither `watch` nor `delete` is offered, because the garbage collector and the deletion of namespaces would then
//! depend on the catalogs.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::ETAG;
use http::{HeaderValue, StatusCode};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use towline_catalog::Digest;
use towline_kube_types::package_manifest::{CatalogReference, GROUP, PackageStatus};

use super::format::MediaRange;
use super::request::{Attributes, RESOURCE, Request, VERSION};
use super::{Body, Response, response};

const KIND: &str = "PackageManifest";
const JSON: &str = "application/json";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// The name of the kind's schema. The API server merges all schemas, so it must be like no other.
const SCHEMA: &str = "com.coreos.operators.packages.v1.PackageManifest";

static OPENAPI_V2: LazyLock<Document> = LazyLock::new(|| Document::of(&openapi(false)));
static OPENAPI_V3: LazyLock<Document> = LazyLock::new(|| Document::of(&openapi(true)));

#[derive(Clone)]
struct Document {
    json: Bytes,
    hash: String,
}

impl Document {
    fn of(value: &Value) -> Self {
        let json = Bytes::from(value.to_string());
        Self { hash: Digest::of([&*json]).to_string().replace("sha256:", ""), json }
    }
}

pub(super) fn answer(request: &Request) -> Option<Response> {
    let Attributes::Path { verb, path } = &request.attributes else { return None };
    if !["get", "head"].contains(&verb.as_str()) {
        return None;
    }
    if request.is_for_health() {
        return Some(response("text/plain; charset=utf-8", Body::Whole("ok".into())));
    }
    let wants_aggregated = MediaRange::all(request).iter().any(|range| {
        range.is_yaml() == Some(false)
            && ["as", "v"].map(|name| range.parameter(name)) == ["APIGroupDiscoveryList", "v2"]
    });
    let segments: Vec<_> = path.trim_matches('/').split('/').collect();
    let (media_type, Document { json, hash }) = match segments[..] {
        ["apis"] if wants_aggregated => (AGGREGATED, Document::of(&aggregated())),
        ["apis"] => (JSON, Document::of(&json!({"kind": "APIGroupList", "groups": [group()]}))),
        ["apis", GROUP] => {
            let mut group = group();
            (group["kind"], group["apiVersion"]) = ("APIGroup".into(), "v1".into());
            (JSON, Document::of(&group))
        }
        ["apis", GROUP, VERSION] => (JSON, Document::of(&resources())),
        ["openapi", "v2"] => (JSON, OPENAPI_V2.clone()),
        ["openapi", "v3"] => {
            let path = format!("apis/{GROUP}/{VERSION}");
            let url = format!("/openapi/v3/{path}?hash={}", OPENAPI_V3.hash);
            (JSON, Document::of(&json!({"paths": {path: {"serverRelativeURL": url}}})))
        }
        ["openapi", "v3", "apis", GROUP, VERSION] => (JSON, OPENAPI_V3.clone()),
        _ => return None,
    };
    let tag = HeaderValue::try_from(format!("\"{hash}\"")).ok()?;
    let mut response = response(media_type, Body::Whole(json));
    if request.if_none_match.as_ref() == Some(&tag) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = Body::Whole(Bytes::new());
    }
    response.headers_mut().insert(ETAG, tag);
    Some(response)
}

fn group() -> Value {
    let version = json!({"groupVersion": format!("{GROUP}/{VERSION}"), "version": VERSION});
    json!({"name": GROUP, "versions": [version], "preferredVersion": version})
}

fn resources() -> Value {
    let resource = |name: &str, singular: &str, verbs: &[&str]| json!({"name": name, "singularName": singular, "namespaced": true, "kind": KIND, "verbs": verbs});
    json!({
        "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{GROUP}/{VERSION}"),
        "resources": [
            resource(RESOURCE, "packagemanifest", &["get", "list"]),
            resource(&format!("{RESOURCE}/icon"), "", &["get"]),
        ],
    })
}

fn aggregated() -> Value {
    let kind = json!({"group": "", "version": "", "kind": KIND});
    let resource = json!({
        "resource": RESOURCE, "responseKind": kind, "scope": "Namespaced", "singularResource": "packagemanifest",
        "verbs": ["get", "list"], "subresources": [{"subresource": "icon", "responseKind": kind, "verbs": ["get"]}],
    });
    json!({
        "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {},
        "items": [{
            "metadata": {"name": GROUP},
            "versions": [{"version": VERSION, "resources": [resource], "freshness": "Current"}],
        }],
    })
}

/// The status of a PackageManifest.
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Status {
    #[serde(flatten)]
    catalog: CatalogReference,
    #[serde(flatten)]
    package: PackageStatus,
}

/// Removes what OpenAPI 2 lacks, and the defaults, which mean nothing for an object that cannot be written.
fn simplify(schema: &mut schemars::Schema) {
    for keyword in ["nullable", "default", "title"] {
        schema.remove(keyword);
    }
    schemars::transform::transform_subschemas(&mut simplify, schema);
}

fn openapi(is_v3: bool) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut status = settings.into_generator().into_root_schema_for::<Status>();
    simplify(&mut status);
    let kind = |kind: &str| json!({"group": GROUP, "version": VERSION, "kind": kind});
    let schema = |name: &str, description: &str, mut properties: Value| {
        properties["apiVersion"] =
            json!({"type": "string", "description": "The group and the version."});
        properties["kind"] = json!({"type": "string", "description": "The kind."});
        properties["metadata"] = json!({"type": "object", "description": "The usual metadata."});
        json!({"type": "object", "description": description, "properties": properties, "x-kubernetes-group-version-kind": [kind(name)]})
    };
    let root = if is_v3 { "#/components/schemas" } else { "#/definitions" };
    let reference = |suffix: &str| json!({"$ref": format!("{root}/{SCHEMA}{suffix}")});
    let schemas = json!({
        SCHEMA: schema(KIND, "One package of one CatalogSource.", json!({"spec": {"type": "object", "description": "It is empty."}, "status": status})),
        format!("{SCHEMA}List"): schema("PackageManifestList", "A list of packages.", json!({"items": {"type": "array", "items": reference("")}})),
    });
    let operations = [
        ("list", "listPackageManifestsOfAllNamespaces", RESOURCE.to_owned(), "List"),
        ("list", "listPackageManifests", format!("namespaces/{{namespace}}/{RESOURCE}"), "List"),
        ("get", "readPackageManifest", format!("namespaces/{{namespace}}/{RESOURCE}/{{name}}"), ""),
    ];
    let paths = operations.into_iter().map(|(action, id, path, suffix)| {
        let names =
            ["namespace", "name"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
        let parameter = |name| {
            let (key, value) = if is_v3 {
                ("schema", json!({"type": "string"}))
            } else {
                ("type", json!("string"))
            };
            json!({"name": name, "in": "path", "required": true, key: value})
        };
        let answer = if is_v3 {
            json!({"description": "OK", "content": {JSON: {"schema": reference(suffix)}}})
        } else {
            json!({"description": "OK", "schema": reference(suffix)})
        };
        let get = json!({
            "operationId": id, "responses": {"200": answer},
            "x-kubernetes-action": action, "x-kubernetes-group-version-kind": kind(KIND),
        });
        let item = json!({"get": get, "parameters": names.map(parameter).collect::<Value>()});
        (format!("/apis/{GROUP}/{VERSION}/{path}"), item)
    });
    let (paths, info) = (paths.collect::<Value>(), json!({"title": GROUP, "version": VERSION}));
    if is_v3 {
        json!({"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas}})
    } else {
        json!({"swagger": "2.0", "info": info, "paths": paths, "definitions": schemas})
    }
}
