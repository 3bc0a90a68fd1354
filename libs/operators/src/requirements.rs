//! What a CSV needs of the cluster before it runs: a Kubernetes version, APIs, accounts and their rights.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_catalog::Version;
use towline_documents::json::{items, text};
use towline_install_plan::{CsvFacts, Installation};
use towline_kube_types::olm::{
    ApiDefinition, Permission, Requirement, RequirementState, RuleStatus,
};

use crate::ownership::{is_owned_by, owning_csvs};
use crate::phase::{Reason, State};
use crate::rules::Coverage;
use crate::serving::api_service_name;
use crate::{Chain, Component, Csv, Kind};

/// At most this many unmet requirements are named in a message.
const MAX_NAMED: usize = 5;

/// What has been found in the cluster for one CSV. Whatever is left out does not exist.
#[derive(Debug, Default)]
pub struct Found {
    /// The API server's `gitVersion`.
    pub server_version: String,
    /// The CRDs, by name.
    pub crds: BTreeMap<String, (Crd, Alongside)>,
    /// The kinds that each available API serves, by the name of its APIService.
    pub kinds: BTreeMap<String, Vec<String>>,
    /// The ServiceAccounts, by name.
    pub accounts: BTreeMap<String, Account>,
    /// For each of the CSV's [`permissions`], whether the role and binding that a plan makes for it are in place.
    pub generated: Vec<bool>,
}

/// What is needed of a CRD.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crd {
    /// Its name, UID and generation.
    pub metadata: ObjectMeta,
    /// Whether the API server has begun to serve it.
    pub is_established: bool,
    /// Its `spec.conversion`.
    pub conversion: Value,
    versions: Vec<String>,
}

/// Which of a chain's CSVs a CRD says that it was installed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alongside {
    /// The CSV itself.
    This,
    /// Only a predecessor, so the CRD has not been upgraded yet.
    Predecessor,
    /// None of them.
    Neither,
}

/// A ServiceAccount, with the rules that bindings which name it grant.
#[derive(Debug, Default)]
pub struct Account {
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// Those that hold in its namespace alone.
    pub namespaced_rules: Vec<PolicyRule>,
    /// Those that hold everywhere.
    pub cluster_rules: Vec<PolicyRule>,
}

impl Crd {
    /// Reads a CRD.
    pub fn of(crd: &Value) -> Self {
        let holds = |type_: &str| {
            items(&crd["status"]["conditions"])
                .iter()
                .any(|condition| condition["type"] == type_ && condition["status"] == "True")
        };
        let served =
            items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
        let [name, uid] =
            ["name", "uid"].map(|field| crd["metadata"][field].as_str().map(str::to_owned));
        Self {
            metadata: ObjectMeta {
                name,
                uid,
                generation: crd["metadata"]["generation"].as_i64(),
                ..ObjectMeta::default()
            },
            is_established: holds("Established") && holds("NamesAccepted"),
            conversion: crd["spec"]["conversion"].clone(),
            versions: served.map(|version| text(&version["name"]).to_owned()).collect(),
        }
    }
}

impl Alongside {
    /// A function that tells which it is for any CRD.
    pub fn finder(chain: &Chain) -> impl Fn(&Component) -> Self + Clone + use<> {
        let key = |csv: &Csv| {
            Installation { namespace: csv.home().to_owned(), csv: csv.name().to_owned() }
                .annotation()
        };
        let (own, older): (_, Vec<_>) =
            (key(&chain.csv), chain.predecessors.iter().map(|csv| key(csv)).collect());
        move |crd| match crd.annotation(&own) {
            Some(_) => Self::This,
            None if older.iter().any(|key| crd.annotation(key).is_some()) => Self::Predecessor,
            None => Self::Neither,
        }
    }
}

/// The CRDs that a CSV owns or requires, by name. As in OLM, only the last version that it lists of each must be served.
pub fn crds(csv: &Csv) -> BTreeMap<&str, &ApiDefinition> {
    let all = &csv.spec.customresourcedefinitions;
    all.required.iter().chain(&all.owned).map(|api| (api.name.as_str(), api)).collect()
}

/// The group and version of each API whose kinds must be looked up.
pub fn discovered_apis(csv: &Csv) -> BTreeSet<(&str, &str)> {
    let aggregated =
        csv.spec.apiservicedefinitions.required.iter().map(|api| (&*api.group, &*api.version));
    aggregated.chain(csv.spec.native_apis.iter().map(|api| (&*api.group, &*api.version))).collect()
}

/// Each of a CSV's permissions, with the kind of role that grants it.
pub fn permissions(csv: &Csv) -> impl Iterator<Item = (Kind, &Permission)> {
    let install = &csv.spec.install.spec;
    let namespaced = install.permissions.iter().map(|permission| (Kind::Role, permission));
    namespaced
        .chain(install.cluster_permissions.iter().map(|permission| (Kind::ClusterRole, permission)))
}

/// Whether a binding names a ServiceAccount. A grant to one of its groups does not count.
pub fn binds(binding: &Value, namespace: &str, name: &str) -> bool {
    items(&binding["subjects"]).iter().any(|subject| match text(&subject["kind"]) {
        "ServiceAccount" => {
            subject["name"] == name
                && subject.get("namespace").unwrap_or(&binding["metadata"]["namespace"])
                    == namespace
        }
        "User" => subject["name"] == format!("system:serviceaccount:{namespace}:{name}"),
        _ => false,
    })
}

fn requirement(
    api_version: &str,
    kind: &str,
    name: &str,
    (status, message): (RequirementState, &str),
) -> Requirement {
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let [group, version, kind, name, message] =
        [group, version, kind, name, message].map(str::to_owned);
    Requirement { group, version, kind, name, status, message, ..Requirement::default() }
}

fn of_kind(kind: Kind, name: &str, outcome: (RequirementState, &str)) -> Requirement {
    requirement(kind.api_version(), kind.into(), name, outcome)
}

/// The state of each requirement. The messages are OLM's, since tools match them.
pub fn check(csv: &Csv, found: &Found) -> Vec<Requirement> {
    use RequirementState::{DeploymentFound, DeploymentNotFound, NotPresent, Present};
    let serves = |group: &str, version: &str, kind: &String| {
        found.kinds.get(&api_service_name(group, version)).is_some_and(|kinds| kinds.contains(kind))
    };
    let mut all = Vec::from_iter(kubernetes_version(csv, &found.server_version));
    all.extend(crds(csv).into_values().map(|api| crd(csv, api, found.crds.get(&api.name))));
    for api in &csv.spec.apiservicedefinitions.required {
        let state = if serves(&api.group, &api.version, &api.kind) { Present } else { NotPresent };
        all.push(of_kind(
            Kind::ApiService,
            &api_service_name(&api.group, &api.version),
            (state, ""),
        ));
    }
    for api in &csv.spec.apiservicedefinitions.owned {
        let state = if csv.deployment(&api.deployment_name).is_some() {
            DeploymentFound
        } else {
            DeploymentNotFound
        };
        all.push(of_kind(
            Kind::ApiService,
            &api_service_name(&api.group, &api.version),
            (state, ""),
        ));
    }
    for api in &csv.spec.native_apis {
        let outcome = if serves(&api.group, &api.version, &api.kind) {
            (Present, "Native API exists")
        } else {
            (NotPresent, "Native API does not exist")
        };
        all.push(requirement(
            &format!("{}/{}", api.group, api.version),
            &api.kind,
            &api_service_name(&api.group, &api.version),
            outcome,
        ));
    }
    all.extend(accounts(csv, found));
    all
}

fn kubernetes_version(csv: &Csv, server: &str) -> Option<Requirement> {
    let needed = Some(&csv.spec.min_kube_version).filter(|needed| !needed.is_empty())?;
    let facts = CsvFacts { min_kube_version: needed.clone(), ..CsvFacts::default() };
    let (state, message) = if Version::parse_lenient(needed).is_err() {
        (RequirementState::PresentNotSatisfied, "spec.minKubeVersion is not a version".to_owned())
    } else if facts.needs_newer_than(server) {
        (
            RequirementState::PresentNotSatisfied,
            format!(
                "CSV version requirement not met: minKubeVersion ({needed}) > server version ({server})"
            ),
        )
    } else {
        (
            RequirementState::Present,
            format!("CSV minKubeVersion ({needed}) less than server version ({server})"),
        )
    };
    Some(of_kind(Kind::ClusterServiceVersion, csv.name(), (state, &message)))
}

const NOT_SERVED: &str = "CRD version not served";

fn crd(csv: &Csv, api: &ApiDefinition, found: Option<&(Crd, Alongside)>) -> Requirement {
    let mut uuid = None;
    let outcome = match found {
        None => (RequirementState::NotPresent, "CRD is not present"),
        Some((_, Alongside::Predecessor)) if csv.owns_crd(&api.name) => {
            (RequirementState::PresentNotSatisfied, "CRD installed alongside other CSV(s)")
        }
        Some((crd, _)) if !crd.versions.contains(&api.version) => {
            (RequirementState::NotPresent, NOT_SERVED)
        }
        Some((crd, _)) if !crd.is_established => (
            RequirementState::PresentNotAvailable,
            "CRD is present but the Established condition is False (not available)",
        ),
        Some((crd, _)) => {
            uuid.clone_from(&crd.metadata.uid);
            (RequirementState::Present, "CRD is present and Established condition is true")
        }
    };
    Requirement {
        uuid: uuid.unwrap_or_default(),
        ..of_kind(Kind::CustomResourceDefinition, &api.name, outcome)
    }
}

fn accounts(csv: &Csv, found: &Found) -> impl Iterator<Item = Requirement> {
    let (mut all, mut coverage) = (BTreeMap::new(), Coverage::default());
    for (index, (kind, permission)) in permissions(csv).enumerate() {
        let name = &permission.service_account_name;
        let entry = all.entry(name).or_insert_with(|| {
            of_kind(Kind::ServiceAccount, name, (RequirementState::Present, ""))
        });
        let mut fail =
            |state, message: &str| (entry.status, entry.message) = (state, message.to_owned());
        let Some(account) = found.accounts.get(name) else {
            fail(RequirementState::NotPresent, "Service account does not exist");
            continue;
        };
        if !owning_csvs(&account.metadata).is_empty()
            && account.metadata.owner_references.is_some()
            && !is_owned_by(&account.metadata, &csv.metadata)
        {
            fail(
                RequirementState::PresentNotSatisfied,
                "Service account is owned by another ClusterServiceVersion",
            );
            continue;
        }
        let (scope, local) = if kind == Kind::Role {
            ("namespaced", &account.namespaced_rules[..])
        } else {
            ("cluster", &[][..])
        };
        let granted: Vec<_> = account.cluster_rules.iter().chain(local).collect();
        let mut dependents = Vec::new();
        for rule in &permission.rules {
            let is_held =
                found.generated.get(index) == Some(&true) || coverage.covers(&granted, rule);
            if !is_held {
                fail(
                    RequirementState::PresentNotSatisfied,
                    "Policy rule not satisfied for service account",
                );
            }
            let [group, version, kind, status] = [
                "rbac.authorization.k8s.io",
                "v1",
                "PolicyRule",
                if is_held { "Satisfied" } else { "NotSatisfied" },
            ]
            .map(str::to_owned);
            dependents.push(RuleStatus {
                group,
                version,
                kind,
                status,
                message: format!("{scope} rule:{}", json!(rule)),
                uuid: String::new(),
            });
        }
        entry.dependents.append(&mut dependents);
    }
    all.into_values()
}

/// The requirements that are not met.
pub fn unmet(all: &[Requirement]) -> impl Iterator<Item = &Requirement> {
    all.iter().filter(|requirement| {
        !matches!(requirement.status, RequirementState::Present | RequirementState::DeploymentFound)
    })
}

/// The state of a CSV that lacks something, which names what it waits for.
pub fn pending(all: &[Requirement]) -> Option<State> {
    let describe = |requirement: &Requirement| {
        let rule = requirement.dependents.iter().find(|rule| rule.status != "Satisfied");
        let cause = if requirement.message.is_empty() {
            requirement.status.as_str()
        } else {
            &requirement.message
        };
        let rule = rule.map(|rule| format!(": {:.300}", rule.message)).unwrap_or_default();
        format!("{:.63} {:.253} ({cause}{rule})", requirement.kind, requirement.name)
    };
    let mut named: Vec<_> = unmet(all).take(MAX_NAMED).map(describe).collect();
    named.extend(unmet(all).nth(MAX_NAMED).map(|_| "more in status.requirementStatus".to_owned()));
    (!named.is_empty()).then(|| {
        State::pending(Reason::RequirementsNotMet, format!("waiting for {}", named.join(", ")))
    })
}

/// Whether a CSV can never run again, because its successor's CRDs no longer serve the versions that it needs.
pub fn is_superseded(chain: &Chain, all: &[Requirement]) -> bool {
    unmet(all).any(|requirement| {
        requirement.message == NOT_SERVED
            && chain.successors.iter().any(|csv| csv.owns_crd(&requirement.name))
    })
}

/// Whether two lists say the same. OLM writes accounts in any order, and rules with their fields in another.
pub fn say_the_same(one: &[Requirement], other: &[Requirement]) -> bool {
    let outline = |all: &[Requirement]| -> BTreeSet<String> {
        let rules = |requirement: &Requirement| {
            requirement.dependents.iter().filter(|rule| rule.status != "Satisfied").count()
        };
        all.iter()
            .map(|it| json!([it.kind, it.name, it.status, it.message, rules(it)]).to_string())
            .collect()
    };
    outline(one) == outline(other)
}
