//! One guest can neither reach the management side nor hold up another.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use towline_testbed::prelude::*;

use super::Reasons;
use super::mock::Mock;

/// Lists nothing, and then sends a Subscription that is far too large.
fn oversized(line: &str, mut stream: TcpStream) {
    let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
    if !line.contains("watch=true") {
        let _ = stream.write_all(br#"{"metadata": {"resourceVersion": "1"}, "items": []}"#);
    } else if line.contains("/subscriptions?") {
        let _ = stream.write_all(&vec![b' '; 17 << 20]);
    } else {
        thread::sleep(Duration::from_mins(1));
    }
}

#[test]
fn dead_frozen_flooding_and_oversized_guests_delay_no_other() {
    let fleet = Fleet::take("neighbours");
    let (dead, huge) = (Mock::start(|_, _| {}), Mock::start(oversized));
    for (name, mock) in [("dead", &dead), ("huge", &huge)] {
        // Running operators takes a second watch of Subscriptions, which would double the counts below.
        fleet.add_guest(0, name, |guest| guest["spec"]["runOperators"] = false.into());
        fleet.kubeconfig(
            name,
            &fleet.guests[0].plane.kubeconfig_text("nobody", &format!("http://{}", mock.address)),
        );
    }
    let (towline, start) = (fleet.run(), Instant::now());
    let [healthy, flooding, frozen] = [0, 1, 2].map(|index| fleet.namespace(index));
    for (index, name) in ["healthy", "flooding", "frozen"].into_iter().enumerate() {
        fleet.add_guest(index, name, |_| {});
        fleet.home.wait_condition("Guest", name, "Ready", "True");
    }
    let catalog = Catalog::of(&[Bundle::new("a", "1.0.0")]);
    let _servers = [&healthy, &flooding, &frozen].map(|namespace| namespace.serve(&catalog));
    frozen.subscribe("a");
    fleet.guests[2].plane.apiserver.freeze();

    let done = AtomicBool::new(false);
    flooding.subscribe("a");
    thread::scope(|scope| {
        scope.spawn(|| {
            for index in (0..2000).take_while(|_| !done.load(Ordering::Relaxed)) {
                let padding =
                    format!("{index}{}", "x".repeat(if index % 20 == 0 { 900_000 } else { 0 }));
                flooding.patch(
                    "Subscription",
                    "a",
                    json!({"spec": {"config": {"env": [{"name": "PAD", "value": padding}]}}}),
                );
            }
        });
        healthy.subscribe("a");
        healthy.wait_installed("a", "a.v1.0.0");
        healthy.wait_plan("a.v1.0.0", "Complete");
        done.store(true, Ordering::Relaxed);
    });

    fleet.home.wait_reason("dead", "Ready", "APIServerUnreachable");
    fleet.home.wait_reason("frozen", "Ready", "APIServerUnreachable");
    towline.wait_for_log("larger than the limit of 16 MiB");
    // The delays double from at least 187 ms.
    let due = usize::try_from((start.elapsed().as_millis() / 187 + 1).ilog2()).unwrap() + 2;
    for attempts in [dead.count("/subscriptions?"), huge.count("/subscriptions?watch")] {
        assert!((2..=due).contains(&attempts), "{attempts} attempts in {:?}", start.elapsed());
    }
    fleet.guests[2].plane.apiserver.thaw();
    frozen.wait_installed("a", "a.v1.0.0");
    fleet.home.wait_condition("Guest", "frozen", "Ready", "True");
}

#[test]
fn an_address_from_a_guest_is_dialled_directly_only_if_its_guest_allows_that() {
    let fleet = Fleet::take("tenants");
    let (_towline, target) = (fleet.run(), Mock::start(|_, _| {}));
    let port = target.address.port();
    let no_proxy = fleet.namespace(0);
    fleet.add_guest(0, "no-proxy", |guest| guest["spec"]["proxy"] = json!({}));
    let dead_proxy = fleet.namespace(2);
    fleet.add_guest(2, "dead-proxy", |guest| {
        guest["spec"]["proxy"]["url"] = format!("socks5://{}", free_address()).into()
    });

    for namespace in [&no_proxy, &dead_proxy] {
        for (name, host) in [("by-ip", "127.0.0.1"), ("by-name", "localhost")] {
            namespace.catalog_source(
                name,
                json!({"sourceType": "grpc", "address": format!("{host}:{port}")}),
            );
            namespace.wait_catalog(name, "TRANSIENT_FAILURE");
        }
        namespace.apply(json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource",
            "metadata": {"name": "image", "annotations": {"towline.dev/catalog-mode": "direct"}},
            "spec": {"sourceType": "grpc", "image": format!("127.0.0.1:{port}/catalog:1")},
        }));
        namespace.wait("CatalogSource", "image", |source| {
            source["status"].to_string().contains("proxy")
        });
    }
    assert_eq!(target.count(""), 0);

    fleet.home.patch("Guest", "no-proxy", json!({"spec": {"proxy": {"noProxy": ["127.0.0.1"]}}}));
    eventually("the allowed dial", || (target.count("") > 0).then_some(()));
}
