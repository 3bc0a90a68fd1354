//! `spec.address` catalogs, and the `Catalogs` API.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures::TryStreamExt;
use tokio::io::{AsyncReadExt, copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tonic::{Code, Status};
use towline_catalog::Graph;
use towline_proto::v1::catalogs_client::CatalogsClient;
use towline_proto::v1::get_manifests_response::Part;
use towline_proto::v1::{CatalogHealth, CatalogState, GetGraphRequest, GetManifestsRequest};
use towline_testbed::prelude::*;

use super::pushed;

fn chain(length: usize) -> Catalog {
    Catalog::of(&Bundle::chain(
        "a",
        &["1.0.0", "2.0.0", "3.0.0", "4.0.0", "5.0.0", "6.0.0"][..length],
    ))
}

fn is_ready(state: &CatalogState) -> bool {
    state.health() == CatalogHealth::Ready
}

fn graph(guest: &str, digest: &str) -> Result<Graph, Status> {
    let mut client = CatalogsClient::new(crate::grpc::channel(&shared().towline));
    block_on(async {
        let pieces = client
            .get_graph(GetGraphRequest { guest: guest.into(), digest: digest.into() })
            .await?
            .into_inner();
        Ok(Graph::decode(&pieces.map_ok(|piece| piece.data.to_vec()).try_concat().await?).unwrap())
    })
}

#[test]
fn a_new_plan_follows_restart_new_address_recreation_and_outage() {
    let cluster = shared();
    let ns = cluster.namespace("follow");
    let first = ns.serve(&chain(1));
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");

    first.publish(&chain(2));
    ns.wait_installed("a", "a.v2.0.0");

    let expose = |name: &str, server: &CatalogServer| {
        cluster.proxy.expose(&format!("{name}.{}.svc", ns.name), server.address)
    };
    let second = chain(3).serve();
    ns.patch("CatalogSource", "catalog", json!({"spec": {"address": expose("second", &second)}}));
    ns.wait_installed("a", "a.v3.0.0");

    ns.delete("CatalogSource", "catalog");
    let third = chain(4).serve();
    ns.catalog_source("catalog", json!({"sourceType": "grpc", "address": expose("third", &third)}));
    ns.wait_installed("a", "a.v4.0.0");

    third.kill();
    let failed = ns.wait_catalog("catalog", "TRANSIENT_FAILURE");
    assert_eq!(condition(&failed, "Degraded")["reason"], "RegistryServerError");
    // This is long enough for many failed dials, none of which may write the status.
    consistently(Duration::from_secs(5), "the status stands", || {
        ns.get("CatalogSource", "catalog")["metadata"]["resourceVersion"]
            == failed["metadata"]["resourceVersion"]
    });
    third.publish(&chain(5));
    ns.wait_installed("a", "a.v5.0.0");
    let healed = ns.wait_catalog("catalog", "READY");
    assert!(
        healed["status"]["message"].is_null() && condition(&healed, "Degraded").is_null(),
        "{healed}"
    );
    assert_eq!(healed["status"]["registryService"]["protocol"], "grpc");
}

#[test]
fn a_frozen_catalog_keeps_its_snapshot_and_returns_under_a_new_epoch() {
    let (ns, towline) = (shared().empty_namespace("frozen"), &shared().towline);
    let server = ns.serve(&chain(2));
    let before = pushed(towline, &ns, "catalog", is_ready);
    server.freeze();
    let failing = pushed(towline, &ns, "catalog", |state| state.health() == CatalogHealth::Failing);
    assert!(
        failing.digest == before.digest && failing.error.contains("health check"),
        "{failing:?}"
    );
    assert_eq!(graph("local", &failing.digest).unwrap().package("a").unwrap().bundles.len(), 2);
    server.thaw();
    let after = pushed(towline, &ns, "catalog", is_ready);
    assert!(
        after.digest == before.digest && after.epoch != before.epoch && after.error.is_empty(),
        "{after:?}"
    );
}

/// This is what happens when the node of a Service's pod dies: the old connection hangs, and new ones lead elsewhere.
#[test]
fn a_catalog_that_moves_without_closing_its_connection_is_followed() {
    let (ns, towline) = (shared().empty_namespace("moved"), &shared().towline);
    let (old, new) = (chain(1).serve(), chain(2).serve());
    let (route, backend) = tokio::sync::watch::channel(old.address);
    let address = free_address();
    let mut relay = tokio::task::JoinSet::new();
    block_on(async {
        let listener = TcpListener::bind(address).await.unwrap();
        relay.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let target = *backend.borrow();
                tokio::spawn(async move {
                    copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
                });
            }
        });
    });
    ns.catalog_source("catalog", json!({"sourceType": "grpc", "address": address.to_string()}));
    let before = pushed(towline, &ns, "catalog", is_ready);
    route.send_replace(new.address);
    old.freeze();
    let after = pushed(towline, &ns, "catalog", |state| state.digest != before.digest);
    assert_eq!(graph("local", &after.digest).unwrap().package("a").unwrap().bundles.len(), 2);
}

#[test]
fn nothing_installs_from_a_listing_that_is_cut_off_and_its_retries_back_off() {
    let ns = shared().namespace("cut-off");
    let large = Bundle::new("z", "1.0.0").annotation("filler", &"x".repeat(200 << 10));
    let server = Catalog::of(&[Bundle::new("a", "1.0.0"), large]).serve();
    let (address, backend) = (free_address(), server.address);
    let (allowance, connections) =
        (Arc::new(AtomicU64::new(100 << 10)), Arc::new(AtomicU64::new(0)));
    let (limit, count) = (Arc::clone(&allowance), Arc::clone(&connections));
    let mut relay = tokio::task::JoinSet::new();
    block_on(async {
        let listener = TcpListener::bind(address).await.unwrap();
        relay.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (limit, count) = (limit.load(Ordering::Relaxed), Arc::clone(&count));
                let (mut requests, mut to_client) = client.into_split();
                let (replies, mut to_server) =
                    TcpStream::connect(backend).await.unwrap().into_split();
                tokio::spawn(async move {
                    let mut replies = replies.take(limit);
                    tokio::select! {
                        _ = copy(&mut requests, &mut to_server) => {}
                        _ = copy(&mut replies, &mut to_client) => {
                            count.fetch_add(1, Ordering::Relaxed);
                        }
                    }
                });
            }
        });
    });
    let started = Instant::now();
    ns.catalog_source("catalog", json!({"sourceType": "grpc", "address": address.to_string()}));
    ns.subscribe("a");
    let source = ns.wait_catalog("catalog", "TRANSIENT_FAILURE");
    assert!(text(&source, "/status/message").contains("ListBundles failed"), "{source}");
    eventually("four listings", || (connections.load(Ordering::Relaxed) >= 4).then_some(()));
    // The waits between them are none, 1 s and 2 s.
    assert!(started.elapsed() >= Duration::from_secs(3));
    assert_eq!(ns.list("InstallPlan").len(), 0);

    allowance.store(u64::MAX, Ordering::Relaxed);
    ns.wait_installed("a", "a.v1.0.0");
    ns.wait_catalog("catalog", "READY");
}

#[test]
fn manifests_are_streamed_and_pinned() {
    let (ns, towline) = (shared().empty_namespace("manifests"), &shared().towline);
    let catalog = |filler: &str| {
        let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"x": filler.repeat(5 << 20)}});
        Catalog::of(&[Bundle::new("large", "1.0.0").object(large)])
    };
    let server = ns.serve(&catalog("x"));
    let before = pushed(towline, &ns, "catalog", is_ready);
    let get = |catalog: &str, bundle: &str, pin: &str| -> Result<(String, Vec<Value>), Status> {
        let request = GetManifestsRequest {
            guest: "local".into(),
            catalog_namespace: ns.name.clone(),
            catalog_name: catalog.into(),
            package: "large".into(),
            bundle: bundle.into(),
            content_hash: pin.into(),
            ..GetManifestsRequest::default()
        };
        let mut client = CatalogsClient::new(crate::grpc::channel(towline));
        let replies: Vec<_> = block_on(async {
            client.get_manifests(request).await?.into_inner().try_collect().await
        })?;
        let (mut hash, mut files) = (String::new(), Vec::<Vec<u8>>::new());
        for reply in replies {
            match reply.part.unwrap() {
                Part::Summary(summary) => hash = summary.content_hash,
                Part::Chunk(chunk) if chunk.file.is_empty() => {
                    files.last_mut().unwrap().extend_from_slice(&chunk.data)
                }
                Part::Chunk(chunk) => files.push(chunk.data.to_vec()),
            }
        }
        Ok((hash, files.iter().map(|file| serde_json::from_slice(file).unwrap()).collect()))
    };
    let (hash, manifests) = get("catalog", "large.v1.0.0", "").unwrap();
    assert_eq!(
        manifests.iter().map(|manifest| text(manifest, "/data/x").len()).sum::<usize>(),
        5 << 20
    );
    assert_eq!(get("catalog", "large.v1.0.0", &hash).unwrap().0, hash);
    let code = |catalog, bundle, pin| get(catalog, bundle, pin).map(drop).unwrap_err().code();
    assert_eq!(code("catalog", "large.v9.0.0", ""), Code::NotFound);
    assert_eq!(code("absent", "large.v1.0.0", ""), Code::Unavailable);
    assert_eq!(code("catalog", "large.v1.0.0", "nonsense"), Code::InvalidArgument);
    assert_eq!(graph("another/guest", &before.digest).unwrap_err().code(), Code::Unavailable);

    let announced =
        ns.wait_catalog("catalog", "READY")["status"]["connectionState"]["lastConnect"].clone();
    server.publish(&catalog("y"));
    pushed(towline, &ns, "catalog", |state| is_ready(state) && state.digest != before.digest);
    assert_eq!(code("catalog", "large.v1.0.0", &hash), Code::NotFound);
    assert_eq!(graph("local", &before.digest).unwrap_err().code(), Code::NotFound);
    ns.wait("CatalogSource", "catalog", |source| {
        source["status"]["connectionState"]["lastConnect"] != announced
    });
}

#[test]
fn a_bad_spec_is_named_until_it_is_mended() {
    let (ns, towline) = (shared().empty_namespace("bad-spec"), &shared().towline);
    let cases = [
        ("empty", json!({"sourceType": "grpc"}), "needs spec.image or spec.address"),
        ("url", json!({"sourceType": "grpc", "address": "http://c:1"}), "is not host:port"),
        ("type", json!({"sourceType": "git"}), "\"git\""),
        ("map", json!({"sourceType": "configmap"}), "spec.configMap"),
    ];
    for (name, spec, want) in cases {
        ns.catalog_source(name, spec);
        let source = ns.wait_field("CatalogSource", name, "/status/reason", "SpecInvalidError");
        assert!(text(&source, "/status/message").contains(want), "{source}");
        pushed(towline, &ns, name, |state| state.health() == CatalogHealth::Invalid);
    }
    // A server that speaks another protocol.
    ns.patch(
        "CatalogSource",
        "url",
        json!({"spec": {"address": towline.http().to_string(), "priority": 7}}),
    );
    ns.wait_field("CatalogSource", "url", "/status/reason", "RegistryServerError");
    let _server = ns.serve_as("empty", &chain(1));
    assert!(ns.wait_catalog("empty", "READY")["status"]["reason"].is_null());
    pushed(towline, &ns, "url", |state| state.priority == 7);

    let metrics = towline.metrics();
    let value = |metric: &str, name: &str| {
        let labels = [format!("name=\"{name}\""), format!("namespace=\"{}\"", ns.name)];
        let line = metrics.lines().find(|line| {
            line.starts_with(metric) && labels.iter().all(|label| line.contains(label))
        });
        line.and_then(|line| line.split(' ').next_back())
    };
    assert_eq!(
        [value("catalogsource_ready{", "empty"), value("catalogsource_ready{", "url")],
        [Some("1"), Some("0")]
    );
    assert!(value("catalog_source_snapshots_total{", "empty").is_some(), "{metrics}");
}

#[test]
fn the_name_goes_to_the_proxy_and_no_proxy_hosts_do_not() {
    let (behind, beside) = (chain(1).serve(), chain(2).serve());
    let cluster = Cluster::on(ControlPlane::start(), |run| {
        run.env("NO_PROXY", "localhost.");
    });
    let ns = cluster.empty_namespace("proxied");
    let source = |name: &str, address: String| {
        ns.catalog_source(name, json!({"sourceType": "grpc", "address": address}))
    };
    source("behind", cluster.proxy.expose("c.ns.svc", behind.address));
    source("beside", format!("localhost:{}", beside.address.port()));
    assert!(
        text(&ns.wait_catalog("behind", "READY"), "/status/connectionState/address")
            .starts_with("c.ns.svc:")
    );
    let direct = ns.wait_catalog("beside", "READY");

    cluster.proxy.kill();
    let failed = ns.wait_catalog("behind", "TRANSIENT_FAILURE");
    assert!(
        text(&failed, "/status/message").contains(&cluster.proxy.address.to_string()),
        "{failed}"
    );
    cluster.proxy.restart();
    ns.wait_catalog("behind", "READY");
    assert_eq!(ns.get("CatalogSource", "beside")["status"], direct["status"]);

    // Neither a restart nor the health checks of an idle catalog write anything.
    let audit = cluster.audit();
    cluster.towline.restart();
    for name in ["behind", "beside"] {
        pushed(&cluster.towline, &ns, name, is_ready);
    }
    consistently(Duration::from_secs(3), "no write", || {
        audit.writes_by("towline").iter().all(|write| write.resource == "leases")
    });
}
