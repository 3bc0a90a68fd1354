//! The ConfigMap in `kube-public` by which clients find an installation and know its servers.
//!
//! Only an administrator can write there. So a Lease that anybody else makes in a namespace of their own misleads nobody.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::timeout;
use towline_controller::{Failure, Informers, UNTRACKED, Watch};
use towline_server::Identity;

const NAMESPACE: &str = "kube-public";
const LABEL: &str = "towline.dev/installation";
/// How often the CA's file is read, since a file cannot be watched as an object can.
const INTERVAL: Duration = Duration::from_secs(5);

/// What is published about an installation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    /// The namespace of its Leases.
    pub namespace: String,
    /// The certificate of its CA, as PEM.
    pub ca: String,
}

impl Publication {
    /// Lists the installations that have published their CA. Some may no longer run.
    pub async fn list(client: kube::Client) -> kube::Result<Vec<Self>> {
        let api = Api::<ConfigMap>::namespaced(client, NAMESPACE);
        Ok(api
            .list(&ListParams::default().labels(LABEL))
            .await?
            .iter()
            .filter_map(Self::read)
            .collect())
    }

    fn read(config_map: &ConfigMap) -> Option<Self> {
        config_map.metadata.labels.as_ref()?.get(LABEL)?;
        let data = config_map.data.as_ref()?;
        let found =
            Self { namespace: data.get("namespace")?.clone(), ca: data.get("ca.crt")?.clone() };
        // The right to write one of these ConfigMaps must not let its holder speak for another installation.
        (config_map.metadata.name == Some(name(&found.namespace))).then_some(found)
    }

    async fn write(&self, client: kube::Client) -> kube::Result<ConfigMap> {
        let Self { namespace, ca } = self;
        let object = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name(namespace), "labels": {LABEL: "true"}},
            "data": {"namespace": namespace, "ca.crt": ca},
        });
        let params = PatchParams::apply("towline").force();
        Api::namespaced(client, NAMESPACE)
            .patch(&name(namespace), &params, &Patch::Apply(object))
            .await
    }
}

fn name(namespace: &str) -> String {
    format!("towline-{namespace}")
}

/// Keeps the CA of `identity` published, for the installation whose Leases are in `namespace`. It never ends.
pub async fn keep_published(informers: &Informers, namespace: &str, identity: &Identity) {
    let published =
        informers.watch(Watch::<ConfigMap>::all().namespace(NAMESPACE).name(&name(namespace)));
    let _ = timeout(INTERVAL, published.ready()).await;
    identity.ready().await;
    let mut failing = false;
    loop {
        let now = published.list(UNTRACKED).first().and_then(|found| Publication::read(found));
        let wanted = identity
            .current()
            .map(|pem| Publication { namespace: namespace.to_owned(), ca: pem.ca });
        if let Some(wanted) = wanted.ok().filter(|wanted| now.as_ref() != Some(wanted)) {
            let written = wanted.write(informers.client.clone()).await;
            let error = written.map(|written| published.observe(written)).err().map(Failure::from);
            if let Some(error) = error.as_ref().filter(|_| !failing) {
                let config_map = format!("{NAMESPACE}/{}", name(namespace));
                tracing::error!(config_map, %error, "cannot publish the CA, so the command line cannot reach Towline");
            }
            failing = error.is_some();
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
