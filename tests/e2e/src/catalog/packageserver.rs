//! What packageserver gets of the catalogs that have no server of their own.

use std::net::SocketAddr;

use futures::TryStreamExt;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};
use towline_proto::api::registry_client::RegistryClient;
use towline_proto::api::{self, GetBundleInChannelRequest, ListBundlesRequest};
use towline_testbed::prelude::*;

use super::config_maps::config_map;
use crate::images::image_catalog;

/// A client of the port `registry`, which has dialled the Service `host`.
fn client(registry: SocketAddr, host: &str) -> RegistryClient<Channel> {
    let endpoint = Endpoint::try_from(format!("http://{registry}")).unwrap();
    let endpoint = endpoint.origin(format!("http://{host}").parse().unwrap());
    RegistryClient::new(block_on(endpoint.connect()).unwrap())
}

/// The head of the channel `stable` of the package `a`.
pub(super) fn head(registry: SocketAddr, host: &str) -> Result<api::Bundle, Status> {
    let request = GetBundleInChannelRequest { pkg_name: "a".into(), channel_name: "stable".into() };
    block_on(client(registry, host).get_bundle_for_channel(request)).map(Response::into_inner)
}

/// Has Towline serve packageserver at `registry`. The pod's address is only written down.
pub(super) fn serve_at(run: &mut std::process::Command, registry: SocketAddr) {
    for setting in ["host=192.0.2.1", "bind=127.0.0.1", &format!("port={}", registry.port())] {
        run.args(["--set", &format!("catalog.registry_{setting}")]);
    }
}

/// A cluster whose Towline serves packageserver, and may be restarted by the test that holds it.
pub(super) fn in_cluster() -> parking_lot::MutexGuard<'static, (Cluster, SocketAddr)> {
    static CLUSTER: std::sync::LazyLock<parking_lot::Mutex<(Cluster, SocketAddr)>> =
        std::sync::LazyLock::new(|| {
            let registry = free_address();
            (Cluster::on(ControlPlane::start(), |run| serve_at(run, registry)), registry).into()
        });
    CLUSTER.lock()
}

#[test]
fn packageserver_gets_the_csv_and_no_other_manifest() {
    let (cluster, port) = &*in_cluster();
    let (ns, registry) = (cluster.empty_namespace("private"), MockRegistry::start());
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "hunter2"}});
    let catalog = Catalog::of(&[Bundle::new("a", "1.0.0").object(secret)]);
    let image = registry.push("c:1", &OciImage::catalog(&catalog));
    image_catalog(&ns, "catalog", "direct", &image, json!({}));
    ns.wait_catalog("catalog", "READY");

    let host = format!("towline-catalog.{}.svc:50051", ns.name);
    let mut client = client(*port, &host);
    let mut bundles: Vec<_> = block_on(async {
        client.list_bundles(ListBundlesRequest {}).await?.into_inner().try_collect().await
    })
    .unwrap();
    bundles.push(head(*port, &host).unwrap());
    assert_eq!(bundles.len(), 2);
    for bundle in bundles {
        assert!(bundle.csv_json.contains("a.v1.0.0") && bundle.object.is_empty(), "{bundle:?}");
        assert!(bundle.properties.iter().all(|property| property.r#type != "olm.bundle.object"));
    }
}

#[test]
fn a_status_write_tells_packageserver_that_a_catalog_has_loaded_after_a_restart() {
    let (cluster, port) = &*in_cluster();
    let (ns, registry) = (cluster.empty_namespace("reloaded"), MockRegistry::start());
    let catalog = OciImage::catalog(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    image_catalog(&ns, "image", "direct", &registry.push("c:1", &catalog), json!({}));
    ns.apply(config_map(1));
    ns.catalog_source("map", json!({"sourceType": "configmap", "configMap": "operators"}));
    let connection = |source: &Value| source["status"]["connectionState"].clone();
    let [image, map] = ["image", "map"].map(|name| connection(&ns.wait_catalog(name, "READY")));

    registry.state().held = true;
    cluster.towline.restart();
    ns.wait("CatalogSource", "map", |source| connection(source) != map);
    let host = format!("towline-image.{}.svc:50051", ns.name);
    head(*port, &host).unwrap_err();
    assert_eq!(connection(&ns.get("CatalogSource", "image")), image);

    registry.state().held = false;
    let source = ns.wait("CatalogSource", "image", |source| connection(source) != image);
    assert_eq!(connection(&source)["lastObservedState"], "READY");
    assert_eq!(head(*port, &host).unwrap().csv_name, "a.v1.0.0");
}

#[test]
fn a_users_service_is_not_taken_over() {
    let (cluster, _) = &*in_cluster();
    let ns = cluster.empty_namespace("name-taken");
    let users = ns.create(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "towline-catalog"},
        "spec": {"ports": [{"name": "web", "port": 80}]},
    }));
    ns.apply(config_map(1));
    ns.catalog_source("catalog", json!({"sourceType": "configmap", "configMap": "operators"}));
    let available = |source: &Value| condition(source, "PackageManifestsAvailable").clone();
    let source = ns.wait("CatalogSource", "catalog", |source| !available(source).is_null());
    assert_eq!(ns.get("Service", "towline-catalog"), users);
    let refusal = available(&source);
    assert!(text(&refusal, "/message").contains("the Service towline-catalog exists"), "{refusal}");

    ns.delete("Service", "towline-catalog");
    ns.wait_condition("CatalogSource", "catalog", "PackageManifestsAvailable", "True");
}
