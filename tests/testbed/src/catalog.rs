//! File-based catalogs, and `towline catalog serve`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Deserializer, Value, json};

use crate::{Bundle, Process, free_address, scratch, succeed, towline, write};

/// A file-based catalog.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Its packages, channels, bundles and deprecations, free to edit.
    pub blobs: Vec<Value>,
}

impl Catalog {
    /// A catalog of these bundles.
    pub fn of(bundles: &[Bundle]) -> Self {
        let mut defaults = BTreeMap::new();
        let mut channels = BTreeMap::<_, Vec<_>>::new();
        for bundle in bundles {
            defaults.entry(&bundle.package).or_insert(&bundle.channels[0]);
            for channel in &bundle.channels {
                channels.entry((&bundle.package, channel)).or_default().push(bundle.entry());
            }
        }
        let packages = defaults.iter().map(|(name, default)| {
            json!({"schema": "olm.package", "name": name, "defaultChannel": default})
        });
        let channels = channels.iter().map(|((package, name), entries)| {
            json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries})
        });
        Self { blobs: packages.chain(channels).chain(bundles.iter().map(Bundle::blob)).collect() }
    }

    /// What `towline catalog render` makes of the bundle folders under `dir`.
    #[track_caller]
    pub fn render(dir: impl AsRef<Path>) -> Self {
        let stream = succeed(towline().args(["catalog", "render"]).arg(dir.as_ref()));
        let blobs: Result<_, _> = Deserializer::from_str(&stream).into_iter().collect();
        Self { blobs: blobs.expect("a JSON stream") }
    }

    /// The CSV of a bundle whose manifests are inline.
    pub fn csv(&self, name: &str) -> Option<Value> {
        let bundle = self
            .blobs
            .iter()
            .find(|blob| blob["schema"] == "olm.bundle" && blob["name"] == name)?;
        let decode = |property: &Value| {
            serde_json::from_slice::<Value>(
                &BASE64_STANDARD.decode(property["value"]["data"].as_str()?).ok()?,
            )
            .ok()
        };
        crate::api::items(&bundle["properties"])
            .iter()
            .filter_map(decode)
            .find(|object| object["kind"] == "ClusterServiceVersion")
    }

    /// Writes `catalog.json` into `dir`.
    pub fn write(&self, dir: &Path) {
        let lines: Vec<_> = self.blobs.iter().map(Value::to_string).collect();
        write(dir.join("catalog.json"), lines.join("\n"));
    }

    /// Serves it on a free port.
    pub fn serve(&self) -> CatalogServer {
        self.serve_at(free_address())
    }

    /// Serves it at `address`, which may be any loopback address.
    pub fn serve_at(&self, address: SocketAddr) -> CatalogServer {
        let dir = scratch("catalog");
        self.write(&dir);
        CatalogServer::start(&dir, address)
    }
}

/// A running `towline catalog serve`. It dereferences to its [`Process`].
pub struct CatalogServer {
    /// Where it listens.
    pub address: SocketAddr,
    dir: PathBuf,
    process: Process,
}

impl CatalogServer {
    /// Serves the catalog in `dir`, and waits until it listens.
    pub fn start(dir: &Path, address: SocketAddr) -> Self {
        let mut serve = towline();
        serve.args(["catalog", "serve"]).arg(dir).args(["--listen", &address.to_string()]);
        let process = Process::spawn("catalog", serve);
        process.wait_for_port(address);
        Self { address, dir: dir.into(), process }
    }

    /// Kills it if it still runs, starts it again and waits until it listens.
    pub fn restart(&self) {
        self.process.restart();
        self.process.wait_for_port(self.address);
    }

    /// Restarts it at the same address with other content.
    pub fn publish(&self, catalog: &Catalog) {
        self.process.kill();
        catalog.write(&self.dir);
        self.restart();
    }
}

impl Deref for CatalogServer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
