//! Works out the Guest and the NetworkPolicies of a HostedCluster. It does no I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ApiResource;
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_kube_types::hypershift::{DEFAULT_CATALOGS, control_plane_namespace};
use towline_kube_types::{adoption, v1alpha1};

/// The label of the objects that are made for a HostedCluster.
pub(super) const MADE: &str = "towline.dev/from-hosted-cluster";
/// The annotation that gives the `namespace/name` of an object's HostedCluster.
pub(super) const SOURCE: &str = "towline.dev/hosted-cluster";
/// The annotation with a digest of what was applied. It reveals a field that is no longer wanted.
const APPLIED: &str = "towline.dev/applied";
const KONNECTIVITY_PORT: u16 = 8090;
/// On AWS, HyperShift's NetworkPolicy of this name keeps a control plane's pods from reaching other namespaces.
pub(super) const EGRESS_POLICY: &str = "management-kas";

#[derive(Clone, CustomResource, Debug, Default, Deserialize, Serialize)]
#[kube(group = "hypershift.openshift.io", version = "v1beta1", kind = "HostedCluster", namespaced)]
#[kube(status = "Status", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    olm_catalog_placement: Option<String>,
    control_plane_release: Option<Value>,
    configuration: Option<Configuration>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    api_server: Value,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    version: Option<Rollout>,
    control_plane_version: Option<Rollout>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Rollout {
    desired: Release,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Release {
    version: String,
}

pub(super) fn guest_kind() -> ApiResource {
    ApiResource::erase::<v1alpha1::Guest>(&())
}

pub(super) fn policy_kind() -> ApiResource {
    ApiResource::erase::<NetworkPolicy>(&())
}

impl HostedCluster {
    fn key(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    /// The version that the guest's cluster-version operator waits for, which is that of `spec.release`.
    /// The control plane learns it first, unless it has a release of its own.
    fn version(&self) -> Option<&str> {
        let status = self.status.as_ref()?;
        let mut sources = [&status.control_plane_version, &status.version];
        if self.spec.control_plane_release.is_some() {
            sources.reverse();
        }
        sources
            .into_iter()
            .flatten()
            .map(|rollout| rollout.desired.version.as_str())
            .find(|version| !version.is_empty())
    }

    /// The Guest's `spec.packages`, with the TLS profile that packageserver would have.
    fn packages(&self) -> Value {
        let api_server =
            self.spec.configuration.as_ref().map(|configuration| &configuration.api_server);
        let profile = &api_server.unwrap_or(&Value::Null)["tlsSecurityProfile"];
        let custom = if profile["type"] == "Custom" { &profile["custom"] } else { &Value::Null };
        let only_tls13 = profile["type"] == "Modern" || custom["minTLSVersion"] == "VersionTLS13";
        let mut packages = json!({
            "tlsSecretRef": {"name": "packageserver-cert"}, "joinService": true,
            "minTLSVersion": if only_tls13 { "VersionTLS13" } else { "VersionTLS12" },
        });
        if custom["ciphers"].get(0).is_some() {
            packages["ciphers"] = custom["ciphers"].clone();
        }
        packages
    }

    /// `ours` is the namespace of Towline's pods. `limits_egress` says whether the control plane has [`EGRESS_POLICY`].
    pub(super) fn objects(&self, ours: &str, limits_egress: bool) -> Vec<Value> {
        let home = control_plane_namespace(&self.namespace().unwrap_or_default(), &self.name_any());
        // Management is HyperShift's default.
        let local_catalogs = self
            .spec
            .olm_catalog_placement
            .as_ref()
            .is_none_or(|placement| !placement.eq_ignore_ascii_case("guest"));
        let manage =
            self.labels().get(adoption::LABEL).is_some_and(|mode| mode == adoption::MANAGE);

        let mut guest = json!({
            "kubeconfigSecretRef": {"name": "service-network-admin-kubeconfig", "key": "kubeconfig"},
            "apiServerHost": format!("kube-apiserver.{home}.svc"),
            "globalCatalogNamespace": "openshift-marketplace",
            "mode": if manage { "Manage" } else { "Observe" },
            "yieldToOlm": true,
            "proxy": {
                "url": format!("https://konnectivity-server-local.{home}.svc:{KONNECTIVITY_PORT}"),
                "tlsSecretRef": {"name": "konnectivity-client"},
                "caConfigMapRef": {"name": "konnectivity-ca-bundle"},
                "resolveServices": true,
            },
        });
        if adoption::opts_in(self, adoption::RUN_OPERATORS_LABEL) {
            guest["runOperators"] = true.into();
        }
        if adoption::opts_in(self, adoption::CATALOGS_LABEL) {
            guest["defaultCatalogs"] = json!({"pullSecretRef": {"name": "pull-secret"}});
        }
        if let Some(version) = self.version() {
            guest["clusterOperator"] =
                json!({"name": "operator-lifecycle-manager-catalog", "version": version});
        }
        let towline = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ours}},
            "podSelector": {"matchLabels": {"app.kubernetes.io/name": "towline"}},
        });
        let policy = |name: &str, pods: Value, port: u16| {
            let ingress = json!({"from": [towline], "ports": [{"protocol": "TCP", "port": port}]});
            let spec =
                json!({"podSelector": pods, "policyTypes": ["Ingress"], "ingress": [ingress]});
            self.object(&policy_kind(), &home, name, BTreeMap::new(), &spec)
        };
        let mut objects = vec![policy(
            "towline-konnectivity",
            json!({"matchLabels": {"app": "kube-apiserver"}}),
            KONNECTIVITY_PORT,
        )];
        if local_catalogs {
            guest["proxy"]["aliases"] = DEFAULT_CATALOGS
                .map(|name| (name, format!("{name}.{home}.svc")))
                .into_iter()
                .collect();
            let pods =
                json!({"matchExpressions": [{"key": "olm.catalogSource", "operator": "Exists"}]});
            objects.push(policy("towline-catalogs", pods, 50051));
        }
        if adoption::opts_in(self, adoption::PACKAGES_LABEL) {
            guest["packages"] = self.packages();
            // Where no other policy limits the agent's egress, this one would cut it off from everything else.
            if limits_egress {
                let agent = json!({"matchLabels": {"app": "konnectivity-agent"}});
                let spec = json!({"podSelector": agent, "policyTypes": ["Egress"], "egress": [{"to": [towline]}]});
                objects.push(self.object(
                    &policy_kind(),
                    &home,
                    "towline-packageserver",
                    BTreeMap::new(),
                    &spec,
                ));
            }
        }
        // Labels select Guests for upgrade policies. Those of GitOps tools would make them prune the Guest.
        let mut labels = self.labels().clone();
        labels.retain(|key, _| {
            !["app.kubernetes.io/", "argocd.argoproj.io/", "applyset.kubernetes.io/"]
                .iter()
                .any(|prefix| key.starts_with(prefix))
        });
        objects.push(self.object(&guest_kind(), &home, &self.name_any(), labels, &guest));
        objects
    }

    fn object(
        &self,
        kind: &ApiResource,
        namespace: &str,
        name: &str,
        mut labels: BTreeMap<String, String>,
        spec: &Value,
    ) -> Value {
        labels.insert(MADE.to_owned(), "true".to_owned());
        let applied = format!(
            "{:016x}",
            xxhash_rust::xxh3::xxh3_64(json!([labels, spec]).to_string().as_bytes())
        );
        json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"namespace": namespace, "name": name, "labels": labels, "annotations": {SOURCE: self.key(), APPLIED: applied}},
            "spec": spec,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guest(label: &str, spec: &Value, status: &Value) -> Value {
        let labels = json!({adoption::LABEL: label, "towline.dev/wave": "2", "app.kubernetes.io/instance": "x"});
        let cluster = json!({"metadata": {"namespace": "clusters", "name": "a.b", "labels": labels}, "spec": spec, "status": status});
        serde_json::from_value::<HostedCluster>(cluster)
            .unwrap()
            .objects("towline", false)
            .pop()
            .unwrap()
    }

    #[test]
    fn only_the_exact_label_manages_and_only_management_catalogs_are_dialled_directly() {
        let managed = guest("manage", &json!({}), &json!({}));
        assert_eq!(managed["spec"]["mode"], "Manage");
        for name in
            ["certified-operators", "community-operators", "redhat-marketplace", "redhat-operators"]
        {
            assert_eq!(
                managed["spec"]["proxy"]["aliases"][name],
                format!("{name}.clusters-a-b.svc")
            );
        }
        assert_eq!(
            managed["metadata"]["labels"],
            json!({adoption::LABEL: "manage", "towline.dev/wave": "2", MADE: "true"})
        );
        let mistyped = guest("manag", &json!({"olmCatalogPlacement": "guest"}), &json!({}));
        assert_eq!(
            (&mistyped["spec"]["mode"], &mistyped["spec"]["proxy"]["aliases"]),
            (&json!("Observe"), &Value::Null)
        );
    }

    #[test]
    fn the_metadata_of_what_is_made_is_a_stored_format() {
        let cluster = json!({"metadata": {"namespace": "clusters", "name": "a.b"}, "spec": {}});
        let objects =
            serde_json::from_value::<HostedCluster>(cluster).unwrap().objects("towline", false);
        let expected = json!({
            "namespace": "clusters-a-b",
            "name": "towline-konnectivity",
            "labels": {"towline.dev/from-hosted-cluster": "true"},
            "annotations": {"towline.dev/hosted-cluster": "clusters/a.b", "towline.dev/applied": "baf788778248bf73"},
        });
        assert_eq!(objects[0]["metadata"], expected);
        let names = objects[1..].iter().map(|object| object["metadata"]["name"].clone());
        assert_eq!(names.collect::<Value>(), json!(["towline-catalogs", "a.b"]));
    }

    #[test]
    fn packages_follow_the_tls_profile_and_egress_is_opened_only_where_it_is_limited() {
        let custom = |version: &str| json!({"ciphers": ["ECDHE-RSA-AES128-GCM-SHA256"], "minTLSVersion": version});
        for (profile, version, ciphers) in [
            (Value::Null, "VersionTLS12", 0),
            (json!({"type": "Old", "custom": custom("VersionTLS13")}), "VersionTLS12", 0),
            (json!({"type": "Modern"}), "VersionTLS13", 0),
            (json!({"type": "Custom", "custom": custom("VersionTLS10")}), "VersionTLS12", 1),
            (json!({"type": "Custom", "custom": custom("VersionTLS13")}), "VersionTLS13", 1),
        ] {
            let cluster: HostedCluster = serde_json::from_value(json!({
                "metadata": {"name": "a", "labels": {adoption::PACKAGES_LABEL: "true"}},
                "spec": {"configuration": {"apiServer": {"tlsSecurityProfile": profile}}},
            }))
            .unwrap();
            let [open, limited] = [false, true].map(|limits| cluster.objects("towline", limits));
            let packages = &open.last().unwrap()["spec"]["packages"];
            assert_eq!(packages["minTLSVersion"], version, "{profile}");
            assert_eq!(packages["ciphers"].as_array().map_or(0, Vec::len), ciphers, "{profile}");
            let has_egress = |objects: &[Value]| json!(objects).to_string().contains("Egress");
            assert!(!has_egress(&open) && has_egress(&limited));
        }
    }

    #[test]
    fn the_cluster_operator_follows_the_release_that_the_guest_waits_for() {
        let both = json!({"version": {"desired": {"version": "4.20.3"}}, "controlPlaneVersion": {"desired": {"version": "4.20.4"}}});
        for (spec, status, expected) in [
            (json!({}), both.clone(), json!("4.20.4")),
            (json!({"controlPlaneRelease": {"image": "other"}}), both, json!("4.20.3")),
            (json!({}), json!({"version": {"desired": {"version": "4.19.0"}}}), json!("4.19.0")),
            (json!({}), json!({}), Value::Null),
        ] {
            assert_eq!(
                guest("manage", &spec, &status)["spec"]["clusterOperator"]["version"],
                expected
            );
        }
    }
}
