//! `towline nodepool preview` on a management cluster, for a change that rolls every pool.

use std::io::Write;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use towline_node_config::{ImageInfo, Kind, Name, Object, Objects, Operator, Parser, resolve};
use towline_testbed::{ControlPlane, capture, crd, read_yaml, repository, scratch, towline, write};

use crate::report::{Figure, Goal, Report, Unit, median};
use crate::{Options, parallel};

const CLUSTERS: usize = 500;
const POOLS_EACH: usize = 10;
const OBJECTS: &str = "examples/nodepool/objects.yaml";
const IMAGES: &str = "examples/nodepool/image-info.json";
/// The ConfigMap that every pool reads.
const SHARED: &str = "max-pods";

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let plane = ControlPlane::bare();
    plane.apply_all(["NodePool", "HostedCluster"].map(|kind| {
        let mut definition = crd("hypershift.openshift.io", kind);
        definition["spec"]["versions"][0]["name"] = "v1beta1".into();
        definition
    }));
    let example = read_yaml(repository(OBJECTS));
    let shared =
        example.iter().find(|object| object["metadata"]["name"] == SHARED).expect("a ConfigMap");
    plane.create_namespace("clusters").create(shared.clone());
    let clusters = options.size(CLUSTERS);
    parallel::for_each(clusters, |index| add_cluster(&plane, &example, &format!("guest{index}")));

    let change = shared.to_string().replace("maxPods: 500", "maxPods: 250");
    let mut preview = towline();
    preview.args(["nodepool", "preview", "-o", "json", "--kubeconfig"]).arg(plane.kubeconfig());
    preview.arg("--image-info").arg(repository(IMAGES));
    preview.arg("-f").arg(write(scratch("change").join("change.json"), change));
    let pools = clusters * POOLS_EACH;
    let seconds = median((0..3).map(|_| {
        let (start, server) = (Instant::now(), plane.apiserver.usage().cpu);
        let output = capture(&mut preview);
        let (seconds, server) =
            (start.elapsed().as_secs_f64(), plane.apiserver.usage().cpu - server);
        eprintln!("  {seconds:.3} s, {server:.2} s of the API server's CPU");
        let rolling = output.json()["pools"].as_array().map_or(0, Vec::len);
        assert_eq!(rolling, pools, "the pools that roll: {:.600}", output.stdout);
        seconds
    }));
    let name = format!("Previewing {pools} NodePools");
    report.add(Figure::new(&name, Unit::Seconds, seconds, Goal::AtMost(5.0)));
}

/// The example's cluster under another name and address, with pools that run its config.
fn add_cluster(plane: &ControlPlane, example: &[Value], name: &str) {
    let rename = |object: &Value| serde_json::from_str(&object.to_string().replace("acme", name));
    let objects: Vec<Value> = example.iter().map(rename).collect::<Result<_, _>>().expect("JSON");
    let mut index = Objects::default();
    for object in &objects {
        let kind = Kind::of(object).expect("a known kind");
        index.insert(Object::read(kind, object.clone(), "").expect("a valid object"));
    }
    let images = read_yaml(repository(IMAGES)).remove(0);
    let images: ImageInfo = serde_json::from_value(images).expect("image information");
    let inputs =
        index.inputs(&Name::new("clusters", "workers"), &Operator::default()).expect("a pool");
    let resolved = resolve(&inputs, &images, &Parser::default()).expect("resolve the example");
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(resolved.rendering.config.as_bytes()).expect("write to memory");
    let config = BASE64_STANDARD.encode(gzip.finish().expect("write to memory"));

    let hosted = plane.create_namespace(&format!("clusters-{name}"));
    for mut object in objects.into_iter().filter(|object| object["metadata"]["name"] != SHARED) {
        if object["kind"] != "NodePool" {
            plane.create(object);
            continue;
        }
        for pool in (0..POOLS_EACH).map(|number| format!("{name}-workers{number}")) {
            let token = format!("token-{pool}-{}", resolved.rendering.config_version_hash);
            hosted.create(json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": token},
                "stringData": {"config": config, "release-version": resolved.version},
            }));
            object["metadata"]["name"] = pool.into();
            plane.create(object.clone());
        }
    }
}
