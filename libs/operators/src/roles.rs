//! The roles that follow from a CSV or a group: an operator's rights in its targets, and users' rights on its APIs.

use std::hash::Hasher;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_install_plan::{HASH_LABEL, olm_hash_text};
use towline_kube_types::olm::{ApiDefinition, COPIED_FROM_LABEL, OperatorGroup, Permission};

use crate::csv::{api_name, crd_group};
use crate::ownership::is_owned_by;
use crate::rules::{self, Coverage};
use crate::{Component, Csv, Facts, Kind, Manifest, digest, provided_apis};

const LEVELS: [(&str, &[&str]); 3] = [
    ("admin", &["*"]),
    ("edit", &["create", "update", "patch", "delete"]),
    ("view", &["get", "list", "watch"]),
];
const MAX_NAME: usize = 253;

/// One of a CSV's permissions, with the role and the binding that a plan made for it.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    csv: &'a Csv,
    permission: &'a Permission,
    role: &'a Component,
    binding: &'a Component,
}

/// A binding of `kind` that gives a role to ServiceAccounts.
pub(crate) fn binding(
    kind: Kind,
    namespace: &str,
    name: &str,
    (role_kind, role): (Kind, &str),
    subjects: &Value,
) -> Manifest {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind.to_string(), "name": role});
    Manifest::new(kind, namespace, name, json!({"roleRef": role, "subjects": subjects}))
}

/// The subjects of a binding for one ServiceAccount.
pub(crate) fn account(namespace: &str, name: &str) -> Value {
    json!([{"kind": "ServiceAccount", "name": name, "namespace": namespace}])
}

impl<'a> Grant<'a> {
    /// Finds it among the roles of `kind` and their bindings that name the CSV as their owner. A label proves nothing, so
    /// the rules must be the permission's own, and a Role must refer to the CSV.
    pub fn find(
        csv: &'a Csv,
        kind: Kind,
        permission: &'a Permission,
        roles: &'a [Component],
        bindings: &'a [Component],
    ) -> Option<Self> {
        let content = Facts::Content(rules::content(&permission.rules));
        let is_owned = |object: &&Component| {
            kind == Kind::ClusterRole || is_owned_by(&object.metadata, &csv.metadata)
        };
        roles.iter().filter(is_owned).filter(|role| role.facts == content).find_map(|role| {
            let accounts = vec![(csv.home().to_owned(), permission.service_account_name.clone())];
            let wanted = Facts::Binding { role: format!("{kind}/{}", role.name()), accounts };
            let binding =
                bindings.iter().filter(is_owned).find(|binding| binding.facts.include(&wanted))?;
            Some(Self { csv, permission, role, binding })
        })
    }

    /// The grants that must be extended to a CSV's targets, which are those that its cluster permissions do not cover.
    pub fn to_extend(csv: &'a Csv, roles: &'a [Component], bindings: &'a [Component]) -> Vec<Self> {
        let (install, mut coverage) = (&csv.spec.install.spec, Coverage::default());
        let is_needed = |permission: &&Permission| {
            let same = install
                .cluster_permissions
                .iter()
                .filter(|other| other.service_account_name == permission.service_account_name);
            let granted: Vec<_> = same.flat_map(|other| &other.rules).collect();
            !permission.rules.iter().all(|rule| coverage.covers(&granted, rule))
        };
        let needed = install.permissions.iter().filter(is_needed);
        needed
            .filter_map(|permission| Self::find(csv, Kind::Role, permission, roles, bindings))
            .collect()
    }

    /// The name of its ServiceAccount.
    pub fn account(&self) -> &'a str {
        &self.permission.service_account_name
    }

    /// Whether these rules give all that it does.
    pub fn is_covered_by(&self, rules: &[PolicyRule]) -> bool {
        let (granted, mut coverage) = (Vec::from_iter(rules), Coverage::default());
        self.permission.rules.iter().all(|rule| coverage.covers(&granted, rule))
    }

    /// The names that its ClusterRole and ClusterRoleBinding may have. The first is OLM's, which omits the namespace. The
    /// second is for when another installation has taken that.
    pub fn promoted_names(&self) -> [String; 2] {
        [
            self.role.name().to_owned(),
            format!("{}-{:.8}", self.role.name(), digest(&self.csv.home())),
        ]
    }

    /// The ClusterRole and its binding, which extend it to all namespaces.
    pub fn promoted(&self, name: &str) -> [Manifest; 2] {
        let namespaces = json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]});
        let rules: Value =
            self.permission.rules.iter().map(|rule| json!(rule)).chain([namespaces]).collect();
        self.manifests([Kind::ClusterRole, Kind::ClusterRoleBinding], "", name, &rules).map(
            |manifest| {
                manifest
                    .labelled_for(Kind::ClusterServiceVersion, &self.csv.metadata)
                    .component_of(self.csv)
            },
        )
    }

    /// The Role and its binding in the namespace of a copy of the CSV, which owns them.
    pub fn in_target(&self, copy: &Component) -> [Manifest; 2] {
        let (kind, rules): (_, &[PolicyRule]) =
            (Kind::ClusterServiceVersion, &self.permission.rules);
        self.manifests(
            [Kind::Role, Kind::RoleBinding],
            copy.home(),
            self.role.name(),
            &json!(rules),
        )
        .map(|manifest| {
            manifest
                .labelled_for(kind, &copy.metadata)
                .owned_by(kind, &copy.metadata)
                .label(COPIED_FROM_LABEL, self.csv.home())
        })
    }

    fn manifests(
        &self,
        [role_kind, binding_kind]: [Kind; 2],
        namespace: &str,
        name: &str,
        rules: &Value,
    ) -> [Manifest; 2] {
        // Any other label could make Kubernetes aggregate the rules into the roles of all users.
        let labels = |original: &'a Component| {
            original.metadata.labels.iter().flatten().filter(|(key, _)| *key == HASH_LABEL)
        };
        let subjects = account(self.csv.home(), &self.permission.service_account_name);
        [
            Manifest::new(role_kind, namespace, name, json!({"rules": rules}))
                .labels(labels(self.role)),
            binding(binding_kind, namespace, name, (role_kind, name), &subjects)
                .labels(labels(self.binding)),
        ]
    }
}

/// The label by which the ClusterRoles of an API, named `Kind.version.group`, are gathered into those of a group.
fn aggregation_label(api: &str, level: &str) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(api.as_bytes());
    format!("olm.opgroup.permissions/aggregate-to-{:x}-{level}", hasher.finish())
}

/// The ClusterRoles that give Kubernetes' `admin`, `edit` and `view` their rights on an API. `owner` is its CRD or its
/// APIService, as `kind` says.
pub fn for_api(api: &ApiDefinition, kind: Kind, owner: &ObjectMeta) -> Vec<Manifest> {
    let is_crd = kind == Kind::CustomResourceDefinition;
    let (plural, group) = if is_crd {
        (api.name.split('.').next().unwrap_or_default(), crd_group(api))
    } else {
        (&*api.name, &*api.group)
    };
    let role = |suffix: &str, level: &str, rule: Value| {
        Manifest::new(
            Kind::ClusterRole,
            "",
            &format!("{}-{}-{suffix}", api.name, api.version),
            json!({"rules": [rule]}),
        )
        .label(&format!("rbac.authorization.k8s.io/aggregate-to-{level}"), "true")
        .label(&aggregation_label(&api_name(api, group), level), "true")
        .owned_by(kind, owner)
    };
    let mut roles = Vec::from(LEVELS.map(|(level, verbs)| {
        role(level, level, json!({"apiGroups": [group], "resources": [plural], "verbs": verbs}))
    }));
    let on_crd = json!({"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": [api.name], "verbs": ["get"]});
    roles.extend(is_crd.then(|| role("crdview", "view", on_crd)));
    roles
}

/// A group's three ClusterRoles, which gather those of the APIs that it provides.
pub fn for_group(group: &OperatorGroup) -> [Manifest; 3] {
    let (namespace, name) = (group.namespace().unwrap_or_default(), group.name_any());
    LEVELS.map(|(level, _)| {
        let end = format!(".{level}-{}", olm_hash_text(&format!("{namespace}/{name}/{level}")));
        let mut labels: Vec<_> = provided_apis::listed(group)
            .into_iter()
            .map(|api| aggregation_label(api, level))
            .collect();
        labels.sort();
        let selectors: Vec<_> =
            labels.into_iter().map(|label| json!({"matchLabels": {label: "true"}})).collect();
        let fields = if selectors.is_empty() {
            json!({})
        } else {
            json!({"aggregationRule": {"clusterRoleSelectors": selectors}})
        };
        let (start, room) = (format!("olm.og.{name}"), MAX_NAME - end.len());
        Manifest::new(Kind::ClusterRole, "", &format!("{start:.room$}{end}"), fields)
            .labelled_for(Kind::OperatorGroup, &group.metadata)
    })
}
