//! The UpgradePolicies that select a guest.

use std::sync::Arc;

use towline_kube_types::v1alpha1::HealthCheck;
use towline_resolver::VersionLimit;
use towline_upgrade_policy::Policy;

/// The policies that select one guest.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The policies, sorted by name.
    pub policies: Vec<Arc<Policy>>,
    /// The UID and generation of each.
    pub identity: Vec<(String, i64)>,
    /// Why the policies cannot be known. Nothing starts then, since anything might be banned.
    pub unknown: Option<String>,
    /// If the Guest has windows, which bind every package, its generation.
    pub windows_generation: Option<i64>,
}

impl Rules {
    /// The policies that cover a package.
    pub fn covering<'a>(&'a self, package: &'a str) -> impl Iterator<Item = &'a Policy> {
        self.policies.iter().map(AsRef::as_ref).filter(move |policy| policy.covers(package))
    }

    /// Whether the gate decides on a package's upgrades, because a policy covers it or the Guest has windows.
    pub fn covers(&self, package: &str) -> bool {
        self.windows_generation.is_some() || self.covering(package).next().is_some()
    }

    /// The policy that has a package's upgrades wait for approval if they gain permissions.
    pub fn holding_new_permissions<'a>(&'a self, package: &'a str) -> Option<&'a Policy> {
        self.covering(package).find(|policy| policy.holds_new_permissions(package))
    }

    /// The health checks of every policy that covers a package.
    pub fn health_checks(&self, package: &str) -> Vec<HealthCheck> {
        self.covering(package).flat_map(|policy| policy.health_checks(package)).cloned().collect()
    }

    /// Whether the gate decides on any upgrade.
    pub fn needs_gate(&self) -> bool {
        self.windows_generation.is_some() || !self.policies.is_empty()
    }

    /// The limits that their bans put on resolution.
    pub fn bans(&self) -> Vec<VersionLimit> {
        let bans = self.policies.iter().flat_map(|policy| {
            policy.bans().map(|(package, range)| VersionLimit {
                package: package.to_owned(),
                allowed: None,
                banned: Some(range.clone()),
                source: format!("UpgradePolicy {}", policy.name()),
            })
        });
        bans.collect()
    }

    /// The limits that keep a first install from choosing a version that is halted, or banned by a followed policy. An
    /// upgrade to such a version is still planned, and the gate holds it.
    pub(crate) fn halts(&self) -> impl Iterator<Item = VersionLimit> {
        self.policies.iter().flat_map(|policy| {
            policy.exclusions().iter().map(|exclusion| VersionLimit {
                package: exclusion.package.clone(),
                allowed: None,
                banned: Some(exclusion.versions.clone()),
                source: exclusion.source(policy.name()),
            })
        })
    }
}

/// Compares everything that a decision may depend on. The UID and generation stand for a policy's spec.
impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        (&self.identity, &self.unknown, self.windows_generation)
            == (&other.identity, &other.unknown, other.windows_generation)
            && self
                .policies
                .iter()
                .zip(&other.policies)
                .all(|(ours, theirs)| ours.exclusions() == theirs.exclusions())
    }
}
