//! A builder of small operator bundles.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::write;

/// One version of an operator. Its CSV is `<package>.v<version>`, its channel `stable`, and it has
/// one Deployment whose ServiceAccount, named after the package, may read ConfigMaps.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub(crate) package: String,
    version: String,
    pub(crate) channels: Vec<String>,
    image: String,
    csv: Value,
    objects: Vec<Value>,
    provided: Vec<Value>,
    properties: Vec<Value>,
}

impl Bundle {
    /// A bundle that replaces nothing.
    pub fn new(package: &str, version: &str) -> Self {
        let labels = json!({"app": package});
        let modes = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"];
        let csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1",
            "kind": "ClusterServiceVersion",
            "metadata": {"name": format!("{package}.v{version}")},
            "spec": {
                "displayName": package,
                "version": version,
                "installModes": modes.map(|mode| json!({"type": mode, "supported": true})),
                "install": {"strategy": "deployment", "spec": {
                    "permissions": [{"serviceAccountName": package, "rules": [
                        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]},
                    ]}],
                    "deployments": [{"name": package, "spec": {
                        "selector": {"matchLabels": labels},
                        "template": {"metadata": {"labels": labels}, "spec": {
                            "serviceAccountName": package,
                            "containers": [
                                {"name": "operator", "image": format!("localhost/{package}:{version}")},
                            ],
                        }},
                    }}],
                }},
            },
        });
        Self {
            package: package.into(),
            version: version.into(),
            channels: vec!["stable".into()],
            image: String::new(),
            csv,
            objects: Vec::new(),
            provided: Vec::new(),
            properties: Vec::new(),
        }
    }

    /// One bundle for each version, each replacing the one before.
    pub fn chain(package: &str, versions: &[&str]) -> Vec<Self> {
        let mut previous = None;
        let link = |version| match previous.replace(version) {
            Some(previous) => Self::new(package, version).replaces(previous),
            None => Self::new(package, version),
        };
        versions.iter().copied().map(link).collect()
    }

    /// The name of its CSV.
    pub fn name(&self) -> String {
        self.name_of(&self.version)
    }

    /// Replaces this version of the same package.
    pub fn replaces(mut self, version: &str) -> Self {
        self.csv["spec"]["replaces"] = self.name_of(version).into();
        self
    }

    /// Skips these versions of the same package.
    pub fn skips(mut self, versions: &[&str]) -> Self {
        self.csv["spec"]["skips"] = versions.iter().map(|version| self.name_of(version)).collect();
        self
    }

    /// Sets `olm.skipRange`.
    pub fn skip_range(self, range: &str) -> Self {
        self.annotation("olm.skipRange", range)
    }

    /// Puts it in these channels. The first channel of a package's first bundle is the default.
    pub fn channels(mut self, channels: &[&str]) -> Self {
        self.channels = channels.iter().map(ToString::to_string).collect();
        self
    }

    /// Makes its catalog entry name this image, in place of holding the manifests.
    pub fn image(mut self, reference: &str) -> Self {
        self.image = reference.into();
        self
    }

    /// Annotates the CSV.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.csv["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Has the fake kubelet keep the CSV `Installing`, or make it `Failed`.
    pub fn phase(self, phase: &str) -> Self {
        self.annotation(crate::FakeKubelet::PHASE, phase)
    }

    /// Asks for no replica, so that a real kubelet needs no image for it.
    pub fn without_pods(self) -> Self {
        self.edit_csv(|csv| {
            csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["replicas"] = 0.into();
        })
    }

    /// Edits the CSV.
    pub fn edit_csv(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.csv);
        self
    }

    /// Adds a manifest. Manifests keep their order.
    pub fn object(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    /// Ships and owns a [`crd`]. CRDs are cluster-wide, so give each test a group of its own.
    pub fn owns(self, group: &str, kind: &str) -> Self {
        self.owns_crd(crd(group, kind))
    }

    /// Ships this CRD and owns each of its versions.
    pub fn owns_crd(mut self, crd: Value) -> Self {
        let (group, kind) = (&crd["spec"]["group"], &crd["spec"]["names"]["kind"]);
        for version in crate::api::items(&crd["spec"]["versions"]) {
            let (name, version) = (&crd["metadata"]["name"], &version["name"]);
            let owned = &mut self.csv["spec"]["customresourcedefinitions"]["owned"];
            let entry = json!({"name": name, "version": version, "kind": kind});
            *owned = crate::api::items(owned).iter().cloned().chain([entry]).collect();
            let api = json!({"group": group, "version": version, "kind": kind});
            self.provided.push(json!({"type": "olm.gvk", "value": api}));
        }
        self.object(crd)
    }

    /// Requires version `v1` of an API.
    pub fn requires(self, group: &str, kind: &str) -> Self {
        self.property("olm.gvk.required", json!({"group": group, "version": "v1", "kind": kind}))
    }

    /// Requires a package within a range.
    pub fn requires_package(self, package: &str, range: &str) -> Self {
        let value = json!({"packageName": package, "versionRange": range});
        self.property("olm.package.required", value)
    }

    /// Adds any property.
    pub fn property(mut self, type_: &str, value: Value) -> Self {
        self.properties.push(Value::from_iter([("type", type_.into()), ("value", value)]));
        self
    }

    /// Writes it as a registry+v1 folder under `parent`, and returns that folder.
    pub fn write(&self, parent: &Path) -> PathBuf {
        let dir = parent.join(self.name());
        for (index, manifest) in self.manifests().enumerate() {
            write(dir.join(format!("manifests/{index:04}.yaml")), manifest.to_string());
        }
        let annotations = [
            ("mediatype.v1", "registry+v1"),
            ("manifests.v1", "manifests/"),
            ("metadata.v1", "metadata/"),
            ("package.v1", &self.package),
            ("channels.v1", &self.channels.join(",")),
            ("channel.default.v1", &self.channels[0]),
        ]
        .map(|(key, value)| (format!("operators.operatorframework.io.bundle.{key}"), json!(value)));
        let annotations = json!({"annotations": Value::from_iter(annotations)});
        write(dir.join("metadata/annotations.yaml"), annotations.to_string());
        let properties = json!({"properties": self.properties});
        write(dir.join("metadata/properties.yaml"), properties.to_string());
        dir
    }

    /// Its entry in an `olm.channel`.
    pub(crate) fn entry(&self) -> Value {
        let edges = [
            ("name", &self.csv["metadata"]["name"]),
            ("replaces", &self.csv["spec"]["replaces"]),
            ("skips", &self.csv["spec"]["skips"]),
            ("skipRange", &self.csv["metadata"]["annotations"]["olm.skipRange"]),
        ];
        edges
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(k, v)| (k, v.clone()))
            .collect()
    }

    /// Its `olm.bundle`.
    pub(crate) fn blob(&self) -> Value {
        let package = json!({"packageName": self.package, "version": self.version});
        let mut properties = vec![json!({"type": "olm.package", "value": package})];
        properties.extend(self.provided.iter().chain(&self.properties).cloned());
        if self.image.is_empty() {
            properties.extend(self.manifests().map(|manifest| {
                let data = BASE64_STANDARD.encode(manifest.to_string());
                json!({"type": "olm.bundle.object", "value": {"data": data}})
            }));
        }
        json!({
            "schema": "olm.bundle",
            "package": self.package,
            "name": self.name(),
            "image": self.image,
            "properties": properties,
        })
    }

    fn manifests(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().chain([&self.csv])
    }

    fn name_of(&self, version: &str) -> String {
        format!("{}.v{version}", self.package)
    }
}

/// A namespaced CRD with one version, `v1`, that accepts anything. Its plural is the kind plus `s`.
pub fn crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
            ],
        },
    })
}

/// Whether a CSV supports an install mode, such as `OwnNamespace`.
pub fn supports(csv: &Value, mode: &str) -> bool {
    crate::api::items(&csv["spec"]["installModes"])
        .iter()
        .any(|entry| entry["type"] == mode && entry["supported"] == true)
}
