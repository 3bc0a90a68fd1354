//! A blocking Kubernetes client over JSON values.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::wait::{WAIT_LIMIT, poll, run};

/// A request that failed.
#[derive(Debug)]
pub struct Refusal {
    /// The HTTP status, or 0 when there was no answer.
    pub code: u16,
    /// What the server, or the transport, said.
    pub message: String,
}

/// A cluster's API, seen from one namespace. Cluster-scoped kinds ignore the namespace.
///
/// A `kind` is written `Subscription`, or `Role.example.com` where the bare name is ambiguous.
#[derive(Clone)]
pub struct Api {
    client: Client,
    namespace: String,
    kinds: Arc<Mutex<Vec<Kind>>>,
}

#[derive(Clone)]
struct Kind {
    group: String,
    version: String,
    name: String,
    plural: String,
    namespaced: bool,
}

const MERGE: &str = "application/merge-patch+json";

impl Api {
    /// Connects with a kubeconfig's text. It lists across all namespaces.
    pub fn connect(kubeconfig: &str) -> Self {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig).expect("parse a kubeconfig");
        let client = run(async {
            let options = KubeConfigOptions::default();
            let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
            let mut config = config.expect("load a kubeconfig");
            config.proxy_url = None;
            Client::try_from(config)
        });
        let client = client.expect("build a Kubernetes client");
        Self { client, namespace: String::new(), kinds: Arc::default() }
    }

    /// The same cluster, seen from another namespace; `""` is all of them.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// Creates a namespace if it is missing, and returns the view from it.
    pub fn create_namespace(&self, name: &str) -> Self {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        self.within(name)
    }

    /// The typed client underneath, for use inside [`block_on`](crate::block_on).
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Creates or updates an object by server-side apply, as the field manager `test`.
    #[track_caller]
    pub fn apply(&self, object: Value) -> Value {
        granted(self.try_apply(object))
    }

    /// Like [`apply`](Self::apply), for a request that may be refused.
    #[expect(clippy::needless_pass_by_value, reason = "callers pass literals")]
    pub fn try_apply(&self, object: Value) -> Result<Value, Refusal> {
        let path = format!("{}/{}", self.collection_of(&object), text(&object, "/metadata/name"));
        let path = format!("{path}?fieldManager=test&force=true");
        self.request("PATCH", &path, "application/apply-patch+yaml", &object)
    }

    /// Creates an object, which must be new.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass literals")]
    pub fn create(&self, object: Value) -> Value {
        granted(self.request("POST", &self.collection_of(&object), "application/json", &object))
    }

    /// Applies every document of a YAML file, or of each such file in a folder.
    #[track_caller]
    pub fn apply_path(&self, path: impl AsRef<Path>) {
        self.apply_all(read_yaml(path));
    }

    /// Applies objects in order, and waits for the CRDs among them to be served.
    #[track_caller]
    pub fn apply_all(&self, objects: impl IntoIterator<Item = Value>) {
        let (crds, others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition");
        let crds: Vec<_> = crds.into_iter().map(|crd| self.apply(crd)).collect();
        for crd in &crds {
            let name = text(crd, "/metadata/name");
            self.wait_condition("CustomResourceDefinition", name, "Established", "True");
        }
        for object in others {
            self.apply(object);
        }
    }

    /// An object, if it exists.
    #[track_caller]
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        match self.try_get(&self.path(kind, name)) {
            Err(Refusal { code: 404, .. }) => None,
            other => Some(granted(other)),
        }
    }

    /// An object that must exist.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        granted(self.try_get(&self.path(kind, name)))
    }

    /// Every object of a kind.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.select(kind, "")
    }

    /// The objects of a kind that match a label selector such as `a=b,c`.
    #[track_caller]
    pub fn select(&self, kind: &str, labels: &str) -> Vec<Value> {
        let path = format!("{}?labelSelector={labels}", self.path(kind, ""));
        serde_json::from_value(granted(self.try_get(&path))["items"].take()).unwrap_or_default()
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass literals")]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        granted(self.request("PATCH", &self.path(kind, name), MERGE, &patch))
    }

    /// Merges `status` into an object's status.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass literals")]
    pub fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        let path = format!("{}/status", self.path(kind, name));
        granted(self.request("PATCH", &path, MERGE, &json!({"status": status})))
    }

    /// Deletes an object, if it exists.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        match self.request("DELETE", &self.path(kind, name), "application/json", &Value::Null) {
            Err(Refusal { code: 404, .. }) => {}
            other => drop(granted(other)),
        }
    }

    /// Waits until an object exists and passes `check`. A failure shows the object.
    #[track_caller]
    pub fn wait(&self, kind: &str, name: &str, mut check: impl FnMut(&Value) -> bool) -> Value {
        let mut last = Ok(Value::Null);
        let found = poll(WAIT_LIMIT, || {
            last = self.try_get(&self.path(kind, name));
            last.as_ref().ok().filter(|object| check(object)).cloned()
        });
        let Some(object) = found else {
            let last = last.map_or_else(|refusal| refusal.message, |object| summary(&object));
            panic!("waited {WAIT_LIMIT:?} for {kind} {}/{name}; last saw {last}", self.namespace)
        };
        object
    }

    /// Waits until the field at a JSON pointer, such as `/status/phase`, has this value.
    #[track_caller]
    pub fn wait_field(&self, kind: &str, name: &str, at: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        self.wait(kind, name, |object| object.pointer(at).unwrap_or(&Value::Null) == &value)
    }

    /// Waits until an object's condition has this status, and returns the condition.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str, name: &str, type_: &str, status: &str) -> Value {
        let object = self.wait(kind, name, |object| condition(object, type_)["status"] == status);
        condition(&object, type_).clone()
    }

    /// Waits until an object no longer exists.
    #[track_caller]
    pub fn wait_gone(&self, kind: &str, name: &str) {
        let what = format!("{kind} {name} to go");
        crate::eventually(&what, || self.find(kind, name).is_none().then_some(()));
    }

    /// The URL path of an object, or of its collection when `name` is empty.
    #[track_caller]
    pub fn path(&self, kind: &str, name: &str) -> String {
        let (kind, group) = kind.split_once('.').map_or((kind, None), |(k, g)| (k, Some(g)));
        let collection = self.kind(kind, group).collection(&self.namespace);
        if name.is_empty() { collection } else { format!("{collection}/{name}") }
    }

    /// Reads any path.
    pub fn try_get(&self, path: &str) -> Result<Value, Refusal> {
        self.request("GET", path, "application/json", &Value::Null)
    }

    /// Sends any request. A null `body` is left out; a reply that is not JSON becomes a string.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value, Refusal> {
        let request = http::Request::builder().method(method).uri(path);
        run(send(self.client(), request.header("content-type", content_type), body.clone()))
    }

    #[track_caller]
    fn collection_of(&self, object: &Value) -> String {
        let api_version = text(object, "/apiVersion");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind =
            Kind { version: version.into(), ..self.kind(text(object, "/kind"), Some(group)) };
        kind.collection(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace))
    }

    #[track_caller]
    fn kind(&self, name: &str, group: Option<&str>) -> Kind {
        let known = || {
            let wanted = |kind: &&Kind| kind.name == name && group.is_none_or(|g| g == kind.group);
            self.kinds.lock().iter().find(wanted).cloned()
        };
        // Discovery lists a new kind a little after its CRD is Established.
        let found = poll(Duration::from_secs(30), || {
            known().or_else(|| {
                *self.kinds.lock() = run(discover(self.client())).ok()?;
                known()
            })
        });
        let Some(kind) = found else { panic!("the API server does not serve the kind {name:?}") };
        kind
    }
}

impl Kind {
    fn collection(&self, namespace: &str) -> String {
        let Self { group, version, plural, .. } = self;
        let root = if group.is_empty() { "/api".into() } else { format!("/apis/{group}") };
        if self.namespaced && !namespace.is_empty() {
            format!("{root}/{version}/namespaces/{namespace}/{plural}")
        } else {
            format!("{root}/{version}/{plural}")
        }
    }
}

async fn discover(client: Client) -> Result<Vec<Kind>, Refusal> {
    let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let mut kinds = Vec::new();
    for root in ["/api", "/apis"] {
        let request = http::Request::get(root).header("accept", accept);
        let groups = send(client.clone(), request, Value::Null).await?;
        for group in items(&groups["items"]) {
            for version in items(&group["versions"]) {
                kinds.extend(items(&version["resources"]).iter().map(|resource| Kind {
                    group: text(group, "/metadata/name").into(),
                    version: text(version, "/version").into(),
                    name: text(resource, "/responseKind/kind").into(),
                    plural: text(resource, "/resource").into(),
                    namespaced: resource["scope"] == "Namespaced",
                }));
            }
        }
    }
    Ok(kinds)
}

pub(crate) async fn send(
    client: Client,
    request: http::request::Builder,
    body: Value,
) -> Result<Value, Refusal> {
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = request.header("user-agent", "test").body(body.into()).expect("a valid request");
    let what = format!("{} {}", request.method(), request.uri());
    let refusal = |code, cause: &str| Refusal { code, message: format!("{what}: {cause}") };
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok::<_, kube::Error>((head.status, body.collect_bytes().await?))
    };
    let (status, body) = tokio::time::timeout(WAIT_LIMIT, exchange)
        .await
        .map_err(|_| refusal(0, "no answer"))?
        .map_err(|error| refusal(0, &format!("{error:?}")))?;
    let body: Value =
        serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
    if status.is_success() {
        return Ok(body);
    }
    Err(refusal(status.as_u16(), body.as_str().unwrap_or_else(|| text(&body, "/message"))))
}

#[track_caller]
fn granted(result: Result<Value, Refusal>) -> Value {
    match result {
        Ok(value) => value,
        Err(Refusal { code, message }) => panic!("{message} ({code})"),
    }
}

/// An object without its large fields, for a failure's message.
pub(crate) fn summary(object: &Value) -> String {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    format!("{:.4000}", object.to_string())
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The string at a JSON pointer, or `""`.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The entry of `status.conditions` with this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// The documents of a YAML file, or of each `.yaml` file in a folder, in the order of their names.
#[track_caller]
pub fn read_yaml(path: impl AsRef<Path>) -> Vec<Value> {
    let path = path.as_ref();
    if let Ok(entries) = fs::read_dir(path) {
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        files.sort();
        return files.iter().flat_map(read_yaml).collect();
    }
    let text = fs::read_to_string(path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    parse_yaml(&text)
}

/// The documents of a YAML stream.
#[track_caller]
pub fn parse_yaml(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).expect("valid YAML")
}
