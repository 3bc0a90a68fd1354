//! The Services through which packageserver reaches the catalogs that have no server of their own.
//!
//! packageserver dials `<service>.<namespace>.svc`, so each such catalog gets a Service whose one endpoint is this pod.
//! An EndpointSlice, not a selector, leads there: the Service lies in another namespace, and only the replica that
//! leads has the catalogs.

use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Service as KubeService;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_controller::{Failure, Store, Watch};
use towline_kube_types::olm::{CatalogSource, owner_reference_to};

use crate::state::{Catalogs, Key};

pub(crate) const LABEL: &str = "towline.dev/catalog-service";
/// The Service's port, which is OLM's.
const PORT: u16 = 50051;

/// Where this pod serves `api.Registry`.
pub(crate) type Endpoint = SocketAddr;

/// Whether packageserver can reach a catalog here.
pub(crate) enum Exposure {
    Served {
        name: String,
        port: u16,
    },
    Failed(String),
    /// This process does not run in the cluster.
    Outside,
}

/// A DNS label of its own for each catalog name, apart from the Service that pod mode makes.
pub(crate) fn service_name(catalog: &str) -> String {
    let plain = format!("towline-{catalog}");
    if plain.len() <= 63 && !plain.contains('.') {
        return plain;
    }
    format!(
        "{:.46}-{:016x}",
        plain.replace('.', "-"),
        xxhash_rust::xxh3::xxh3_64(catalog.as_bytes())
    )
}

/// Keeps the Service and the EndpointSlice of each catalog that is served here.
pub(crate) struct Exposer {
    client: kube::Client,
    endpoint: Endpoint,
    services: Store<KubeService>,
    slices: Store<EndpointSlice>,
}

impl Exposer {
    pub(crate) fn start(catalogs: &Catalogs, endpoint: Endpoint) -> Self {
        let guest = &catalogs.guest;
        Self {
            client: guest.client.clone(),
            endpoint,
            services: watch(catalogs),
            slices: watch(catalogs),
        }
    }

    /// Whether the Service exists, and whether its endpoint is this pod.
    pub(crate) fn live(&self, key: &Key) -> (bool, bool) {
        let name = service_name(&key.name);
        let leads_here = |slice: Arc<EndpointSlice>| {
            let slice = json!(slice);
            let address = slice["endpoints"][0]["addresses"][0]
                .as_str()
                .and_then(|address| address.parse::<IpAddr>().ok());
            address == Some(self.endpoint.ip()) && slice["ports"][0]["port"] == self.endpoint.port()
        };
        (
            self.services.get(&key.namespace, &name).is_some(),
            self.slices.get(&key.namespace, &name).is_some_and(leads_here),
        )
    }

    pub(crate) async fn sync(
        &self,
        source: &CatalogSource,
        wanted: bool,
    ) -> Result<Exposure, Failure> {
        let key = Key::of(&source.metadata);
        let name = service_name(&key.name);
        if !wanted {
            tokio::try_join!(
                self.delete(&self.services, &key.namespace, &name),
                self.delete(&self.slices, &key.namespace, &name)
            )?;
            return Ok(Exposure::Outside);
        }
        let owned = |owners: &[OwnerReference]| {
            owners.iter().any(|owner| Some(&owner.uid) == source.metadata.uid.as_ref())
        };
        let is_ours =
            self.services.get(&key.namespace, &name).is_some_and(|it| owned(it.owner_references()));
        if !is_ours {
            // Applying would make a user's Service ours, and it would be deleted with the CatalogSource.
            let api = Api::<KubeService>::namespaced(self.client.clone(), &key.namespace);
            let found = api.get_metadata_opt(&name).await?;
            if found
                .is_some_and(|it| !it.labels().contains_key(LABEL) && !owned(it.owner_references()))
            {
                let message = format!(
                    "the Service {name} exists and is not this catalog's: delete it, or rename the CatalogSource"
                );
                return Err(Failure::retry("NameTaken", message));
            }
        }
        if !is_ours || self.live(&key) != (true, true) {
            let metadata = |labels: Value| json!({"name": name, "labels": labels, "ownerReferences": [owner_reference_to(source)]});
            let family = if self.endpoint.is_ipv4() { "IPv4" } else { "IPv6" };
            let service = json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": metadata(json!({LABEL: "true"})),
                "spec": {"ipFamilies": [family], "ports": [{"name": "grpc", "port": PORT}]},
            });
            let labels = json!({LABEL: "true", "kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "towline.dev"});
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": metadata(labels),
                "addressType": family,
                "ports": [{"name": "grpc", "port": self.endpoint.port()}],
                "endpoints": [{"addresses": [self.endpoint.ip()]}],
            });
            tokio::try_join!(
                self.apply(&self.services, &key.namespace, &name, service),
                self.apply(&self.slices, &key.namespace, &name, slice)
            )?;
        }
        Ok(Exposure::Served { name, port: PORT })
    }

    async fn apply<K: Kind>(
        &self,
        store: &Store<K>,
        namespace: &str,
        name: &str,
        object: Value,
    ) -> Result<(), kube::Error> {
        let api = Api::namespaced(self.client.clone(), namespace);
        store.observe(
            api.patch(name, &PatchParams::apply("towline").force(), &Patch::Apply(object)).await?,
        );
        Ok(())
    }

    async fn delete<K: Kind>(
        &self,
        store: &Store<K>,
        namespace: &str,
        name: &str,
    ) -> Result<(), kube::Error> {
        let Some(object) = store.get(namespace, name) else { return Ok(()) };
        match Api::<K>::namespaced(self.client.clone(), namespace)
            .delete(name, &DeleteParams::default())
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            outcome => drop(outcome?),
        }
        store.forget(&object);
        Ok(())
    }
}

trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}
impl Kind for KubeService {}
impl Kind for EndpointSlice {}

fn watch<K: Kind>(catalogs: &Catalogs) -> Store<K> {
    let store = catalogs.guest.watch(Watch::<K>::all().labels(format!("{LABEL}=true")));
    let queue = catalogs.context.status_queue.clone();
    store.on_change(move |object| {
        for owner in object.owner_references() {
            queue.notify(Key {
                namespace: object.namespace().unwrap_or_default(),
                name: owner.name.clone(),
            });
        }
    });
    store
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_service_is_a_stored_format() {
        assert_eq!(service_name("a.b"), "towline-a-b-390c9ebbbb7402f6");
        let long = format!("towline-{}-ac2bd404bce6c995", "a".repeat(38));
        assert_eq!(service_name(&"a".repeat(200)), long);
    }

    #[test]
    fn service_names_are_distinct_labels() {
        let long = "a".repeat(200);
        let names = ["a-b", "a.b", &long, &format!("{long}b")].map(service_name);
        assert_eq!(names[0], "towline-a-b");
        assert!(names.iter().all(|name| name.len() <= 63 && !name.contains('.')));
        assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
    }
}
