//! The files that we write for a node, run by the programs that a node would run them with.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towline_testbed::prelude::*;

use super::fixture::{example, file, named, shared_ingress};

/// The Ignition config of the generated MachineConfig.
fn ignition(objects: &[Value]) -> Value {
    let mut render = towline();
    render
        .args(["nodepool", "render", "-o", "config", "--image-info"])
        .arg(repository("examples/nodepool/image-info.json"));
    let mut documents = parse_yaml(&succeed(render.arg("-f").arg(file(objects))));
    named(&mut documents, "20-apiserver-haproxy")["spec"]["config"].take()
}

fn unpack(ignition: &Value, name: &str) -> PathBuf {
    let file = ignition["storage"]["files"]
        .as_array()
        .unwrap()
        .iter()
        .find(|file| text(file, "/path").ends_with(name));
    let (_, encoded) = text(file.unwrap(), "/contents/source").split_once(',').unwrap();
    write(scratch("node").join(name), BASE64_STANDARD.decode(encoded).unwrap())
}

fn listening_at(address: SocketAddr) -> Value {
    json!({"apiServer": {"advertiseAddress": address.ip(), "port": address.port()}})
}

/// Runs `program` on the rendered config, sends `ping` to `front`, and returns all that reaches `back`.
fn carry(program: &str, objects: &[Value], front: SocketAddr, back: &TcpListener) -> Vec<u8> {
    let config = unpack(&ignition(objects), "haproxy.cfg");
    succeed(command(program).args(["-c", "-dW", "-f"]).arg(&config));
    let mut run = command(program);
    // The config's own limit needs more descriptors than a test may have.
    run.args(["-db", "-f"])
        .arg(&config)
        .arg("-f")
        .arg(write(config.with_extension("small"), "global\n  maxconn 16\n"));
    let haproxy = Process::spawn(program, run);
    let mut client = haproxy.wait_until("it listens", || TcpStream::connect(front).ok());
    client.write_all(b"ping").unwrap();
    back.set_nonblocking(true).unwrap();
    let (mut server, _) = haproxy.wait_until("it connects", || back.accept().ok());
    let (mut received, mut byte) = (Vec::new(), [0]);
    for stream in [&client, &server] {
        stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    }
    while !received.ends_with(b"ping") {
        server.read_exact(&mut byte).unwrap();
        received.extend(byte);
    }
    server.write_all(b"!").unwrap();
    client.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"!");
    received
}

#[test]
fn haproxy_carries_a_connection_over_ipv4_and_ipv6() {
    for host in ["127.0.0.1", "[::1]"] {
        let back = TcpListener::bind(format!("{host}:0")).unwrap();
        let front = format!("{host}:{}", free_port()).parse().unwrap();
        let mut objects = example(&json!({"networking": listening_at(front)}));
        let kubeconfig =
            &mut named(&mut objects, "acme-admin-kubeconfig")["stringData"]["kubeconfig"];
        let server = back.local_addr().unwrap().to_string();
        *kubeconfig =
            kubeconfig.as_str().unwrap().replace("api.acme.example.com:6443", &server).into();
        assert_eq!(carry("haproxy", &objects, front, &back), b"ping");
    }
}

#[test]
#[ignore = "needs HAProxy 3"]
fn cluster_haproxy_sends_the_cluster_id_in_a_proxy_v2_header() {
    // A shared ingress always uses port 6443, so an unusual address avoids a clash.
    let (back, front) = (TcpListener::bind("127.64.43.1:6443").unwrap(), free_address());
    let (mut spec, router) = shared_ingress("127.64.43.1");
    spec["networking"] = listening_at(front);
    let mut objects = example(&spec);
    let id = text(named(&mut objects, "acme"), "/spec/clusterID").to_owned();
    objects.push(router);
    let received = carry("haproxy3", &objects, front, &back);
    assert!(received.starts_with(b"\r\n\r\n\0\r\nQUIT\n\x21\x11"), "{received:?}");
    assert_eq!(received[28..], [&[0x20, 0, 36], id.as_bytes(), b"ping"].concat());
}

#[test]
fn ignition_accepts_every_variant_without_a_word() {
    let (shared, router) = shared_ingress("203.0.113.7");
    for spec in [
        json!({}),
        json!({"platform": {"type": "IBMCloud"}, "networking": {"serviceNetwork": [{"cidr": "fd02::/112"}]}}),
        json!({"configuration": {"proxy": {"httpsProxy": "http://joe:a&b'@proxy.example.com:3128"}}}),
        shared,
    ] {
        let config = ignition(&[example(&spec), vec![router.clone()]].concat());
        let validated = capture(
            command("ignition-validate")
                .arg(write(scratch("ignition").join("config"), config.to_string())),
        );
        assert_eq!(
            (validated.code, validated.stdout + &validated.stderr),
            (0, String::new()),
            "{spec}"
        );
    }
}

#[test]
fn the_scripts_add_and_remove_the_address() {
    for (network, address) in [("172.31.0.0/16", "172.20.0.1/32"), ("fd02::/112", "fd00::1/128")] {
        let config =
            ignition(&example(&json!({"networking": {"serviceNetwork": [{"cidr": network}]}})));
        let steps = r#"ip link set lo up; sh "$0"; sh "$0"; ip address; echo ==; sh "$1"; ip address; ip route; ip -6 route"#;
        let scripts =
            ["setup-apiserver-ip.sh", "teardown-apiserver-ip.sh"].map(|name| unpack(&config, name));
        let run = capture(command("unshare").args(["-Urn", "sh", "-ec", steps]).args(scripts));
        assert_eq!((run.code, run.stderr.as_str()), (0, ""));
        let (with, without) = run.stdout.split_once("==").unwrap();
        assert!(
            with.contains(address) && !without.contains(address.split('/').next().unwrap()),
            "{}",
            run.stdout
        );
    }
}
