//! The Services through which packageserver reaches the catalogs that have no server of their own.
//!
//! packageserver dials `<service>.<namespace>.svc`, so each such catalog gets a Service whose one endpoint is this pod.
//! An EndpointSlice, not a selector, leads there: the Service lies in another namespace, and only the replica that
//! leads has the catalogs.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_controller::{Failure, ObjectKey, Owner, Precondition, Reads, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::{CatalogSource, owner_reference_to};

pub(crate) const LABEL: &str = "towline.dev/catalog-service";
/// The Service's port, which is OLM's.
const PORT: u16 = 50051;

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
pub(crate) struct Exposures {
    endpoint: SocketAddr,
    services: Store<Service>,
    slices: Store<EndpointSlice>,
}

/// Keeps a user's Service of the same name from being taken over, and then deleted with the CatalogSource.
struct ServiceOwner<'a>(&'a CatalogSource);

impl Owner for ServiceOwner<'_> {
    fn owns(&self, object: &ObjectMeta) -> bool {
        object.labels.as_ref().is_some_and(|labels| labels.contains_key(LABEL))
            || object
                .owner_references
                .iter()
                .flatten()
                .any(|owner| Some(&owner.uid) == self.0.metadata.uid.as_ref())
    }

    fn conflict(&self, kind: &str, object: &ObjectKey) -> String {
        name_taken(kind, &object.name)
    }
}

pub(crate) fn name_taken(kind: &str, name: &str) -> String {
    format!(
        "the {kind} {name} exists and is not this catalog's: delete it, or rename the CatalogSource"
    )
}

impl Exposures {
    pub(crate) fn start(guest: &ManagedCluster, endpoint: SocketAddr) -> Self {
        let ours = format!("{LABEL}=true");
        Self {
            endpoint,
            services: guest.watch(Watch::all().labels(&ours)),
            slices: guest.watch(Watch::all().labels(&ours)),
        }
    }

    pub(crate) async fn sync(
        &self,
        read: &Reads,
        source: &CatalogSource,
        wanted: bool,
    ) -> Result<Exposure, Failure> {
        let ObjectKey { namespace, name } = ObjectKey::of(&source.metadata);
        let name = service_name(&name);
        if !wanted {
            if let Some(service) = self.services.get(&read.children(), &namespace, &name) {
                self.services.delete(&service, Precondition::Uid).await?;
            }
            if let Some(slice) = self.slices.get(&read.children(), &namespace, &name) {
                self.slices.delete(&slice, Precondition::Uid).await?;
            }
            return Ok(Exposure::Outside);
        }
        let metadata = |labels: Value| json!({"namespace": namespace, "name": name, "labels": labels, "ownerReferences": [owner_reference_to(source)]});
        let family = if self.endpoint.is_ipv4() { "IPv4" } else { "IPv6" };
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata(json!({LABEL: "true"})),
            "spec": {"ipFamilies": [family], "ports": [{"name": "grpc", "protocol": "TCP", "port": PORT, "targetPort": PORT}]},
        });
        let labels = json!({LABEL: "true", "kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "towline.dev"});
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata(labels),
            "addressType": family,
            "ports": [{"name": "grpc", "protocol": "TCP", "port": self.endpoint.port()}],
            "endpoints": [{"addresses": [self.endpoint.ip()], "conditions": {"ready": true}}],
        });
        self.services.apply(read, &service, &ServiceOwner(source)).await?;
        self.slices.apply(read, &slice, &ServiceOwner(source)).await?;
        Ok(Exposure::Served { name, port: PORT })
    }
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
