//! Where each input lives in the API, and uncached reads of it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use towline_controller::{ListError, Pager, Watch, get_json};
use towline_kube_types::v1alpha1::NodeConfig;
use towline_node_config::{Kind, Malformed, Name, Object};
use towline_oci::{MirrorKind, MirrorRule};

/// These types of Secret are many and large, and are never an input.
pub(crate) const SECRET_TYPES: &str = "type!=kubernetes.io/service-account-token,\
                                       type!=kubernetes.io/dockercfg,type!=helm.sh/release.v1";
const PAGE_SIZE: u32 = 1000;
const PARALLEL_LISTS: usize = 8;

/// Why the cluster could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// A request for this resource failed.
    #[error("cannot read {0}: {cause}", cause = describe(.1))]
    Api(String, Box<kube::Error>),
    /// A list of this resource failed.
    #[error("cannot list {0}: {cause}", cause = towline_server::describe(.1.as_ref()))]
    List(String, Box<ListError>),
    /// The answer was not JSON of the expected form. It is not quoted, since it may hold a Secret.
    #[error("the API server's answer for {0} cannot be decoded")]
    Undecodable(String),
    /// An object does not have its kind's form.
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => towline_server::describe(other),
    }
}

/// The kinds that hold the management cluster's image mirrors.
pub(crate) fn mirror_resources() -> [ApiResource; 2] {
    [
        ("config.openshift.io", "v1", "ImageDigestMirrorSet"),
        ("operator.openshift.io", "v1alpha1", "ImageContentSourcePolicy"),
    ]
    .map(|(group, version, kind)| {
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    })
}

/// HyperShift uses these mirrors for tags too, and always falls back on the source.
pub(crate) fn mirror_rules(object: &Value) -> Vec<MirrorRule> {
    let lists = ["imageDigestMirrors", "repositoryDigestMirrors"]
        .map(|field| object["spec"][field].as_array());
    let rules = lists.into_iter().flatten().flatten().flat_map(|entry| {
        [MirrorKind::Digest, MirrorKind::Tag].map(|kind| MirrorRule {
            source: entry["source"].as_str().unwrap_or_default().to_owned(),
            mirrors: Vec::deserialize(&entry["mirrors"]).unwrap_or_default(),
            kind,
            never_contact_source: false,
        })
    });
    rules.collect()
}

/// The pool of a NodeConfig, and the last of its live hashes that was reproduced.
pub(crate) fn verified_hash(config: &NodeConfig) -> Option<(Name, String)> {
    let hash = config.status.as_ref()?.verified_hash.clone()?;
    Some((Name::of(config), hash))
}

/// Reads a management cluster with no cache.
#[derive(Clone)]
pub struct Reader {
    client: Client,
    cluster_api: String,
}

impl Reader {
    /// Asks which version of Cluster API is served, since a list of the wrong version would show no Machines.
    pub async fn new(client: Client) -> Result<Self, ReadError> {
        let reader = Self::assuming(client);
        let group = reader.json("Cluster API", &format!("/apis/{}", Kind::Machine.group())).await?;
        let version = group
            .and_then(|group| group["preferredVersion"]["version"].as_str().map(str::to_owned));
        Ok(Self { cluster_api: version.unwrap_or(reader.cluster_api), client: reader.client })
    }

    /// A reader that assumes the version of Cluster API, for callers that read none of its kinds.
    pub(crate) fn assuming(client: Client) -> Self {
        Self { client, cluster_api: "v1beta1".to_owned() }
    }

    /// Where a kind is served.
    pub fn resource(&self, kind: Kind) -> ApiResource {
        let version = match kind {
            Kind::NodePool | Kind::HostedCluster => "v1beta1",
            Kind::Secret | Kind::ConfigMap | Kind::Service | Kind::Deployment => "v1",
            Kind::MachineDeployment | Kind::MachineSet | Kind::Machine => &self.cluster_api,
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group(), version, kind.as_str()))
    }

    /// One object and its resource version, if it exists.
    pub async fn get(
        &self,
        kind: Kind,
        name: &Name,
    ) -> Result<Option<(Object, String)>, ReadError> {
        let resource = self.resource(kind);
        let path =
            format!("{}/{}", DynamicObject::url_path(&resource, Some(&name.namespace)), name.name);
        let Some(object) = self.json(&resource.plural, &path).await? else { return Ok(None) };
        let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Ok(Some((Object::read(kind, object, "")?, version)))
    }

    /// The objects of these kinds, each in one namespace or in all. An API that is not served is empty.
    pub async fn list(
        &self,
        wanted: Vec<(Kind, Option<String>)>,
    ) -> Result<Vec<Object>, ReadError> {
        let one = |(kind, namespace): (Kind, Option<String>)| async move {
            match kind.singleton() {
                Some(name) => {
                    Ok(Vec::from_iter(self.get(kind, &name).await?.map(|(object, _)| object)))
                }
                None => self.select(kind, namespace.as_deref(), "").await,
            }
        };
        futures::stream::iter(wanted).map(one).buffer_unordered(PARALLEL_LISTS).try_concat().await
    }

    pub(crate) async fn select(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Object>, ReadError> {
        let fields = if kind == Kind::Secret { SECRET_TYPES } else { "" };
        let resource = self.resource(kind);
        let mut selection = Watch::of(resource.clone()).labels(labels).fields(fields);
        if let Some(namespace) = namespace {
            selection = selection.namespace(namespace);
        }
        self.pages(&resource, selection, move |object| Ok(Object::read(kind, object, "")?)).await
    }

    /// For each pool, the last live hash that a running Towline has reproduced.
    ///
    /// NodeConfigs that cannot be read count as none, which can only make more predictions doubtful.
    pub async fn verified_hashes(&self) -> BTreeMap<Name, String> {
        let configs = Pager::new(&self.client, &Watch::<NodeConfig>::all()).page_size(PAGE_SIZE);
        configs.collect().await.unwrap_or_default().iter().filter_map(verified_hash).collect()
    }

    pub(crate) async fn mirrors(&self) -> Result<Vec<MirrorRule>, ReadError> {
        let mut rules = Vec::new();
        for resource in mirror_resources() {
            let all = Watch::of(resource.clone());
            rules.extend(self.pages(&resource, all, |set| Ok(mirror_rules(&set))).await?);
        }
        Ok(rules.concat())
    }

    async fn pages<T: Send + 'static>(
        &self,
        resource: &ApiResource,
        selection: Watch<DynamicObject>,
        read: impl Fn(Value) -> Result<T, ReadError> + Copy + Send + 'static,
    ) -> Result<Vec<T>, ReadError> {
        let pager = Pager::new(&self.client, &selection).page_size(PAGE_SIZE);
        match pager
            .map(move |item| read(serde_json::from_str(item.get()).unwrap_or_default()))
            .await
        {
            Ok(objects) => objects.into_iter().collect(),
            Err(cause) if cause.is_not_served() => Ok(Vec::new()),
            Err(cause) => Err(ReadError::List(resource.plural.clone(), cause.into())),
        }
    }

    async fn json(&self, resource: &str, path: &str) -> Result<Option<Value>, ReadError> {
        let failed = |cause| ReadError::Api(resource.to_owned(), Box::new(cause));
        let json = get_json(&self.client, path).await.map_err(failed)?;
        let object = json.map(|json| serde_json::from_slice(&json)).transpose();
        object.map_err(|_| ReadError::Undecodable(resource.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;

    #[tokio::test]
    async fn a_list_shrinks_a_page_that_is_too_large_and_starts_again_when_it_expires() {
        let page = |item: u8, next: &str| {
            json!({"metadata": {"continue": next}, "items": [item]}).to_string()
        };
        let script = [
            ("limit=1000", 200, " ".repeat((64 << 20) + 1)),
            ("limit=125", 200, page(1, "a")),
            ("limit=125&continue=a", 410, json!({"kind": "Status", "code": 410}).to_string()),
            ("limit=125", 200, page(2, "b")),
            ("limit=125&continue=b", 200, page(3, "")),
        ];
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            for (query, code, body) in script {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                let first = lines.next_line().await.unwrap().unwrap();
                assert!(first.ends_with(&format!("{query} HTTP/1.1")), "{first}");
                while !lines.next_line().await.unwrap().unwrap().is_empty() {}
                let answer = format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n{body}");
                drop(lines.get_mut().write_all(answer.as_bytes()).await);
            }
        });
        towline_server::tls::install_provider();
        let mut config = kube::Config::new(url.parse().unwrap());
        config.root_cert = Some(Vec::new());
        let reader = Reader::assuming(towline_controller::connect(&config).unwrap());
        let resource = reader.resource(Kind::Secret);
        let all = Watch::of(resource.clone());
        assert_eq!(reader.pages(&resource, all, Ok).await.unwrap(), [2, 3]);
    }
}
