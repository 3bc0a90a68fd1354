//! Where each input lives in the API, and uncached reads of it.

use futures::{StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use towline_fleet::is_too_large;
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
    /// A request failed.
    #[error("cannot read {resource}: {}", describe(cause))]
    Api {
        /// The resource's plural name.
        resource: String,
        /// The failure.
        cause: Box<kube::Error>,
    },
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
        other => towline_service::describe(other),
    }
}

fn is_expired(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == http::StatusCode::GONE.as_u16())
}

/// The kinds that hold the management cluster's image mirrors.
pub(crate) fn mirror_resources() -> [ApiResource; 2] {
    [
        ApiResource::from_gvk(&GroupVersionKind::gvk(
            "config.openshift.io",
            "v1",
            "ImageDigestMirrorSet",
        )),
        ApiResource::from_gvk(&GroupVersionKind::gvk(
            "operator.openshift.io",
            "v1alpha1",
            "ImageContentSourcePolicy",
        )),
    ]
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

/// Reads a management cluster with no cache.
#[derive(Clone)]
pub struct Reader {
    client: Client,
    cluster_api: String,
}

impl Reader {
    /// Asks which version of Cluster API is served: to list the wrong one would be to see no Machines.
    pub async fn new(client: Client) -> Result<Self, ReadError> {
        let reader = Self::assuming(client);
        let group = reader.json("Cluster API", format!("/apis/{}", Kind::Machine.group())).await?;
        let group: Value =
            group.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let version = group["preferredVersion"]["version"].as_str().map(str::to_owned);
        Ok(Self { cluster_api: version.unwrap_or(reader.cluster_api), client: reader.client })
    }

    /// For reads that leave Cluster API alone.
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
        let Some(text) = self.json(&resource.plural, path).await? else { return Ok(None) };
        let object: Value =
            serde_json::from_str(&text).map_err(|_| ReadError::Undecodable(resource.plural))?;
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
        let params = ListParams::default().labels(labels).fields(fields);
        self.pages(&self.resource(kind), namespace, params, move |object| {
            Ok(Object::read(kind, object, "")?)
        })
        .await
    }

    pub(crate) async fn mirrors(&self) -> Result<Vec<MirrorRule>, ReadError> {
        let mut rules = Vec::new();
        for resource in mirror_resources() {
            rules.extend(
                self.pages(&resource, None, ListParams::default(), |set| Ok(mirror_rules(&set)))
                    .await?,
            );
        }
        Ok(rules.concat())
    }

    /// Each page is cut down on another thread while the next is fetched.
    async fn pages<T: Send + 'static>(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        mut params: ListParams,
        read: impl Fn(Value) -> Result<T, ReadError> + Copy + Send + 'static,
    ) -> Result<Vec<T>, ReadError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: kube::core::ListMeta,
            items: Option<Vec<Box<RawValue>>>,
        }
        let plural = &resource.plural;
        let undecodable = || ReadError::Undecodable(plural.clone());
        let (mut all, mut behind) = (Vec::new(), None);
        let (mut limit, mut restarted) = (PAGE_SIZE, false);
        loop {
            params.limit = Some(limit);
            let request = Request::new(DynamicObject::url_path(resource, namespace)).list(&params);
            let uri = request.map_err(|_| undecodable())?.uri().to_string();
            let text = match self.json(plural, uri).await {
                Err(ReadError::Api { cause, .. }) if is_too_large(&cause) && limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                // The pages so far are of a version that the server no longer has.
                Err(ReadError::Api { cause, .. }) if is_expired(&cause) && !restarted => {
                    (all, behind, params.continue_token, restarted) =
                        (Vec::new(), None, None, true);
                    continue;
                }
                text => text?,
            };
            let Some(text) = text else { return Ok(Vec::new()) };
            let page: Page = serde_json::from_str(&text).map_err(|_| undecodable())?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            let items = page.items.into_iter().flatten();
            let task = tokio::task::spawn_blocking(move || {
                let values = items.map(|item| serde_json::from_str(item.get()).unwrap_or_default());
                values.map(read).collect::<Result<Vec<T>, ReadError>>()
            });
            let last = params.continue_token.is_none();
            for task in behind.replace(task).into_iter().chain(behind.take_if(|_| last)) {
                all.extend(task.await.map_err(|_| undecodable())??);
            }
            if last {
                return Ok(all);
            }
        }
    }

    async fn json(&self, resource: &str, uri: String) -> Result<Option<String>, ReadError> {
        let failed =
            |cause| ReadError::Api { resource: resource.to_owned(), cause: Box::new(cause) };
        let request = http::Request::get(uri)
            .body(Vec::new())
            .map_err(|error| failed(kube::Error::HttpError(error)))?;
        // `request_text` would log a warning for the plain-text answer of an API that is not served.
        let response = self.client.send(request.map(Into::into)).await.map_err(failed)?;
        let code = response.status();
        let body = response.into_body().collect_bytes().await.map_err(failed)?;
        match code {
            http::StatusCode::NOT_FOUND => Ok(None),
            http::StatusCode::OK => String::from_utf8(body.into())
                .map(Some)
                .map_err(|_| ReadError::Undecodable(resource.to_owned())),
            _ => {
                let status = serde_json::from_slice(&body)
                    .unwrap_or_else(|_| kube::core::Status::failure(&code.to_string(), ""));
                Err(failed(kube::Error::Api(Box::new(status))))
            }
        }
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
        towline_service::tls::install_provider();
        let mut config = kube::Config::new(url.parse().unwrap());
        config.root_cert = Some(Vec::new());
        let reader = Reader::assuming(towline_fleet::connect(&config).unwrap());
        let resource = reader.resource(Kind::Secret);
        assert_eq!(reader.pages(&resource, None, ListParams::default(), Ok).await.unwrap(), [2, 3]);
    }
}
