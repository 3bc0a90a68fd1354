use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1 as ext;
use kube::Resource;
use kube::core::ObjectMeta;

use super::{CatalogSource, ClusterServiceVersion, InstallPlan, OperatorGroup, Subscription};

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
