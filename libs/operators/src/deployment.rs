//! The Deployments of a CSV. Their pod templates must be the very ones that OLM would write, or a swap would roll pods.

mod config;
mod edits;
mod overrides;
mod readiness;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_documents::json::{entries, list, section, text};
use towline_kube_types::olm::{CsvDeployment, RECREATE_DEPLOYMENTS_ANNOTATION};

pub(crate) use self::config::PROXY_VARIABLES;
use self::overrides::Overrides;
pub use self::readiness::Readiness;
use crate::certificate::Certificate;
use crate::membership::TARGETS_ANNOTATION;
use crate::phase::{Reason, State};
use crate::{Component, Csv, Facts, Kind, Manifest, digest};

/// OLM rewrites a Deployment unless this label has its own hash of the spec, which Towline does not reproduce.
pub(crate) const SPEC_HASH_LABEL: &str = "olm.deployment-spec-hash";
pub(crate) const CA_HASH_ANNOTATION: &str = "olmcahash";

/// The volumes with a serving certificate: each one's name, its path, and the name of its two files.
const VOLUMES: [[&str; 3]; 2] = [
    ["apiservice-cert", "/apiserver.local.config/certificates", "apiserver"],
    ["webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"],
];

/// What an operator's Subscription and its cluster add to its Deployments.
#[derive(Debug, Default)]
pub struct Settings {
    /// The Subscription's `spec.config`.
    pub config: Value,
    /// Whether a Deployment whose selector changes may be deleted and made again.
    pub may_recreate: bool,
    overrides: Overrides,
    proxy: Vec<(&'static str, String)>,
}

impl Settings {
    /// Reads a CSV's Subscription and OpenShift's Proxy, either of which may be absent.
    pub fn new(
        csv: &Csv,
        subscription: Option<&Component>,
        proxy: Option<&Component>,
    ) -> Result<Self, State> {
        let invalid = |cause| State::failed(Reason::InstallComponentFailed, cause);
        Ok(Self {
            config: subscription
                .and_then(Component::subscribed)
                .map(|subscribed| subscribed.config.value())
                .unwrap_or_default(),
            may_recreate: subscription
                .and_then(|found| found.annotation(RECREATE_DEPLOYMENTS_ANNOTATION))
                == Some("true"),
            overrides: subscription
                .map(|found| Overrides::read(csv, found))
                .transpose()
                .map_err(invalid)?
                .unwrap_or_default(),
            proxy: match proxy.map(|proxy| &proxy.facts) {
                Some(Facts::Proxy(variables)) => variables.clone(),
                _ => Vec::new(),
            },
        })
    }

    /// Whether the config has a selector, which OLM has always ignored.
    pub fn has_selector(&self) -> bool {
        entries(&self.config["selector"]).next().is_some()
    }
}

/// One Deployment. `serving` is the name of the Secret with its certificate and that certificate, if it needs one.
pub fn manifest(
    csv: &Csv,
    entry: &CsvDeployment,
    settings: &Settings,
    serving: Option<(&str, &Certificate)>,
) -> Manifest {
    let mut spec = entry.spec.value();
    let template = section(&mut spec, "template");
    if let Some((secret, certificate)) = serving {
        mount_certificate(section(template, "spec"), secret);
        section(section(template, "metadata"), "annotations")[CA_HASH_ANNOTATION] =
            certificate.ca_hash().into();
    }
    let annotations = section(section(template, "metadata"), "annotations");
    for (key, value) in csv.metadata.annotations.iter().flatten() {
        annotations[key] = value.as_str().into();
    }
    config::apply(template, &settings.config, &settings.proxy);
    for container in list(section(template, "spec"), "containers") {
        config::set_by_name(
            container,
            "env",
            &[json!({"name": "OPERATOR_CONDITION_NAME", "value": csv.name()})],
        );
    }
    settings.overrides.apply(&entry.name, &mut spec);
    spec["revisionHistoryLimit"] = 1.into();

    let (kind, hash) = (Kind::ClusterServiceVersion, digest(&spec));
    let mut manifest =
        Manifest::new(Kind::Deployment, csv.home(), &entry.name, json!({"spec": spec}));
    manifest.object["metadata"]["annotations"] = settings.config["annotations"].clone();
    (manifest
        .labels(&entry.label)
        .label(towline_kube_types::olm::MANAGED_LABEL, "true")
        .label(SPEC_HASH_LABEL, &hash))
    .labelled_for(kind, &csv.metadata)
    .owned_by(kind, &csv.metadata)
    .component_of(csv)
    .following_inputs(csv.has_worked())
}

fn mount_certificate(pod: &mut Value, secret: &str) {
    if text(&pod["serviceAccountName"]).is_empty() {
        pod["serviceAccountName"] = "default".into();
    }
    for [name, path, file] in VOLUMES {
        let files = ["crt", "key"].map(
            |ending| json!({"key": format!("tls.{ending}"), "path": format!("{file}.{ending}")}),
        );
        config::set_by_name(
            pod,
            "volumes",
            &[json!({"name": name, "secret": {"secretName": secret, "items": files}})],
        );
        for container in list(pod, "containers") {
            let (mounts, mount) =
                (list(container, "volumeMounts"), json!({"name": name, "mountPath": path}));
            match mounts.iter_mut().find(|old| old["name"] == name || old["mountPath"] == path) {
                Some(old) if old["name"] == name => {}
                Some(old) => *old = mount,
                None => mounts.push(mount),
            }
        }
    }
}

/// Whether the pods of two specs trust the same CA and watch the same namespaces. No edit of those two may last.
pub(crate) fn has_same_trust_and_targets(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|spec| &spec["template"]["metadata"]["annotations"]);
    [CA_HASH_ANNOTATION, TARGETS_ANNOTATION].iter().all(|key| one[key] == other[key])
}

fn live_spec(live: &Component) -> Value {
    if let Facts::Deployment { spec, .. } = &live.facts { spec.value() } else { Value::Null }
}

/// Whether a live Deployment has another selector than its manifest. Kubernetes does not let that be changed.
pub fn changes_selector(manifest: &Manifest, live: &Component) -> bool {
    let (ours, theirs) = (&manifest.object["spec"]["selector"], &live_spec(live)["selector"]);
    !edits::between(ours, theirs).is_empty() || !edits::between(theirs, ours).is_empty()
}

/// Like [`edited_fields`], and also with the fields that the live Deployment lacks.
pub fn differing_fields(manifest: &Manifest, live: &Component) -> Option<String> {
    let (ours, theirs) = (&manifest.object["spec"], &live_spec(live));
    let fields: BTreeSet<_> =
        edits::between(ours, theirs).into_iter().chain(edits::between(theirs, ours)).collect();
    (!fields.is_empty()).then(|| format!("{:.300}", Vec::from_iter(fields).join(", ")))
}

/// The fields that have been added or changed in a live Deployment, as a list for people. Defaults do not count.
pub fn edited_fields(manifest: &Manifest, live: &Component) -> Option<String> {
    let fields = edits::between(&manifest.object["spec"], &live_spec(live));
    (!fields.is_empty()).then(|| format!("{:.300}", fields.join(", ")))
}
