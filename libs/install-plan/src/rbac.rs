//! The accounts, roles and bindings that a CSV's permissions stand for, under OLM's names.
//!
//! Names and labels hash the JSON that Go would write, so field order and escaping here are fixed.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA224, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kind::{CSV, RBAC};
use crate::object::label_owner;
use crate::{BundleError, Object};

const MAX_NAME: usize = 63;
/// The label by which olm-operator finds the role or binding that a permission stands for.
pub const HASH_LABEL: &str = "olm.permissions.hash";

#[derive(Clone, Debug)]
pub(crate) struct Permissions {
    namespaced: Vec<Permission>,
    cluster: Vec<Permission>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Permission {
    service_account_name: String,
    rules: Option<Vec<Rule>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    verbs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_blank")]
    api_groups: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_blank")]
    resources: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_blank")]
    resource_names: Option<Vec<String>>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "is_blank")]
    non_resource_urls: Option<Vec<String>>,
}

#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn is_blank(list: &Option<Vec<String>>) -> bool {
    list.as_ref().is_none_or(Vec::is_empty)
}

#[derive(Serialize)]
struct NameInput<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    permission: &'a Permission,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Binding<'a> {
    role_ref: RoleRef<'a>,
    subjects: Option<Vec<Subject<'a>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RoleRef<'a> {
    api_group: &'a str,
    kind: &'a str,
    name: &'a str,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject<'a> {
    kind: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    api_group: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: &'a str,
}

impl Permissions {
    /// Reads a CSV's `spec.install.spec`.
    pub(crate) fn read(file: &str, install: &Value) -> Result<Self, BundleError> {
        let list = |key: &str| {
            let list = Option::<Vec<Permission>>::deserialize(&install[key]).map_err(|_| BundleError::Malformed {
                file: file.to_owned(),
                field: format!("spec.install.spec.{key}"),
                expected: "a list in which each item has a serviceAccountName, and rules made of lists of strings",
            })?;
            Ok(list.unwrap_or_default())
        };
        Ok(Self { namespaced: list("permissions")?, cluster: list("clusterPermissions")? })
    }

    /// The most objects that can result: an account, a role and a binding for each permission.
    pub(crate) fn most_objects(&self) -> usize {
        3 * (self.namespaced.len() + self.cluster.len())
    }

    pub(crate) fn objects(&self, csv: &str, namespace: &str, file: &str) -> Vec<Object> {
        let owners = json!([{"kind": CSV, "name": csv}]);
        let all = self.namespaced.iter().chain(&self.cluster);
        let accounts: BTreeSet<&str> =
            all.map(|permission| permission.service_account_name.as_str()).collect();
        let accounts = accounts.into_iter().filter(|&name| name != "default");
        let mut manifests: Vec<Value> = accounts
            .map(|name| {
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "ownerReferences": owners}})
            })
            .collect();

        for (kind, permissions) in [("Role", &self.namespaced), ("ClusterRole", &self.cluster)] {
            let cluster = kind == "ClusterRole";
            for permission in permissions {
                let account = &permission.service_account_name;
                let base = if cluster { csv.to_owned() } else { format!("{csv}-{account}") };
                let input =
                    NameInput { name: csv, namespace: cluster.then_some(namespace), permission };
                let name = join(&base, &hash(&input, "\n"));
                let metadata = |hash: String| {
                    let mut labels = json!({HASH_LABEL: hash});
                    label_owner(&mut labels, csv, namespace);
                    json!({"name": name, "labels": labels, "ownerReferences": (!cluster).then_some(&owners)})
                };
                let binding = Binding {
                    role_ref: RoleRef { api_group: "rbac.authorization.k8s.io", kind, name: &name },
                    subjects: Some(vec![Subject {
                        kind: "ServiceAccount",
                        api_group: "",
                        name: account,
                        namespace,
                    }]),
                };
                manifests.push(json!({
                    "apiVersion": RBAC, "kind": kind, "metadata": metadata(hash(&permission.rules, "")),
                    "rules": permission.rules,
                }));
                manifests.push(json!({
                    "apiVersion": RBAC, "kind": format!("{kind}Binding"), "metadata": metadata(hash(&binding, "")),
                    "roleRef": binding.role_ref, "subjects": binding.subjects,
                }));
            }
        }

        let file = format!("permissions in {file}");
        let parsed = manifests
            .iter()
            .filter_map(|manifest| Object::parse(file.clone(), &manifest.to_string()).ok());
        parsed
            .map(|mut object| {
                object.generated = object.kind != "ServiceAccount";
                object
            })
            .collect()
    }
}

/// The value of [`HASH_LABEL`] for a live Role or RoleBinding; `None` for any other object.
pub(crate) fn content_hash(object: &Value) -> Option<String> {
    match object["kind"].as_str()? {
        "Role" => Some(hash(&Option::<Vec<Rule>>::deserialize(&object["rules"]).ok()?, "")),
        "RoleBinding" => {
            let role_ref = RoleRef::deserialize(&object["roleRef"]).ok()?;
            Some(hash(
                &Binding { role_ref, subjects: Option::deserialize(&object["subjects"]).ok()? },
                "",
            ))
        }
        _ => None,
    }
}

/// Joins the parts of a name as OLM does. It leaves the dash out of the length, so a name can have 64 characters.
fn join(base: &str, hash: &str) -> String {
    let keep =
        if base.len() + hash.len() > MAX_NAME { MAX_NAME - hash.len() - 1 } else { base.len() };
    format!("{}-{hash}", &base[..base.floor_char_boundary(keep)])
}

/// The [`hash_text`] of Go's JSON for `value`, followed by `suffix`.
pub fn hash(value: &impl Serialize, suffix: &str) -> String {
    let mut json = serde_json::to_string(value).unwrap_or_default() + suffix;
    for special in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(special, &format!("\\u{:04x}", u32::from(special)));
    }
    hash_text(&json)
}

/// OLM's hash, which is SHA-224 as a number in base 62.
pub fn hash_text(text: &str) -> String {
    const DIGITS: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let mut number: Vec<usize> =
        digest(&SHA224, text.as_bytes()).as_ref().iter().map(|&byte| byte.into()).collect();
    let mut digits = Vec::new();
    while number.iter().any(|&place| place != 0) {
        let mut remainder = 0;
        for place in &mut number {
            let dividend = remainder * 256 + *place;
            (*place, remainder) = (dividend / 62, dividend % 62);
        }
        digits.push(char::from(DIGITS[remainder]));
    }
    digits.iter().rev().collect()
}
