//! Parses the HAProxy document. The input is its pod, then `====` and its `haproxy.cfg` if it has one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use towline_node_config::fuzzing::forwarding;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = str::from_utf8(input).ok()?;
    let mut parts = input.splitn(2, "====\n");
    let (pod, config) = (parts.next()?, parts.next());
    let read = forwarding(&machine_config(pod, config))?;

    for ((host, port), keyword) in read.addresses.iter().zip(["bind ", "server "]) {
        let safe = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
        assert!(safe && !host.starts_with('-') && *port != 0, "{host}:{port}");
        if let Some(config) = config {
            let line = config.lines().find(|line| line.trim().starts_with(keyword)).unwrap();
            assert!(line.contains(host) && line.contains(&port.to_string()), "{host}:{port}");
        }
    }
    // Our own output must parse to the same value, or it would make a NodePool roll out.
    assert_eq!(forwarding(&read.text).as_ref(), Some(&read));
    Some(())
}

fn machine_config(pod: &str, config: Option<&str>) -> String {
    let file = |path: &str, text: &str| {
        let source =
            format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(text));
        json!({"path": path, "contents": {"source": source}})
    };
    let mut files = vec![
        file("/usr/local/bin/setup-apiserver-ip.sh", ""),
        file("/usr/local/bin/teardown-apiserver-ip.sh", ""),
        file("/etc/kubernetes/manifests/kube-apiserver-proxy.yaml", pod),
    ];
    files.extend(
        config.map(|text| file("/etc/kubernetes/apiserver-proxy-config/haproxy.cfg", text)),
    );
    json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": "20-apiserver-haproxy"},
        "spec": {"config": {
            "storage": {"files": files},
            "systemd": {"units": [{"name": "apiserver-ip.service"}]},
        }},
    })
    .to_string()
}
