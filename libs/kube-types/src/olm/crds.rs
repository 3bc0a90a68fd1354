use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1 as ext;
use kube::Resource;
use kube::core::ObjectMeta;

use super::{CatalogSource, ClusterServiceVersion, InstallPlan, OperatorGroup, Subscription};

/// The CRDs of OLM that a cluster needs before Towline can manage it, each with the version that is read.
pub const REQUIRED_CRDS: [(&str, &str); 5] = [
    ("catalogsources.operators.coreos.com", "v1alpha1"),
    ("clusterserviceversions.operators.coreos.com", "v1alpha1"),
    ("installplans.operators.coreos.com", "v1alpha1"),
    ("operatorgroups.operators.coreos.com", "v1"),
    ("subscriptions.operators.coreos.com", "v1alpha1"),
];

/// The reason under which absent [`REQUIRED_CRDS`] are reported.
pub const CRDS_MISSING: &str = "CRDsMissing";

/// The message for a cluster that lacks these CRDs.
pub fn missing_crds_message(names: &[String]) -> String {
    let noun = if names.len() == 1 { "CRD" } else { "CRDs" };
    format!(
        "the cluster lacks OLM's {noun} {}, so no operator can be installed; apply the CRDs of an OLM release",
        names.join(", ")
    )
}

/// CRDs for OLM's kinds that accept any fields, for a throw-away cluster without OLM.
///
/// They have OLM's names and status subresources, and no validation. Never apply them over OLM's own.
pub fn permissive_crds() -> Vec<ext::CustomResourceDefinition> {
    vec![
        permissive::<CatalogSource>(
            "catsrc",
            &[("Type", ".spec.sourceType"), ("State", ".status.connectionState.lastObservedState")],
        ),
        permissive::<Subscription>(
            "sub",
            &[("Package", ".spec.name"), ("Installed", ".status.installedCSV")],
        ),
        permissive::<InstallPlan>(
            "ip",
            &[("CSV", ".spec.clusterServiceVersionNames[0]"), ("Phase", ".status.phase")],
        ),
        permissive::<OperatorGroup>("og", &[("Account", ".spec.serviceAccountName")]),
        permissive::<ClusterServiceVersion>(
            "csv",
            &[("Version", ".spec.version"), ("Phase", ".status.phase")],
        ),
    ]
}

fn permissive<K: Resource<DynamicType = ()>>(
    short_name: &str,
    columns: &[(&str, &str)],
) -> ext::CustomResourceDefinition {
    let schema = ext::JSONSchemaProps {
        type_: Some("object".into()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..Default::default()
    };
    let columns = columns.iter().map(|&(name, path)| ext::CustomResourceColumnDefinition {
        name: name.into(),
        json_path: path.into(),
        type_: "string".into(),
        ..Default::default()
    });
    let version = ext::CustomResourceDefinitionVersion {
        name: K::version(&()).into(),
        served: true,
        storage: true,
        schema: Some(ext::CustomResourceValidation { open_api_v3_schema: Some(schema) }),
        subresources: Some(ext::CustomResourceSubresources {
            status: Some(ext::CustomResourceSubresourceStatus(serde_json::json!({}))),
            scale: None,
        }),
        additional_printer_columns: Some(columns.collect()),
        ..Default::default()
    };
    ext::CustomResourceDefinition {
        metadata: ObjectMeta {
            name: Some(format!("{}.{}", K::plural(&()), K::group(&()))),
            ..Default::default()
        },
        spec: ext::CustomResourceDefinitionSpec {
            group: K::group(&()).into(),
            names: ext::CustomResourceDefinitionNames {
                kind: K::kind(&()).into(),
                plural: K::plural(&()).into(),
                short_names: Some(vec![short_name.into()]),
                categories: Some(vec!["olm".into()]),
                ..Default::default()
            },
            scope: "Namespaced".into(),
            versions: vec![version],
            ..Default::default()
        },
        status: None,
    }
}
