//! The fixtures do what the other suites trust them to do.

use std::collections::BTreeSet;
use std::net::TcpStream;

use towline_testbed::prelude::*;

#[test]
fn control_plane_audits_collects_garbage_and_survives_a_restart() {
    let plane = ControlPlane::start().with_controllers();
    let audit = plane.audit();
    let ns = Namespace::new(&plane, "team");
    let dir = scratch("bundles");
    let csv = |bundle: Bundle| read_yaml(bundle.write(&dir).join("manifests")).remove(0);
    let old = ns.apply(csv(Bundle::new("a", "1.0.0")));
    let owner = json!({
        "apiVersion": old["apiVersion"], "kind": old["kind"],
        "name": "a.v1.0.0", "uid": old["metadata"]["uid"],
    });
    let metadata = json!({"name": "owned", "ownerReferences": [owner]});
    ns.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    ns.delete("ClusterServiceVersion", "a.v1.0.0");
    ns.wait_gone("ConfigMap", "owned");
    eventually("the collector's delete in the audit log", || {
        let writes = audit.writes_by("kube-controller-manager");
        writes.into_iter().find(|write| write.verb == "delete" && write.name == "owned")
    });

    plane.restart();
    let mut deployment = crate::fleet::hosted::olm_deployment(1);
    deployment["metadata"]["labels"] = json!({"olm.owner": "b.v1.0.0"});
    ns.apply(deployment);
    ns.wait_condition("Deployment", "catalog-operator", "Available", "True");
}

#[test]
fn derived_crds_prune_and_validate_a_status_and_keep_what_our_types_leave_out() {
    let plane = ControlPlane::bare();
    plane.apply_all(derived_olm_crds());
    let ns = Namespace::empty(&plane, "team");
    let config = json!({"env": [{"name": "A", "value": "b"}]});
    let spec = json!({"name": "a", "source": "c", "sourceNamespace": "team", "config": config});
    let subscription = ns.apply(json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "Subscription",
        "metadata": {"name": "a"}, "spec": spec,
    }));
    assert_eq!(subscription["spec"], spec);
    let csv = read_yaml(Bundle::new("a", "1.0.0").write(&scratch("bundles")).join("manifests"));
    assert_eq!(ns.apply(csv[0].clone())["spec"], csv[0]["spec"]);

    let (path, time) = (ns.path("Subscription", "a") + "/status", "2026-01-01T00:00:00Z");
    for (status, cause) in [
        (json!({"state": "AtLatestKnown"}), "status.lastUpdated: Required"),
        (json!({"lastUpdated": time, "conditions": [{"type": "A"}]}), "[0].status: Required"),
        (json!({"lastUpdated": time, "installPlanGeneration": "1"}), "must be of type integer"),
    ] {
        let body = json!({"status": status});
        let refusal =
            ns.request("PATCH", &path, "application/merge-patch+json", &body).unwrap_err();
        assert!(refusal.code == 422 && refusal.message.contains(cause), "{}", refusal.message);
    }
    let stored = ns.patch_status("Subscription", "a", json!({"lastUpdated": time, "novel": 1}));
    assert_eq!(stored["status"], json!({"lastUpdated": time}));
}

/// Lists where `derived` would prune or refuse what `real` keeps, or would give it another default.
fn differences(derived: &Value, real: &Value, path: &str) -> Vec<String> {
    let open = derived["x-kubernetes-preserve-unknown-fields"] == true;
    let required = |schema: &Value| -> BTreeSet<String> {
        serde_json::from_value(schema["required"].clone()).unwrap_or_default()
    };
    let mut found = Vec::new();
    if !required(derived).is_subset(&required(real)) {
        found.push(format!("{path} may require only {}", real["required"]));
    }
    for keyword in ["type", "enum", "pattern", "minimum", "maximum"] {
        if !derived[keyword].is_null() && derived[keyword] != real[keyword] {
            found.push(format!("{path} has the {keyword} {}", derived[keyword]));
        }
    }
    // Kubernetes' own types get their defaults when a Deployment is made from them.
    let is_embedded = path.contains(".template.") || path.contains(".config.");
    if !is_embedded && !real["default"].is_null() && derived["default"] != real["default"] {
        found.push(format!("{path} lacks the default {}", real["default"]));
    }
    if real["x-kubernetes-preserve-unknown-fields"] == true && !open {
        found.push(format!("{path} prunes unknown fields"));
    }
    let fields = real["properties"].as_object().into_iter().flatten();
    let fields = fields.map(|(name, real)| (name.as_str(), &derived["properties"][name], real));
    let members = ["items", "additionalProperties"]
        .into_iter()
        .filter_map(|key| Some((key, &derived[key], real.get(key)?)));
    for (name, derived, real) in fields.chain(members) {
        if !derived.is_null() {
            found.extend(differences(derived, real, &format!("{path}.{name}")));
        } else if !open && path.contains('.') {
            found.push(format!("{path}.{name} is pruned"));
        }
    }
    found
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_our_crds_for_olms_kinds_accept_and_keep_all_that_olms_do() {
    let (ours, mut found) = (parse_yaml(&succeed(towline().args(["crds", "--olm"]))), Vec::new());
    let published = read_yaml(corpus("operators/crds/olm"));
    assert_eq!(ours.len(), published.len());
    for real in published {
        let derived =
            ours.iter().find(|crd| crd["metadata"]["name"] == real["metadata"]["name"]).unwrap();
        for field in
            ["/spec/scope", "/spec/names/kind", "/spec/names/shortNames", "/spec/names/categories"]
        {
            assert_eq!(derived.pointer(field), real.pointer(field));
        }
        for theirs in real["spec"]["versions"].as_array().unwrap() {
            let versions = derived["spec"]["versions"].as_array().unwrap();
            let version =
                versions.iter().find(|version| version["name"] == theirs["name"]).unwrap();
            let columns = |version: &Value| {
                let columns = version["additionalPrinterColumns"].as_array().into_iter().flatten();
                columns.map(|column| column["jsonPath"].clone()).collect::<Value>()
            };
            assert_eq!(
                (&version["storage"], columns(version)),
                (&theirs["storage"], columns(theirs))
            );
            let [ours, theirs] =
                [version, theirs].map(|version| &version["schema"]["openAPIV3Schema"]);
            found.extend(differences(ours, theirs, text(&real, "/spec/names/kind")));
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn only_a_proxy_resolves_its_private_names() {
    // Any HTTP server will do as the target, and tinyproxy is one.
    let target = Proxy::connect();
    let answer = |address: &str, flags: &[&str]| {
        let url = format!("http://{address}/");
        capture(
            command("curl").args(["-s", "-w", "%{http_code}", "-o", "/dev/null", &url]).args(flags),
        )
    };

    let socks = Proxy::socks5_with_password("user", "secret");
    let through_socks = ["-x", &socks.url.replace("socks5", "socks5h")];
    let address = format!("target.test:{}", target.address.port());
    assert_ne!(answer(&address, &through_socks).code, 0);
    socks.expose("target.test", target.address);
    assert_eq!(answer(&address, &through_socks).code, 0);
    socks.kill();
    assert!(TcpStream::connect(socks.address).is_err());
    socks.restart();
    assert_eq!(answer(&address, &through_socks).code, 0);

    let front = Proxy::connect().behind_mutual_tls();
    front.proxy.expose("target.test", target.address);
    let files = [&front.ca.file, &front.client.cert_file, &front.client.key_file];
    let [ca, cert, key] = files.map(|file| file.to_str().unwrap());
    let flags =
        ["-p", "-x", &front.url, "--proxy-cacert", ca, "--proxy-cert", cert, "--proxy-key", key];
    assert_eq!(answer(&address, &flags).code, 0);
    assert_ne!(answer(&address, &flags[..5]).code, 0);
}

#[test]
#[ignore = "needs a kubelet"]
fn cluster_node_runs_our_image_as_a_restricted_pod() {
    let node = node();
    node.load(&image("localhost/smoke:test", "towline", &["--help"], None));
    let ns = Namespace::empty(node, "smoke");
    ns.wait("ServiceAccount", "default", |_| true);
    let container = json!({
        "name": "towline",
        "image": "localhost/smoke:test",
        "securityContext": {"runAsNonRoot": true, "readOnlyRootFilesystem": true},
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    ns.create(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "help"}, "spec": spec}),
    );
    ns.wait_field("Pod", "help", "/status/phase", "Succeeded");
    let readiness = ["-sk", "https://kubernetes.default.svc/readyz"];
    assert_eq!(succeed(node.command("curl").args(readiness)), "ok");
}
