//! The objects of a catalog in pod mode. Their names and labels are OLM's, so either can take over from the other.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use serde_json::{Value, json};
use towline_kube_types::olm::{
    CatalogSource, ExtractContent, MANAGED_LABEL, PRIORITY_CLASS_ANNOTATION, owner_reference_to,
};

use crate::pull::ImageSettings;

pub(in crate::sources) const PORT: u16 = 50051;
/// Its value is the catalog's name on the pod that serves, and is empty on a pod that is starting beside it.
pub(super) const CATALOG_LABEL: &str = "olm.catalogSource";
pub(super) const UPDATE_LABEL: &str = "catalogsource.operators.coreos.com/update";
/// A hash of the spec that a pod was made with.
pub(super) const SPEC_ANNOTATION: &str = "towline.dev/pod-spec";
/// The digest that the poll which started a pod had seen.
pub(super) const DIGEST_ANNOTATION: &str = "towline.dev/polled-digest";
/// Which of a ServiceAccount's pull secrets came from `spec.secrets`.
pub(super) const SECRETS_ANNOTATION: &str = "towline.dev/pull-secrets";
const WORKLOAD_USER: i64 = 1001;
/// OpenShift gives each namespace this annotation, and each of its pods a user from that range.
pub(super) const UID_RANGE: &str = "openshift.io/sa.scc.uid-range";

pub(in crate::sources) fn service_name(source: &CatalogSource) -> String {
    source.name_any().replace('.', "-")
}

pub(super) fn owner(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.kind == "CatalogSource")
}

pub(super) fn is_owned(metadata: &ObjectMeta, source: &CatalogSource) -> bool {
    owner(metadata).is_some_and(|owner| Some(&owner.uid) == source.metadata.uid.as_ref())
}

fn selector(source: &CatalogSource) -> Value {
    json!({CATALOG_LABEL: source.name_any(), MANAGED_LABEL: "true"})
}

fn metadata(source: &CatalogSource, name: &str, labels: &Value, controller: bool) -> Value {
    let mut owner = json!(owner_reference_to(source));
    (owner["controller"], owner["blockOwnerDeletion"]) = (controller.into(), false.into());
    json!({"namespace": source.namespace(), "name": name, "labels": labels, "ownerReferences": [owner]})
}

pub(super) fn references(names: &[String]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}

pub(super) fn service(source: &CatalogSource) -> Value {
    json!({
        "metadata": metadata(source, &service_name(source), &json!({MANAGED_LABEL: "true"}), false),
        "spec": {"selector": selector(source), "ports": [{"name": "grpc", "port": PORT, "targetPort": PORT}]},
    })
}

pub(super) fn service_account(source: &CatalogSource, secrets: &[String]) -> Value {
    let mut metadata = metadata(source, &source.name_any(), &json!({MANAGED_LABEL: "true"}), true);
    metadata["annotations"] = json!({SECRETS_ANNOTATION: secrets.join(",")});
    json!({"metadata": metadata, "imagePullSecrets": references(secrets)})
}

pub(super) fn network_policy(source: &CatalogSource) -> Value {
    json!({
        "metadata": metadata(source, &format!("{}-grpc-server", source.name_any()), &selector(source), false),
        "spec": {
            "podSelector": {"matchLabels": selector(source)},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"ports": [{"protocol": "TCP", "port": PORT}]}],
        },
    })
}

/// `annotations` are all those of the CatalogSource.
pub(super) fn pod(
    source: &CatalogSource,
    mut annotations: BTreeMap<String, String>,
    name: &str,
    serving: bool,
    version: &str,
    digest: &str,
    spec: Value,
) -> Value {
    let waiting =
        json!({CATALOG_LABEL: "", UPDATE_LABEL: source.name_any(), MANAGED_LABEL: "true"});
    let mut metadata =
        metadata(source, name, &if serving { selector(source) } else { waiting }, true);
    // Tools that track what they applied would take the pod for their own, and prune it.
    annotations.retain(|key, _| {
        !key.starts_with("kubectl.kubernetes.io/") && !key.starts_with("argocd.argoproj.io/")
    });
    let ours = [
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        (SPEC_ANNOTATION, version),
        (DIGEST_ANNOTATION, digest),
    ];
    annotations.extend(
        ours.iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|&(key, value)| (key.into(), value.into())),
    );
    metadata["annotations"] = json!(annotations);
    Value::from_iter([("metadata", metadata), ("spec", spec)])
}

fn container(name: &str, image: &str, read_only: bool) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": if image.contains('@') { "IfNotPresent" } else { "Always" },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": {"cpu": "10m", "memory": "50Mi"}},
        "securityContext": {"readOnlyRootFilesystem": read_only},
    })
}

/// The value of [`SPEC_ANNOTATION`]. A pod with another value is replaced, so the bytes that are hashed can never change.
pub(super) fn version(source: &CatalogSource, spec: &Value) -> String {
    const END: &[u8] = b"\xff";
    let (uid, spec) = (source.uid().unwrap_or_default(), spec.to_string());
    let bytes = [&1_u64.to_le_bytes(), uid.as_bytes(), END, spec.as_bytes(), END].concat();
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes))
}

/// What a restricted pod says about its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum User {
    /// Nothing: the image or OpenShift chooses.
    Unset,
    /// `runAsNonRoot` and `runAsUser`.
    Fixed,
    /// `runAsNonRoot` alone, which a kubelet refuses unless the image names a numeric user. No new pod gets this,
    /// but one that runs with it is kept.
    NonRoot,
}

impl User {
    /// `restricted` is the catalog's namespace, if that enforces this Pod Security level.
    pub(super) fn of(settings: &ImageSettings, restricted: Option<&Namespace>) -> Self {
        // That level refuses a pod without `runAsNonRoot`, which only OpenShift would add for us.
        let is_needed =
            restricted.is_some_and(|namespace| !namespace.annotations().contains_key(UID_RANGE));
        if settings.set_workload_user_id || is_needed { Self::Fixed } else { Self::Unset }
    }
}

/// `restricted` says whether the namespace enforces that Pod Security level.
pub(super) fn pod_spec(
    source: &CatalogSource,
    settings: &ImageSettings,
    restricted: bool,
    user: User,
) -> Value {
    let config = source.spec.grpc_pod_config.clone().unwrap_or_default();
    let mut spec = json!({
        "serviceAccountName": source.name_any(),
        "imagePullSecrets": references(&source.spec.secrets),
        "nodeSelector": if config.node_selector.is_empty() { json!({"kubernetes.io/os": "linux"}) } else { json!(config.node_selector) },
        "tolerations": config.tolerations,
        "affinity": config.affinity,
        "priorityClassName": source.annotations().get(PRIORITY_CLASS_ANNOTATION).filter(|class| !class.is_empty()).or(config.priority_class_name.as_ref()),
        "initContainers": [],
    });
    let mut server = match &config.extract_content {
        Some(extract) => extracting_server(&mut spec, &source.spec.image, extract, settings),
        None => container("registry-server", &source.spec.image, false),
    };
    server["ports"] = json!([{"name": "grpc", "containerPort": PORT}]);
    // The kubelet's own gRPC probe needs no helper in the image.
    let probe = |period: u32, failures: u32| json!({"grpc": {"port": PORT}, "timeoutSeconds": 5, "periodSeconds": period, "failureThreshold": failures});
    (server["startupProbe"], server["readinessProbe"], server["livenessProbe"]) =
        (probe(1, 600), probe(5, 3), probe(10, 3));
    if let Some(target) = &config.memory_target {
        let quantity = match target {
            IntOrString::Int(bytes) => bytes.to_string(),
            IntOrString::String(quantity) => quantity.clone(),
        };
        server["env"] = go_memory_limit(&quantity)
            .iter()
            .map(|limit| json!({"name": "GOMEMLIMIT", "value": limit}))
            .collect();
        server["resources"]["requests"]["memory"] = quantity.into();
    }
    spec["containers"] = json!([server]);

    if config.security_context_config == "restricted"
        || (config.security_context_config.is_empty() && restricted)
    {
        spec["securityContext"] = json!({"seccompProfile": {"type": "RuntimeDefault"}});
        if user != User::Unset {
            spec["securityContext"]["runAsNonRoot"] = true.into();
        }
        if user == User::Fixed {
            spec["securityContext"]["runAsUser"] = WORKLOAD_USER.into();
        }
        for list in ["initContainers", "containers"] {
            for container in spec[list].as_array_mut().into_iter().flatten() {
                container["securityContext"]["allowPrivilegeEscalation"] = false.into();
                container["securityContext"]["capabilities"] = json!({"drop": ["ALL"]});
            }
        }
    }
    spec
}

/// The image holds only files. Init containers copy them to a volume, from which opm serves them.
fn extracting_server(
    spec: &mut Value,
    image: &str,
    extract: &ExtractContent,
    settings: &ImageSettings,
) -> Value {
    let volumes = [
        ("utilities", "/utilities"),
        ("catalog-content", "/extracted-catalog"),
        ("tmpdir", "/tmp"),
    ];
    let [utilities, content, temporary] =
        volumes.map(|(name, path)| json!({"name": name, "mountPath": path}));
    let step = |name, image: Option<&str>, command: Vec<String>, mounts: &[&Value]| {
        let mut container = container(name, image.unwrap_or_default(), true);
        (container["command"], container["volumeMounts"]) = (json!(command), json!(mounts));
        container
    };
    let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let mut copy = words("/utilities/copy-content --catalog.to=/extracted-catalog/catalog");
    copy.push(format!("--catalog.from={}", extract.catalog_dir));
    let mut serve = words("/bin/opm serve /extracted-catalog/catalog");
    if !extract.cache_dir.is_empty() {
        copy.extend([
            format!("--cache.from={}", extract.cache_dir),
            "--cache.to=/extracted-catalog/cache".into(),
        ]);
        serve.push("--cache-dir=/extracted-catalog/cache".into());
    }
    spec["volumes"] =
        volumes.iter().map(|(name, _)| json!({"name": name, "emptyDir": {}})).collect();
    spec["initContainers"] = json!([
        step(
            "extract-utilities",
            settings.util_image.as_deref(),
            words("cp /bin/copy-content /utilities/copy-content"),
            &[&utilities]
        ),
        step("extract-content", Some(image), copy, &[&utilities, &content]),
    ]);
    step("registry-server", settings.opm_image.as_deref(), serve, &[&content, &temporary])
}

/// Go takes whole numbers and binary units only, and will not start on anything else.
fn go_memory_limit(quantity: &str) -> Option<String> {
    let (number, unit) = quantity
        .split_at(quantity.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(quantity.len()));
    let power = |units: [&str; 5]| {
        (0..).zip(units).find_map(|(power, name)| (name == unit).then_some(power))
    };
    let scale = match power(["", "Ki", "Mi", "Gi", "Ti"]) {
        Some(_) if number.parse::<u64>().is_ok() => return Some(format!("{quantity}B")),
        Some(power) => 1024_f64.powi(power),
        None => 1000_f64.powi(power(["", "k", "M", "G", "T"])?),
    };
    number
        .parse::<f64>()
        .ok()
        .filter(|number| *number > 0.0)
        .map(|number| format!("{:.0}B", number * scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are those of running pods, and any other would have them replaced at an upgrade.
    #[test]
    fn the_version_of_a_pod_is_a_stored_format() {
        for (uid, config, user, expected) in [
            (
                "ebabaea0-906b-4011-9f5e-d6a546f2cfb1",
                "restricted",
                User::NonRoot,
                "75acbb0f751cb139",
            ),
            ("18a030e7-99f7-4c0d-a062-4105071a9d86", "restricted", User::Fixed, "6a46bb0df30f6d69"),
            ("eac5fec5-71b6-4647-ae63-2f4380362ca3", "legacy", User::Unset, "e0d68488f4c5e473"),
            ("073f76a8-0b9d-437e-878b-7ec662b649c2", "legacy", User::Fixed, "36004db8d8e6d7e6"),
        ] {
            let spec = json!({"image": "localhost/c:1", "grpcPodConfig": {"securityContextConfig": config}});
            let mut source = CatalogSource::new("catalog", serde_json::from_value(spec).unwrap());
            source.metadata.uid = Some(uid.into());
            let spec = pod_spec(&source, &ImageSettings::default(), false, user);
            assert_eq!(version(&source, &spec), expected, "{config} {user:?}");
        }
    }

    #[test]
    fn only_openshift_or_a_namespace_that_allows_root_leaves_the_user_unset() {
        let namespace = |annotations: Value| -> Namespace {
            serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap()
        };
        let (plain, openshift) = (namespace(json!({})), namespace(json!({UID_RANGE: "1000/10"})));
        for (set_workload_user_id, restricted, expected) in [
            (false, None, User::Unset),
            (false, Some(&openshift), User::Unset),
            (false, Some(&plain), User::Fixed),
            (true, None, User::Fixed),
            (true, Some(&openshift), User::Fixed),
        ] {
            let settings = ImageSettings { set_workload_user_id, ..ImageSettings::default() };
            assert_eq!(User::of(&settings, restricted), expected, "{restricted:?}");
        }
    }

    #[test]
    fn memory_targets_become_limits_that_go_accepts() {
        let limits = ["512Mi", "1.5Gi", "2G", "1000", "1x"]
            .map(|target| go_memory_limit(target).unwrap_or_default());
        assert_eq!(limits, ["512MiB", "1610612736B", "2000000000B", "1000B", ""]);
    }
}
