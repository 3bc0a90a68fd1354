//! The minimum version that an operator is below, and the path to it.

use towline_catalog::{Bundle, Version};
use towline_resolver::{Installed, Upgrades, VersionLimit};

use crate::{NoPath, Policy, shortest_path};

/// The minimum version that an operator is below, from all the policies that cover it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnmetMinimum {
    /// The highest of their minimums.
    pub minimum: Version,
    /// The policy that sets it.
    pub policy: String,
    /// Whether every policy whose minimum is unmet lets Manual hops be approved.
    pub approve: bool,
    /// Whether its hops get an approval or a bypass, and so must lead to the minimum and no further.
    pub limits_hops: bool,
}

impl UnmetMinimum {
    /// `None` if `installed` meets the minimum of each of `policies`, which must all select the guest.
    pub fn of<'a>(
        policies: impl IntoIterator<Item = &'a Policy>,
        package: &str,
        installed: Option<&Version>,
    ) -> Option<Self> {
        let rules: Vec<_> = policies
            .into_iter()
            .filter_map(|policy| Some((policy, policy.packages.get(package)?)))
            .collect();
        let unmet = || rules.iter().filter(|(_, rule)| rule.is_below(installed));
        // 1.0.0-5 asks for more than 1.0.0, which every pre-release of 1.0.0 meets.
        let (policy, highest) = unmet().max_by_key(|(_, rule)| {
            let minimum = rule.minimum.as_ref()?;
            Some((minimum.numbers(), !minimum.pre_release().is_empty(), minimum))
        })?;
        let valid = rules.iter().all(|(policy, _)| policy.error.is_none());
        let approve = valid && unmet().all(|(_, rule)| rule.approve);
        Some(Self {
            minimum: highest.minimum.clone()?,
            policy: policy.name.clone(),
            approve,
            limits_hops: approve || unmet().any(|(_, rule)| !rule.bypass.is_empty()),
        })
    }

    /// The first hop of the shortest path to the lowest version that meets the minimum and can be
    /// reached. All of `limits` must be on the package of `upgrades`.
    pub fn next_hop(
        &self,
        upgrades: &Upgrades<'_>,
        installed: &Installed,
        limits: &[&VersionLimit],
    ) -> Result<Version, NoPath> {
        let meets =
            |bundle: &Bundle| bundle.version.as_ref().is_some_and(|own| own.meets(&self.minimum));
        Ok(shortest_path(upgrades, installed, limits, &meets)?.swap_remove(0))
    }
}
