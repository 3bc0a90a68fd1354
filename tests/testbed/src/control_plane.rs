//! A throw-away etcd and API server.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::scratch::corpus_root;
use crate::{
    Api, Audit, Ca, Etcd, FakeKubelet, Identity, Process, command, corpus, free_address,
    parse_yaml, read_yaml, scratch, succeed, towline, write,
};

/// A control plane with a [`FakeKubelet`] in place of nodes. It dereferences to an [`Api`] of the user `test`.
pub struct ControlPlane {
    api: Api,
    _kubelet: FakeKubelet,
    /// Where the API server listens. Its certificate also names `localhost`, `kube-apiserver` and
    /// `api.guest.test`, for tests that reach it through a proxy.
    pub address: SocketAddr,
    /// Signs the server's and the users' certificates.
    pub ca: Ca,
    /// The certificate with which the API server passes requests on to an aggregated API.
    pub front_proxy: Identity,
    controllers: Option<Process>,
    /// The API server, to kill or freeze. Use [`restart`](Self::restart) to bring it back.
    pub apiserver: Process,
    /// Where the API server keeps its objects.
    pub etcd: Etcd,
    dir: PathBuf,
}

impl ControlPlane {
    /// Starts one with OLM's CRDs and the namespace `olm`. The CRDs are OLM's own when there is a
    /// corpus, and otherwise those derived from our types.
    pub fn start() -> Self {
        let plane = Self::bare();
        plane.install_olm_crds();
        plane.create_namespace("olm");
        plane
    }

    /// Starts one with no CRDs.
    pub fn bare() -> Self {
        Self::bare_with(&[])
    }

    /// Starts one with no CRDs, and with more flags for the API server.
    pub fn bare_with(flags: &[&str]) -> Self {
        let (dir, ca) = (scratch("control-plane"), Ca::generate());
        let (etcd, address) = (Etcd::start(&dir), free_address());

        let names = [
            "127.0.0.1",
            "localhost",
            "kube-apiserver",
            "api.guest.test",
            "*.clusters-demo.svc",
            crate::Node::IP,
        ];
        let serving = ca.issue(&names);
        let front_proxy_ca = Ca::generate();
        let front_proxy = front_proxy_ca.issue_user("front-proxy", "proxies");
        let signer = ca.issue(&["accounts"]);
        write(dir.join("accounts.key"), signer.key);
        write(dir.join("audit-policy.json"), audit_policy().to_string());
        let mut apiserver = command("kube-apiserver");
        apiserver.current_dir(&dir).env("GOGC", "300").args([
            &format!("--etcd-servers=http://{}", etcd.address),
            &format!("--secure-port={}", address.port()),
            &format!("--tls-cert-file={}", serving.cert_file.display()),
            &format!("--tls-private-key-file={}", serving.key_file.display()),
            &format!("--client-ca-file={}", ca.file.display()),
            &format!("--service-account-key-file={}", signer.cert_file.display()),
            &format!("--requestheader-client-ca-file={}", front_proxy_ca.file.display()),
            &format!("--proxy-client-cert-file={}", front_proxy.cert_file.display()),
            &format!("--proxy-client-key-file={}", front_proxy.key_file.display()),
            "--requestheader-allowed-names=front-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // On loopback, so that a test can listen at the cluster IP of a Service.
            "--service-cluster-ip-range=127.96.0.0/16",
            "--authorization-mode=RBAC",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=100000",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
        ]);
        apiserver.args(flags);
        let apiserver = Process::spawn("kube-apiserver", apiserver);

        let api = Api::connect(&kubeconfig(&ca, &format!("https://{address}"), "test"));
        let kubelet = FakeKubelet::start(&api);
        let plane = Self {
            api,
            _kubelet: kubelet,
            address,
            ca,
            front_proxy,
            controllers: None,
            apiserver,
            etcd,
            dir,
        };
        plane.wait_ready();
        plane
    }

    /// Adds the token, service-account, garbage-collector, namespace and role aggregation controllers.
    ///
    /// The garbage collector learns of a new CRD only every 30 seconds, so install CRDs first.
    pub fn with_controllers(mut self) -> Self {
        let mut manager = command("kube-controller-manager");
        manager.current_dir(&self.dir).args([
            &format!("--kubeconfig={}", self.kubeconfig_for("kube-controller-manager").display()),
            &format!("--root-ca-file={}", self.ca.file.display()),
            "--controllers=serviceaccount-token,serviceaccount,garbagecollector,namespace,clusterrole-aggregation",
            "--service-account-private-key-file=accounts.key",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]);
        let manager = Process::spawn("kube-controller-manager", manager);
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        manager.wait_until("the default ServiceAccount", || self.try_get(account).ok());
        self.controllers = Some(manager);
        self
    }

    /// Kills the API server if it still runs, starts it again and waits until it is ready.
    pub fn restart(&self) {
        self.apiserver.restart();
        self.wait_ready();
    }

    /// A kubeconfig file for the administrator `towline`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_for("towline")
    }

    /// A kubeconfig file for an administrator, whose name then tells it apart in the audit log.
    pub fn kubeconfig_for(&self, user: &str) -> PathBuf {
        let text = self.kubeconfig_text(user, &format!("https://{}", self.address));
        write(scratch("kubeconfig").join("config"), text)
    }

    /// The text of a kubeconfig, all inline, for an administrator who dials the URL `server`.
    pub fn kubeconfig_text(&self, user: &str, server: &str) -> String {
        kubeconfig(&self.ca, server, user)
    }

    /// Serves the API over plain HTTP as the administrator `towline`, for a test that tampers with requests.
    pub fn plain_http(&self) -> (Process, SocketAddr) {
        let (mut kubectl, address) = (command("kubectl"), free_address());
        kubectl.arg("--kubeconfig").arg(self.kubeconfig()).args(["proxy", "--accept-hosts=.*"]);
        kubectl.args([format!("--address={}", address.ip()), format!("--port={}", address.port())]);
        let kubectl = Process::spawn("kubectl-proxy", kubectl);
        kubectl.wait_for_port(address);
        (kubectl, address)
    }

    /// Puts HAProxy with these `rules` before the API server, and gives a kubeconfig that leads through it.
    pub fn behind_haproxy(&self, rules: &str) -> ([Process; 2], PathBuf) {
        let ((kubectl, back), front, dir) = (self.plain_http(), free_address(), scratch("haproxy"));
        let config = format!(
            "defaults\n mode http\n timeout connect 30s\n timeout client 10m\n timeout server 10m\n\
             listen api\n bind {front}\n server api {back}\n{rules}\n"
        );
        let mut haproxy = command("haproxy");
        haproxy.arg("-f").arg(write(dir.join("haproxy.cfg"), config));
        let haproxy = Process::spawn("haproxy", haproxy);
        haproxy.wait_for_port(front);
        let kubeconfig = self.kubeconfig_text("towline", &format!("http://{front}"));
        ([kubectl, haproxy], write(dir.join("kubeconfig"), kubeconfig))
    }

    /// The audit log from now on. It leaves out reads by Kubernetes itself and by `test`.
    pub fn audit(&self) -> Audit {
        Audit::from_now(&self.dir.join("audit.log"))
    }

    fn wait_ready(&self) {
        self.apiserver.wait_for_port(self.address);
        self.apiserver.wait_until("readiness", || self.try_get("/readyz").ok());
    }
}

impl Api {
    /// Installs OLM's CRDs, as [`ControlPlane::start`] does.
    pub fn install_olm_crds(&self) {
        static CRDS: LazyLock<Vec<Value>> = LazyLock::new(|| match corpus_root() {
            Some(_) => read_yaml(corpus("operators/crds/olm")),
            None => crate::derived_olm_crds(),
        });
        self.apply_all(CRDS.iter().cloned());
    }

    /// Installs what `towline crds` prints.
    pub fn install_towline_crds(&self) {
        self.apply_all(parse_yaml(&succeed(towline().arg("crds"))));
    }
}

impl Deref for ControlPlane {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver"]},
            {
                "level": "None",
                "users": ["test", "kube-controller-manager"],
                "verbs": ["get", "list", "watch"],
            },
            {"level": "Metadata"},
        ],
    })
}

fn kubeconfig(ca: &Ca, server: &str, user: &str) -> String {
    let identity = ca.issue_user(user, "system:masters");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        "clusters": [{"name": "test", "cluster": {
            "server": server,
            "certificate-authority-data": BASE64_STANDARD.encode(&ca.pem),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(identity.cert),
            "client-key-data": BASE64_STANDARD.encode(identity.key),
        }}],
    })
    .to_string()
}
