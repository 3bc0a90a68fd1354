//! A management cluster: HyperShift's kinds, a registry of releases, and hosted clusters to test on.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towline_testbed::prelude::*;

pub(super) const ANNOTATION: &str = "hypershift.openshift.io/haproxy-image";
pub(super) const EXPIRY: &str = "hypershift.openshift.io/ignition-token-expiration-timestamp";
pub(super) const GRACE: Duration = Duration::from_secs(2);
pub(super) const PASSWORD: &str = "registry4Password";
pub(super) const ROUTER_IMAGE: &str = "registry.example.com/haproxy-router:4.20.3";

/// Installs stand-ins for HyperShift's and Cluster API's CRDs, which accept any object.
pub(crate) fn install_crds(api: &Api) {
    let kinds = [
        ("hypershift.openshift.io", "NodePool"),
        ("hypershift.openshift.io", "HostedCluster"),
        ("cluster.x-k8s.io", "Machine"),
        ("cluster.x-k8s.io", "MachineSet"),
        ("cluster.x-k8s.io", "MachineDeployment"),
    ];
    let missing = kinds.into_iter().map(|(group, kind)| crd(group, kind));
    let missing = missing
        .filter(|crd| api.find("CustomResourceDefinition", text(crd, "/metadata/name")).is_none());
    api.apply_all(missing.map(|mut crd| {
        crd["spec"]["versions"][0]["name"] = "v1beta1".into();
        crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        crd
    }));
}

/// The management cluster that most tests share. With the corpus at hand it has HyperShift's own CRDs.
pub(super) fn management() -> &'static (ControlPlane, Towline) {
    static SHARED: LazyLock<(ControlPlane, Towline)> = LazyLock::new(|| {
        let plane = ControlPlane::bare();
        plane.install_towline_crds();
        if std::env::var_os("TOWLINE_CORPUS").is_some_and(|path| !path.is_empty()) {
            plane.apply_path(corpus("hypershift/crds/nodepools-Default.crd.yaml"));
            plane.apply_path(corpus("hypershift/crds/hostedclusters-Hypershift-Default.crd.yaml"));
        }
        install_crds(&plane);
        let grace = format!("nodepool.janitor_grace={}s", GRACE.as_secs());
        let towline = Towline::run_with(&plane, |run| _ = run.args(["--set", &grace]));
        (plane, towline)
    });
    &SHARED
}

/// A registry with a password, which holds `release:4.20.3` and its control plane operator.
pub(crate) struct Releases {
    pub(crate) address: SocketAddr,
    _process: Process,
}

impl Releases {
    pub(crate) fn shared() -> &'static Self {
        static SHARED: LazyLock<Releases> = LazyLock::new(Releases::start);
        &SHARED
    }

    fn start() -> Self {
        let (dir, address) = (scratch("releases"), free_address());
        let users = write(
            dir.join("users"),
            succeed(command("htpasswd").args(["-nbB", "-C4", "joe", PASSWORD])),
        );
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.join("storage")}},
            "http": {"addr": address.to_string()},
            "auth": {"htpasswd": {"realm": "releases", "path": users}},
        });
        let mut serve = command("docker-registry");
        serve.arg("serve").arg(write(dir.join("config.yml"), config.to_string()));
        let process = Process::spawn("releases", serve);
        process.wait_for_port(address);
        let releases = Self { address, _process: process };
        releases.push("4.20.3");
        releases
    }

    pub(crate) fn image(&self, version: &str) -> String {
        format!("{}/release:{version}", self.address)
    }

    /// Pushes a release that is its own control plane operator.
    pub(super) fn push(&self, version: &str) {
        let dir = scratch("release");
        let tag = |name: &str, image: String| json!({"name": name, "from": {"kind": "DockerImage", "name": image}});
        let tags = [
            tag("haproxy-router", ROUTER_IMAGE.replace("4.20.3", version)),
            tag("hypershift", self.image(version)),
        ];
        let stream =
            json!({"kind": "ImageStream", "metadata": {"name": version}, "spec": {"tags": tags}});
        write(dir.join("root/release-manifests/image-references"), stream.to_string());
        let umoci = |args: &[&str]| succeed(command("umoci").current_dir(&dir).args(args));
        umoci(&["init", "--layout", "oci"]);
        umoci(&["new", "--image", "oci:it"]);
        umoci(&[
            "insert",
            "--rootless",
            "--image",
            "oci:it",
            "root/release-manifests",
            "/release-manifests",
        ]);
        for label in image_info()["cpoImageLabels"].as_object().unwrap().keys() {
            umoci(&["config", "--image", "oci:it", "--config.label", &format!("{label}=true")]);
        }
        let (login, target) =
            (format!("joe:{PASSWORD}"), format!("docker://{}", self.image(version)));
        let copy = [
            "copy",
            "--insecure-policy",
            "--dest-tls-verify=false",
            "--dest-creds",
            &login,
            "oci:oci:it",
            &target,
        ];
        succeed(command("skopeo").current_dir(&dir).args(copy));
    }

    pub(crate) fn pull_secret(&self) -> String {
        let auth = BASE64_STANDARD.encode(format!("joe:{PASSWORD}"));
        json!({"auths": {self.address.to_string(): {"auth": auth}}}).to_string()
    }
}

pub(super) fn image_info() -> Value {
    read_yaml(repository("examples/nodepool/image-info.json")).remove(0)
}

/// The example's objects, with a merge of `spec` into its HostedCluster's.
pub(crate) fn example(spec: &Value) -> Vec<Value> {
    let mut objects = read_yaml(repository("examples/nodepool/objects.yaml"));
    for (field, value) in spec.as_object().unwrap() {
        named(&mut objects, "acme")["spec"][field] = value.clone();
    }
    objects
}

pub(super) fn named<'a>(objects: &'a mut [Value], name: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap()
}

/// What makes a HostedCluster a shared-ingress one, and the ingress's Service.
pub(super) fn shared_ingress(ip: &str) -> (Value, Value) {
    let azure = json!({"azureAuthenticationConfig": {"azureAuthenticationConfigType": "ManagedIdentities"}});
    let router = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "hypershift-sharedingress", "name": "router"},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 6443}]},
        "status": {"loadBalancer": {"ingress": [{"ip": ip}]}},
    });
    (json!({"platform": {"type": "Azure", "azure": azure}}), router)
}

pub(super) fn file(objects: &[Value]) -> PathBuf {
    write(
        scratch("objects").join("objects.json"),
        json!({"kind": "List", "items": objects}).to_string(),
    )
}

/// A token Secret as HyperShift writes one.
pub(super) fn token_secret(namespace: &str, hash: &str, config: &str, version: &str) -> Value {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(config.as_bytes()).unwrap();
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": namespace, "name": format!("token-workers-{hash}")},
        "stringData": {"config": BASE64_STANDARD.encode(gzip.finish().unwrap()), "release-version": version},
    })
}

/// Applies an object, and then its status.
pub(super) fn put(api: &Api, object: &Value) {
    let api = api.create_namespace(text(object, "/metadata/namespace"));
    let mut object = object.clone();
    let status = object.as_object_mut().unwrap().remove("status");
    api.apply(object.clone());
    if let Some(status) = status {
        api.patch_status(text(&object, "/kind"), text(&object, "/metadata/name"), status);
    }
}

pub(super) fn data(secret: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap())
        .unwrap()
}

/// The example's HostedCluster `acme` and NodePool `workers`, in a namespace of their own.
pub(crate) struct Site {
    /// The namespace of the HostedCluster, the NodePool and its NodeConfig.
    pub(crate) api: Api,
    /// The control plane's namespace.
    pub(super) hosted: Api,
    pub(super) namespace: String,
    pub(super) objects: Vec<Value>,
}

impl Site {
    /// On the shared management cluster.
    pub(super) fn new(namespace: &str) -> Self {
        Self::on(&management().0, namespace, &json!({}))
    }

    /// With `spec` merged into the HostedCluster's, and releases from the shared registry.
    pub(super) fn on(api: &Api, namespace: &str, spec: &Value) -> Self {
        let releases = Releases::shared();
        Self::of(api, namespace, example(spec), &releases.image("4.20.3"), &releases.pull_secret())
    }

    /// With a release image and a `.dockerconfigjson` of the caller's.
    pub(crate) fn of(
        api: &Api,
        namespace: &str,
        mut objects: Vec<Value>,
        release: &str,
        pull_secret: &str,
    ) -> Self {
        named(&mut objects, "acme-pull-secret")["stringData"][".dockerconfigjson"] =
            pull_secret.into();
        for name in ["acme", "workers"] {
            named(&mut objects, name)["spec"]["release"]["image"] = release.into();
        }
        // The pool comes last, so that it is never seen without its inputs.
        for object in objects.iter_mut().rev() {
            object["metadata"]["namespace"] =
                text(object, "/metadata/namespace").replace("clusters", namespace).into();
            put(api, object);
        }
        let hosted = api.within(&format!("{namespace}-acme"));
        Self { api: api.within(namespace), hosted, namespace: namespace.to_owned(), objects }
    }

    pub(super) fn object(&self, name: &str) -> Value {
        named(&mut self.objects.clone(), name).clone()
    }

    /// Plays HyperShift: writes the token Secret for the pool as it was created, and returns its hash.
    pub(super) fn go_live(&self, more: &[Value]) -> String {
        let mut render = towline();
        render
            .args(["nodepool", "render", "-o", "json", "-f"])
            .arg(file(&[&self.objects, more].concat()));
        let rendered: Value = serde_json::from_str(&succeed(&mut render)).unwrap();
        let hash = text(&rendered, "/configVersionHash");
        self.hosted.apply(token_secret(
            &format!("{}-acme", self.namespace),
            hash,
            text(&rendered, "/config"),
            "4.20.3",
        ));
        self.wait("RolloutPending", "False", "UpToDate");
        hash.to_owned()
    }

    /// Waits for a condition of the NodeConfig, and returns the NodeConfig.
    #[track_caller]
    pub(super) fn wait(&self, kind: &str, status: &str, reason: &str) -> Value {
        self.api.wait("NodeConfig", "workers", |config| {
            condition(config, kind)["status"] == status
                && condition(config, kind)["reason"] == reason
        })
    }

    /// Switches to Publish, and returns the names of the token and the user data.
    pub(super) fn publish(&self) -> (String, String) {
        self.wait("Ready", "True", "Resolved");
        self.api.patch("NodeConfig", "workers", json!({"spec": {"mode": "Publish"}}));
        pair(&self.wait("Published", "True", "Published"))
    }

    pub(super) fn annotate(&self, image: impl Into<Value>) {
        self.api.patch(
            "NodePool",
            "workers",
            json!({"metadata": {"annotations": {ANNOTATION: image.into()}}}),
        );
    }

    /// `towline nodepool` on this site.
    pub(super) fn command(&self, plane: &ControlPlane, args: &[&str]) -> Command {
        let mut command = towline();
        command
            .arg("nodepool")
            .args(args)
            .args(["-n", &self.namespace, "--kubeconfig"])
            .arg(plane.kubeconfig_for("operator"));
        command
    }
}

/// The names of the token and the user data that a NodeConfig publishes.
pub(super) fn pair(config: &Value) -> (String, String) {
    let name = |field| text(config, &format!("/status/published/{field}")).to_owned();
    (name("tokenSecret"), name("userDataSecret"))
}
