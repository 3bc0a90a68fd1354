//! Images built in memory.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use towline_oci::Digest;

use crate::{Bundle, Catalog, scratch, write};

/// The media type of an image's manifest.
pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// An OCI image with gzip layers.
#[derive(Clone, Default)]
pub struct OciImage {
    /// Each layer's tar archive.
    layers: Vec<Vec<u8>>,
    labels: serde_json::Map<String, Value>,
}

impl OciImage {
    /// A registry+v1 bundle image.
    pub fn bundle(bundle: &Bundle) -> Self {
        Self::default().folder("", &bundle.write(&scratch("bundle")))
    }

    /// A file-based catalog in `/configs`, on a base layer.
    pub fn catalog(catalog: &Catalog) -> Self {
        let dir = scratch("catalog");
        catalog.write(&dir);
        Self::default()
            .layer(&[("bin/server", "a base image")])
            .folder("configs", &dir)
            .label("operators.operatorframework.io.index.configs.v1", "/configs")
    }

    /// Adds a layer of these paths and contents.
    pub fn layer(mut self, files: &[(&str, &str)]) -> Self {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_bytes()).expect("add a file");
        }
        self.layers.push(archive.into_inner().expect("end a layer"));
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    fn folder(mut self, path: &str, dir: &Path) -> Self {
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_dir_all(path, dir).expect("add a folder");
        self.layers.push(archive.into_inner().expect("end a layer"));
        self
    }

    /// The manifest, and the blobs that it names: the config, then the layers.
    pub(crate) fn parts(&self) -> (Vec<u8>, Vec<Vec<u8>>) {
        let ids: Vec<_> = self.layers.iter().map(|tar| Digest::of(tar).to_string()).collect();
        let config = json!({
            "architecture": "amd64", "os": "linux",
            "config": {"Labels": self.labels}, "rootfs": {"type": "layers", "diff_ids": ids},
        });
        let mut blobs = vec![config.to_string().into_bytes()];
        for tar in &self.layers {
            let mut gzip = Vec::new();
            let mut encoder =
                flate2::read::GzEncoder::new(tar.as_slice(), flate2::Compression::fast());
            encoder.read_to_end(&mut gzip).expect("compress a layer");
            blobs.push(gzip);
        }
        let layers = blobs[1..]
            .iter()
            .map(|blob| descriptor("application/vnd.oci.image.layer.v1.tar+gzip", blob));
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": descriptor("application/vnd.oci.image.config.v1+json", &blobs[0]),
            "layers": layers.collect::<Value>(),
        });
        (manifest.to_string().into_bytes(), blobs)
    }

    /// The digest of its manifest.
    pub fn digest(&self) -> String {
        Digest::of(&self.parts().0).to_string()
    }

    /// Writes a folder that skopeo reads as `oci:`.
    pub(crate) fn layout(&self) -> PathBuf {
        let (dir, (manifest, blobs)) = (scratch("layout"), self.parts());
        for blob in blobs.iter().chain([&manifest]) {
            write(dir.join("blobs/sha256").join(Digest::of(blob).hex()), blob);
        }
        write(dir.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#);
        let index = json!({"schemaVersion": 2, "manifests": [descriptor(MANIFEST, &manifest)]});
        write(dir.join("index.json"), index.to_string());
        dir
    }
}

pub(crate) fn descriptor(media_type: &str, content: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": Digest::of(content).as_str(), "size": content.len()})
}

/// A Secret of type `kubernetes.io/dockerconfigjson`, with one login.
pub fn pull_secret(name: &str, registry: &str, user: &str, password: &str) -> Value {
    let config = json!({"auths": {registry: {"username": user, "password": password}}});
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config.to_string()},
    })
}
