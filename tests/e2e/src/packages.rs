//! Towline in the place of packageserver and of the default catalogs' pods.

mod browse;
mod default_catalogs;
mod fleet;
mod hosted;
mod one_cluster;
mod recorded;

use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

use crate::shipping::release::object;

const ROOT: &str = "/apis/packages.operators.coreos.com/v1";
const API_SERVICE: &str = "v1.packages.operators.coreos.com";
/// The name that an API server asks for.
const SERVER_NAME: &str = "packageserver.default.svc";

/// What a server has answered. The status is 0 if there was no answer.
#[derive(Debug)]
struct Reply {
    status: u64,
    headers: Value,
    body: Vec<u8>,
}

impl Reply {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers[name][0].as_str()
    }
}

/// Asks a server directly, under [`SERVER_NAME`]. `flags` are curl's.
fn ask(server: SocketAddr, path: &str, flags: &[String]) -> Reply {
    let (body, port) = (write(scratch("reply").join("body"), ""), server.port());
    let mut curl = command("curl");
    curl.args(["-s", "-m", "60", "-w", "[%{response_code} ,%{header_json}]", "-o"])
        .arg(&body)
        .args(flags);
    curl.arg("--resolve").arg(format!("{SERVER_NAME}:{port}:{}", server.ip()));
    let output = capture(curl.arg(format!("https://{SERVER_NAME}:{port}{path}"))).stdout;
    let [status, headers] =
        serde_json::from_str::<[Value; 2]>(&output.replace("[000 ", "[0")).unwrap();
    Reply { status: status.as_u64().unwrap(), headers, body: std::fs::read(body).unwrap() }
}

fn flags(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

/// The flags of a client that has this certificate, and trusts any server.
fn with_certificate(identity: &Identity) -> Vec<String> {
    let [cert, key] = [&identity.cert_file, &identity.key_file].map(|file| file.to_str().unwrap());
    flags(&["-k", "--cert", cert, "--key", key])
}

/// Makes a ServiceAccount, and returns a token of it.
fn token(namespace: &Api, account: &str) -> String {
    namespace.apply(object("v1", "ServiceAccount", account, json!({})));
    let path = namespace.path("ServiceAccount", account) + "/token";
    let answer = namespace.request("POST", &path, "application/json", &json!({"spec": {}}));
    text(&answer.unwrap(), "/status/token").to_owned()
}

/// The names in a list.
fn names(list: &Value) -> Vec<String> {
    let items = list["items"].as_array().into_iter().flatten();
    items.map(|item| text(item, "/metadata/name").to_owned()).collect()
}

/// A catalog like a published one. Its bundles name images, so its server's listing has no CSV.
fn published(bundles: &[Bundle]) -> Catalog {
    let mut catalog = Catalog::of(bundles);
    for blob in catalog.blobs.iter_mut().filter(|blob| blob["schema"] == "olm.bundle") {
        blob["image"] = format!("localhost/bundles/{}", text(blob, "/name")).into();
    }
    catalog
}

/// Registers the API in a cluster as HyperShift does, and returns the address that its API server dials. With a
/// `tunnel`, that proxy leads there too.
fn register(plane: &ControlPlane, ca: &Ca, tunnel: Option<&Proxy>) -> SocketAddr {
    let (home, port) = (plane.within("default"), free_port());
    // An EndpointSlice may not name a loopback address, but it may name a host.
    let host = format!("packageserver-{port}.test");
    let ports = json!([{"name": "https", "port": port}]);
    let service =
        home.apply(object("v1", "Service", "packageserver", json!({"spec": {"ports": ports}})));
    let cluster_ip: IpAddr = text(&service, "/spec/clusterIP").parse().unwrap();
    let endpoints =
        json!({"addressType": "FQDN", "ports": ports, "endpoints": [{"addresses": [host]}]});
    let mut slice = object("discovery.k8s.io/v1", "EndpointSlice", "packageserver", endpoints);
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": "packageserver"});
    home.apply(slice);
    tunnel.inspect(|tunnel| tunnel.add_host(&host, cluster_ip));
    let spec = json!({
        "group": "packages.operators.coreos.com", "version": "v1", "groupPriorityMinimum": 2000, "versionPriority": 15,
        "service": {"namespace": "default", "name": "packageserver", "port": port}, "caBundle": BASE64_STANDARD.encode(&ca.pem),
    });
    plane.apply(object(
        "apiregistration.k8s.io/v1",
        "APIService",
        API_SERVICE,
        json!({"spec": spec}),
    ));
    (cluster_ip, port).into()
}

/// The addresses in Towline's slice of the Service `packageserver`. `192.0.2.N` stands for `host(N)`.
fn slice_backends(home: &Api, host: impl Fn(u8) -> IpAddr) -> Vec<SocketAddr> {
    let slice = home.find("EndpointSlice", "towline-packageserver").unwrap_or_default();
    let backend = |endpoint: &Value| {
        let last =
            text(endpoint, "/addresses/0").strip_prefix("192.0.2.").unwrap().parse().unwrap();
        SocketAddr::new(host(last), slice["ports"][0]["port"].as_u64().unwrap().try_into().unwrap())
    };
    slice["endpoints"].as_array().into_iter().flatten().map(backend).collect()
}

/// Plays kube-proxy until it is dropped: each connection to `address` goes to one of the `backends`, at random.
struct KubeProxy(tokio::task::JoinHandle<()>);

impl KubeProxy {
    fn start(address: SocketAddr, backends: impl Fn() -> Vec<SocketAddr> + Send + 'static) -> Self {
        let listener = block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let serve = async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let Some(backend) = fastrand::choice(tokio::task::block_in_place(&backends)) else {
                    continue;
                };
                tokio::spawn(async move {
                    let mut server = tokio::net::TcpStream::connect(backend).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        };
        Self(block_on(async { tokio::runtime::Handle::current() }).spawn(serve))
    }
}

impl Drop for KubeProxy {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Pushes a catalog, and returns its reference by digest.
fn push_catalog(registry: &MockRegistry, bundles: &[Bundle]) -> String {
    let image = OciImage::catalog(&Catalog::of(bundles));
    registry.push("index:latest", &image);
    format!("{}/index@{}", registry.address, image.digest())
}
