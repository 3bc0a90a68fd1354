//! Writes the HAProxy MachineConfig, and reads the settings from one that we or HyperShift wrote.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Address, ApiProxy, Url, Via};
use crate::well_known::MACHINE_CONFIG_API;
use crate::yaml;

const NAME: &str = "20-apiserver-haproxy";
const UNIT: &str = "apiserver-ip.service";
const SETUP: &str = "/usr/local/bin/setup-apiserver-ip.sh";
const TEARDOWN: &str = "/usr/local/bin/teardown-apiserver-ip.sh";
const CONFIG_DIR: &str = "/etc/kubernetes/apiserver-proxy-config";
const CONFIG: &str = "/etc/kubernetes/apiserver-proxy-config/haproxy.cfg";
const POD: &str = "/etc/kubernetes/manifests/kube-apiserver-proxy.yaml";
const DATA_URL: &str = "data:text/plain;charset=utf-8;base64,";

impl ApiProxy {
    pub(crate) const TITLE: &str = "MachineConfig/20-apiserver-haproxy";

    /// Each file's path, mode and text.
    pub(crate) fn files(&self) -> Vec<(&'static str, u32, String)> {
        let host = &self.listen.host;
        let (address, route) = if self.listen.is_ipv6() {
            (format!("{host}/128 dev lo nodad"), format!("{host}/128 dev lo"))
        } else {
            (
                format!("{host}/32 dev lo scope host"),
                format!("{host}/32 dev lo scope link src {host}"),
            )
        };
        let setup = format!(
            "#!/bin/sh\n# Gives this node the address at which its pods look for the API server.\nset -e\n\
             ip address replace {address}\nip route replace {route}\n"
        );
        let teardown = format!(
            "#!/bin/sh\n# Takes the API server's address off this node.\nip route delete {route}\nip address delete {}\n",
            address.trim_end_matches(" nodad")
        );
        let mut files = vec![(SETUP, 0o755, setup), (TEARDOWN, 0o755, teardown)];
        if let Via::Haproxy { cluster_id, .. } = &self.via {
            files.push((CONFIG, 0o644, self.haproxy_config(cluster_id.as_deref())));
        }
        files.push((POD, 0o644, yaml::write(&self.pod())));
        files
    }

    fn haproxy_config(&self, cluster_id: Option<&str>) -> String {
        let Self { listen, upstream, .. } = self;
        let tag = cluster_id
            .map(|id| format!(" send-proxy-v2 set-proxy-v2-tlv-fmt(0x20) %[str(\"{id}\")]"));
        let tag = tag.unwrap_or_default();
        // The one server has no health check: with nowhere else to go, marking it down could only lose connections.
        format!(
            "\
# Carries this node's API traffic, still encrypted, to the hosted control plane.
global
    log stdout format raw daemon
    maxconn 7000

defaults
    log global
    mode tcp
    option tcplog
    retries 3
    timeout connect 10s
    timeout queue 5s
    # Watches stay silent for minutes.
    timeout client 10m
    timeout server 10m
    timeout client-fin 5s
    timeout server-fin 5s

frontend node
    bind {listen}
    default_backend control_plane

backend control_plane
    server api {upstream}{tag}
"
        )
    }

    fn pod(&self) -> Value {
        let Self { image, listen, upstream, .. } = self;
        let mut spec = json!({"hostNetwork": true, "priorityClassName": "system-node-critical"});
        let mut container = match &self.via {
            Via::Haproxy { health_path, .. } => {
                spec["volumes"] = json!([{"name": "config", "hostPath": {"path": CONFIG_DIR}}]);
                json!({
                    "name": "haproxy",
                    "command": ["haproxy", "-f", "/usr/local/etc/haproxy"],
                    "volumeMounts": [{"name": "config", "mountPath": "/usr/local/etc/haproxy", "readOnly": true}],
                    "ports": [{"name": "apiserver", "containerPort": listen.port, "hostPort": listen.port}],
                    "livenessProbe": {
                        "httpGet": {"scheme": "HTTPS", "host": listen.host, "port": listen.port, "path": health_path},
                        "initialDelaySeconds": 120,
                        "periodSeconds": 120,
                        "failureThreshold": 3,
                    },
                })
            }
            Via::HttpProxy(proxy) => json!({
                "name": "kubernetes-default-proxy",
                "command": [
                    "control-plane-operator",
                    "kubernetes-default-proxy",
                    format!("--listen-addr={listen}"),
                    format!("--proxy-addr={proxy}"),
                    format!("--apiserver-addr={upstream}"),
                ],
            }),
        };
        container["image"] = image.as_str().into();
        container["resources"] = json!({"requests": {"cpu": "13m", "memory": "16Mi"}});
        container["securityContext"] = json!({"runAsUser": 1001});
        spec["containers"] = json!([container]);
        let name = "kube-apiserver-proxy";
        let metadata =
            json!({"name": name, "namespace": "kube-system", "labels": {"k8s-app": name}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }

    /// The whole MachineConfig, in our own text.
    pub(crate) fn write(&self) -> String {
        let file = |(path, mode, text): (&str, u32, String)| {
            let source = format!("{DATA_URL}{}", BASE64_STANDARD.encode(text));
            json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": source}})
        };
        let unit = format!(
            "[Unit]\nDescription=Node-local address of the Kubernetes API server\n\
             After=network-online.target\nWants=network-online.target\n\n\
             [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={SETUP}\nExecStop={TEARDOWN}\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        yaml::write(&json!({
            "apiVersion": MACHINE_CONFIG_API,
            "kind": "MachineConfig",
            "metadata": {"name": NAME, "labels": {"machineconfiguration.openshift.io/role": "worker"}},
            "spec": {"config": {
                "ignition": {"version": "3.2.0"},
                "storage": {"files": self.files().into_iter().map(file).collect::<Vec<_>>()},
                "systemd": {"units": [{"name": UNIT, "enabled": true, "contents": unit}]},
            }},
        }))
    }

    /// `None` unless `document` has exactly the generated document's name, files and unit.
    pub(crate) fn read(document: &Value) -> Option<Self> {
        if document["metadata"]["name"] != NAME || document["spec"].as_object()?.len() != 1 {
            return None;
        }
        let config = &document["spec"]["config"];
        let [unit] = config["systemd"]["units"].as_array()?.as_slice() else { return None };
        let files = config["storage"]["files"].as_array()?;
        let text = |path: &str| {
            let source =
                files.iter().find(|file| file["path"] == path)?["contents"]["source"].as_str()?;
            String::from_utf8(BASE64_STANDARD.decode(source.strip_prefix(DATA_URL)?).ok()?).ok()
        };
        text(SETUP).and(text(TEARDOWN)).filter(|_| unit["name"] == UNIT)?;
        let pod: Value = yaml::read(&text(POD)?).ok()?;
        let container = &pod["spec"]["containers"][0];
        let image = container["image"].as_str()?.to_owned();

        match (files.len(), text(CONFIG)) {
            (4, Some(config)) => {
                let line =
                    |keyword| config.lines().find_map(|line| line.trim().strip_prefix(keyword));
                let server = line("server ")?;
                let cluster_id =
                    server.split_once("%[str(\"").and_then(|(_, rest)| rest.split_once("\")]"));
                // The path is read from the probe, because HyperShift's haproxy.cfg has it HTML-escaped.
                let health_path =
                    container["livenessProbe"]["httpGet"]["path"].as_str()?.to_owned();
                Some(Self {
                    image,
                    listen: Address::parse(line("bind ")?.trim())?,
                    upstream: Address::parse(server.split_whitespace().nth(1)?)?,
                    via: Via::Haproxy {
                        cluster_id: cluster_id.map(|(id, _)| id.to_owned()),
                        health_path,
                    },
                })
            }
            (3, None) => {
                let command = container["command"].as_array()?;
                let flag = |name| command.iter().find_map(|word| word.as_str()?.strip_prefix(name));
                Some(Self {
                    image,
                    listen: Address::parse(flag("--listen-addr=")?)?,
                    upstream: Address::parse(flag("--apiserver-addr=")?)?,
                    via: Via::HttpProxy(
                        Url::after_scheme(flag("--proxy-addr=")?, 0)?.without_scheme(),
                    ),
                })
            }
            _ => None,
        }
    }
}
