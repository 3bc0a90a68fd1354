//! `towline nodepool`, and the `NodePools` API.

use towline_proto::v1::node_pools_client::NodePoolsClient;
use towline_proto::v1::render_request::Pool;
use towline_proto::v1::{PreviewRequest, RenderRequest};
use towline_testbed::prelude::*;

use super::fixture::{
    ANNOTATION, ROUTER_IMAGE, Site, example, file, image_info, install_crds, management, put,
    shared_ingress, token_secret,
};

#[test]
fn preview_needs_no_cluster_where_files_hold_its_objects() {
    let objects = repository("examples/nodepool/objects.yaml");
    let mut map = read_yaml(&objects)
        .into_iter()
        .find(|object| object["metadata"]["name"] == "max-pods")
        .unwrap();
    let preview = |change: &Value, present: &std::path::Path| {
        let mut run = towline();
        run.args(["nodepool", "preview", "--image-info"])
            .arg(repository("examples/nodepool/image-info.json"));
        capture(run.arg("--against").arg(present).arg("-f").arg(file(std::slice::from_ref(change))))
    };
    assert_eq!(preview(&map, &objects).code, 0);
    map["data"]["config"] = text(&map, "/data/config").replace("500", "250").into();
    let changed = preview(&map, &objects);
    assert!(
        changed.code == 1 && changed.stdout.contains("-    maxPods: 500\n+    maxPods: 250"),
        "{changed:?}"
    );
    let poolless = preview(&map, &file(std::slice::from_ref(&map)));
    assert!(poolless.code == 2 && poolless.stderr.contains("hold no NodePool"), "{poolless:?}");
}

#[test]
fn preview_exits_0_1_or_2_and_writes_nothing() {
    let plane = &management().0;
    let site = Site::new("preview");
    site.go_live(&[]);
    let audit = plane.audit();
    let preview = |object: Value, output| {
        capture(site.command(plane, &["preview", "-o", output]).arg("-f").arg(file(&[object])))
    };
    let config = |from: &str, to: &str| {
        let mut map = site.object("max-pods");
        map["metadata"]["namespace"] = Value::Null;
        map["data"]["config"] = text(&map, "/data/config").replace(from, to).into();
        map
    };
    let respelled = preview(config("{maxPods: 500}", "{ maxPods: 500 } # why"), "text");
    assert_eq!(
        (respelled.code, respelled.stdout.as_str()),
        (0, "0 pools with 0 machines would roll (1 checked).\n")
    );

    let changed = preview(config("500", "250"), "text");
    assert_eq!(changed.code, 1, "{}", changed.stderr);
    for part in [
        "preview/workers   3",
        "Because KubeletConfig/max-pods changes",
        "-    maxPods: 500\n+    maxPods: 250",
    ] {
        assert!(changed.stdout.contains(part), "{}", changed.stdout);
    }
    let remote = capture(
        site.command(plane, &["preview", "--remote"]).arg("-f").arg(file(&[config("500", "250")])),
    );
    assert_eq!((remote.code, remote.stdout), (1, changed.stdout), "{}", remote.stderr);
    let invalid = preview(config("KubeletConfig", "Kubelet"), "text");
    assert!(
        invalid.code == 2 && invalid.stderr.contains("ConfigMap preview/max-pods"),
        "{}",
        invalid.stderr
    );
    assert_eq!(capture(&mut site.command(plane, &["preview", "-f", "absent.yaml"])).code, 2);

    let mut cluster = site.object("acme");
    cluster["spec"]["configuration"] =
        json!({"proxy": {"httpsProxy": "http://joe:hunter2@proxy.example.com:3128"}});
    let proxied = preview(cluster, "json");
    assert_eq!((proxied.code, &proxied.json()["machines"]), (1, &json!(3)));
    assert!(proxied.stdout.contains("joe:<masked>@proxy") && !proxied.stdout.contains("hunter2"));

    let mut mistyped = config("500", "250");
    mistyped["metadata"]["name"] = "max-pod".into();
    let unread = preview(mistyped, "text");
    assert!(
        unread.code == 2 && unread.stderr.contains("no NodePool reads ConfigMap preview/max-pod"),
        "{unread:?}"
    );
    assert!(
        audit.writes_by("operator").iter().all(|write| !write.namespace.starts_with("preview"))
    );
}

#[test]
fn preview_prints_the_text_of_files_only_when_asked() {
    let site = Site::new("contents");
    site.go_live(&[]);
    let files = json!([{"path": "/etc/app.conf", "mode": 0o644, "contents": {"source": "data:,licence%20hunter2"}}]);
    let mut map = site.object("max-pods");
    map["data"]["config"] = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": {"name": "50-app"},
        "spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": files}}},
    })
    .to_string()
    .into();
    let change = file(&[map]);
    for how in [&["preview"][..], &["preview", "--remote"], &["preview", "-o", "json"]] {
        let preview = |flags: &[&str]| {
            capture(site.command(&management().0, how).args(flags).arg("-f").arg(&change))
        };
        let named = preview(&[]);
        assert!(named.code == 1 && named.stdout.contains("/etc/app.conf"), "{named:?}");
        assert!(!named.stdout.contains("hunter2"), "{named:?}");
        assert!(preview(&["--show-contents"]).stdout.contains("+licence hunter2"));
    }
}

/// Requires that previews, here and in the service, and `pin` all decline and give `cause`.
#[track_caller]
fn declines(site: &Site, cause: &str) {
    let mut pool = site.object("workers");
    pool["metadata"]["annotations"] = json!({ANNOTATION: "next:1"});
    let change = file(&[pool]);
    for how in [&["preview"][..], &["preview", "--remote"]] {
        let output = capture(site.command(&management().0, how).arg("-f").arg(&change));
        assert!(output.code == 2 && output.stderr.contains(cause), "{output:?}");
    }
    let pin = capture(&mut site.command(&management().0, &["pin", "workers"]));
    assert!(pin.code == 1 && pin.stderr.contains(cause), "{pin:?}");
    let forced = ["pin", "workers", "--allow-rollout", "-o", "json"];
    let pool = capture(&mut site.command(&management().0, &forced)).json()["pools"][0].take();
    assert_eq!([&pool["changed"], &pool["rollout"]], [&json!(true), &Value::Null]);
}

#[test]
fn nothing_is_predicted_for_a_pool_with_a_rollout_hash() {
    const ROLLOUT_CONFIG: &str = "hypershift.openshift.io/nodePoolCurrentRolloutConfig";
    let site = Site::new("rollout-hash");
    let live = site.go_live(&[]);
    let mut objects = site.objects.clone();
    objects[0]["metadata"]["annotations"] =
        json!({ROLLOUT_CONFIG: "0123abcd", ANNOTATION: "next:1"});
    objects.push(site.hosted.get("Secret", &format!("token-workers-{live}")));
    let rendered = capture(
        towline()
            .args(["nodepool", "render", "-o", "json", "-f"])
            .arg(file(&objects).parent().unwrap()),
    )
    .json();
    assert_eq!([&rendered["rollout"], &rendered["changes"]], [&Value::Null, &json!([])]);

    site.api.patch(
        "NodePool",
        "workers",
        json!({"metadata": {"annotations": {ROLLOUT_CONFIG: "0123abcd"}}}),
    );
    let config = site.wait("RolloutPending", "Unknown", "UnknownRolloutHash");
    assert_eq!(condition(&config, "Ready")["status"], "True");
    declines(&site, ROLLOUT_CONFIG);
}

#[test]
fn nothing_is_predicted_for_a_settled_pool_with_a_foreign_hash() {
    let site = Site::new("foreign-hash");
    put(&site.hosted, &token_secret("foreign-hash-acme", "0123abcd", "kind: Future\n", "4.20.3"));
    let annotations = json!({"hypershift.openshift.io/nodePoolCurrentConfigVersion": "0123abcd"});
    site.api.patch("NodePool", "workers", json!({"metadata": {"annotations": annotations}}));
    site.wait("Ready", "False", "UnsupportedOperator");
    declines(&site, "cannot be trusted");
}

#[test]
fn pin_takes_the_image_in_use_and_unpin_refuses_to_roll() {
    let plane = &management().0;
    let mut site = Site::new("pinned");
    let annotation =
        || site.api.get("NodePool", "workers")["metadata"]["annotations"][ANNOTATION].clone();
    let dry = succeed(&mut site.command(plane, &["pin", "workers", "--dry-run", "-o", "yaml"]));
    let pool = json!({
        "namespace": "pinned", "name": "workers", "image": ROUTER_IMAGE, "changed": true,
        "runsHAProxy": true, "machines": 3, "rollout": false, "changes": [],
    });
    assert_eq!(parse_yaml(&dry), [json!({"pools": [pool], "errors": [], "dryRun": true})]);
    assert!(annotation().is_null());
    assert_eq!(
        succeed(&mut site.command(plane, &["pin", "--all"])).trim(),
        format!("pinned/workers pinned to {ROUTER_IMAGE}")
    );
    succeed(&mut site.command(plane, &["unpin", "workers"]));
    assert!(annotation().is_null());

    site.annotate("mine:1");
    site.objects[0]["metadata"]["annotations"] = json!({ANNOTATION: "mine:1"});
    site.go_live(&[]);
    let refused = capture(&mut site.command(plane, &["unpin", "workers", "-o", "json"]));
    assert!(text(&refused.json(), "/errors/0/message").starts_with("3 machines would roll"));
    assert!(
        refused.code == 1 && refused.stderr.contains("3 machines would roll"),
        "{}",
        refused.stderr
    );
    site.api.wait_field(
        "NodePool",
        "workers",
        &format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1")),
        "mine:1",
    );
    let allowed = ["unpin", "workers", "--allow-rollout", "-o", "json"];
    let pool = capture(&mut site.command(plane, &allowed)).json()["pools"][0].take();
    assert_eq!(
        [&pool["image"], &pool["rollout"], &pool["changes"][0]["reason"]],
        [&Value::Null, &json!(true), &json!("HAProxyImage")]
    );
    site.wait("RolloutPending", "True", "HAProxyImage");
    assert!(succeed(&mut site.command(plane, &["pin", "workers"])).contains("pinned to mine:1"));
    site.wait("RolloutPending", "False", "UpToDate");
}

#[test]
fn the_api_renders_and_previews() {
    let site = Site::new("grpc");
    let live = site.go_live(&[]);
    let mut pool = site.object("workers");
    pool["metadata"]["annotations"] = json!({ANNOTATION: "next:1"});
    let list = json!(example(&json!({}))).to_string();
    let channel = crate::grpc::channel(&management().1);
    block_on(async {
        let mut client = NodePoolsClient::new(channel);
        let request = |pool| RenderRequest { pool: Some(pool), ..RenderRequest::default() };
        let rendered =
            client.render(request(Pool::Name("grpc/workers".into()))).await.unwrap().into_inner();
        assert_eq!(
            (rendered.config_version_hash, rendered.rollout, rendered.config),
            (live, Some(false), String::new())
        );
        let absent = client.render(request(Pool::Name("grpc/absent".into()))).await.unwrap_err();
        assert_eq!(absent.code(), tonic::Code::NotFound);

        let offline =
            RenderRequest { image_info: image_info().to_string(), ..request(Pool::Objects(list)) };
        let rendered = client.render(offline).await.unwrap().into_inner();
        assert!(rendered.config.contains("maxPods: 500") && rendered.rollout.is_none());

        let request = PreviewRequest { files: vec![pool.to_string()], ..PreviewRequest::default() };
        let rollouts = client.preview(request).await.unwrap().into_inner().rollouts;
        assert_eq!(
            (rollouts[0].reasons[0].reason.as_str(), rollouts[0].pools[0].machines),
            ("HAProxyImage", 3)
        );
        assert_eq!(
            client.preview(PreviewRequest::default()).await.unwrap_err().code(),
            tonic::Code::InvalidArgument
        );
    });
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_render_gives_hypershifts_answer_for_every_vector() {
    let paths: Vec<_> = corpus("hypershift/vectors/generate")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(paths.len(), 62);
    for path in paths {
        let vector: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let (input, expected) = (&vector["input"], &vector["expected"]);
        let mut render = towline();
        render.args(["nodepool", "render", "-o", "json", "--image-info"]);
        render.arg(write(scratch("vector").join("images.json"), input.to_string()));
        render.envs(
            input["env"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name, value.as_str().unwrap())),
        );
        for (source, mirror) in input["registryOverrides"].as_object().unwrap() {
            render.arg(format!("--registry-overrides={source}={}", mirror.as_str().unwrap()));
        }
        render.arg("-f").arg(file(input["objects"].as_array().unwrap()));
        if expected["error"].is_string() {
            assert_eq!(capture(&mut render).code, 1, "{}", path.display());
            continue;
        }
        let (hash, config) =
            (text(expected, "/configVersionHash"), text(expected, "/joinedConfig"));
        let live = token_secret(
            "clusters-demo",
            hash,
            config,
            text(expected, "/secrets/0/data/release-version"),
        );
        let ours = capture(render.arg(file(&[live]))).json();
        let got =
            ["config", "configHash", "configVersionHash", "rollout"].map(|field| &ours[field]);
        assert_eq!(
            got,
            [&json!(config), &expected["configHash"], &json!(hash), &json!(false)],
            "{}",
            path.display()
        );
    }
}

/// Times are printed for whoever runs it, and are not asserted.
#[test]
#[ignore = "a benchmark: it fills a control plane for minutes"]
fn bench_previewing_5000_pools() {
    let plane = ControlPlane::bare();
    plane.install_towline_crds();
    install_crds(&plane);
    let (spec, router) = shared_ingress("203.0.113.7");
    put(&plane, &router);
    let site = Site::on(&plane, "fleet", &spec);
    let mut render = towline();
    render
        .args(["nodepool", "render", "-o", "json", "-f"])
        .arg(file(&site.objects))
        .arg(file(&[router]));
    let rendered = capture(&mut render).json();
    let token = token_secret(
        "fleet-acme",
        text(&rendered, "/configVersionHash"),
        text(&rendered, "/config"),
        "4.20.3",
    );
    let fill = |cluster: usize| {
        let rename = |object: &Value, pool: usize| {
            let text = object.to_string().replace("acme", &format!("c{cluster}"));
            serde_json::from_str(&text.replace("workers", &format!("c{cluster}-p{pool}"))).unwrap()
        };
        plane.create_namespace(&format!("fleet-c{cluster}"));
        for object in &site.objects[2..] {
            let object: Value = rename(object, 0);
            if object["status"].is_null() {
                drop(plane.create(object))
            } else {
                put(&plane, &object)
            }
        }
        for pool in 0..5 {
            plane.create(rename(&site.objects[0], pool));
            plane.create(rename(&token, pool));
        }
    };
    std::thread::scope(|scope| {
        for first in 0..8 {
            scope.spawn(move || (first..1000).step_by(8).for_each(fill));
        }
    });
    site.api.delete("NodePool", "workers");

    let time = |how: &[&str]| {
        let start = std::time::Instant::now();
        let output = capture(
            site.command(&plane, &["preview", "--default-image", "next:1", "-o", "json"]).args(how),
        );
        assert_eq!(
            (output.code, &output.json()["machines"]),
            (1, &json!(15_000)),
            "{}",
            output.stderr
        );
        eprintln!("preview {how:?}: {:?}", start.elapsed());
    };
    time(&[]);
    let service = Towline::run(&plane);
    eventually_within(Duration::from_mins(15), "every pool is resolved", || {
        std::thread::sleep(Duration::from_secs(2));
        service
            .metrics()
            .lines()
            .any(|line| {
                line.starts_with("towline_nodepools{")
                    && line.contains("rollout_pending")
                    && line.ends_with(" 5000")
            })
            .then_some(())
    });
    time(&["--remote"]);
    let memory =
        std::fs::read_to_string(format!("/proc/{}/status", service.id())).unwrap_or_default();
    eprintln!("{}", memory.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());
}
