//! What version limits mean for the upgrades of an installed CSV.
//!
//! Every hop must satisfy every limit, with one exception. While the installed version lies outside
//! an allowed range, a hop may lie below that range if a path of such hops leads into it.

use std::collections::HashSet;

use towline_catalog::{Bundle, Version, property};

use crate::{Upgrades, VersionLimit};

/// The limits on one package, as they apply to the upgrades of one installed CSV.
pub struct HopLimits<'a> {
    /// Each limit, with the names of the bundles from which its range can be reached.
    limits: Vec<(&'a VersionLimit, HashSet<&'a str>)>,
}

impl<'a> HopLimits<'a> {
    /// All of `limits` must be on the package of `upgrades`.
    pub fn new(
        upgrades: &Upgrades<'a>,
        installed: Option<&Version>,
        limits: &[&'a VersionLimit],
    ) -> Self {
        let is_usable = |bundle: &Bundle| {
            !is_deprecated(bundle)
                && !limits.iter().any(|limit| limit.bans(bundle.version.as_ref()))
        };
        let with_path = |&limit: &&'a VersionLimit| {
            if limit.allows(installed) {
                return (limit, HashSet::new());
            }
            let path_to_range = upgrades.leading_to(
                |bundle| limit.admits(bundle.version.as_ref()),
                |bundle| limit.admits_on_the_way(bundle.version.as_ref()) && is_usable(bundle),
            );
            (limit, path_to_range.into_iter().collect())
        };
        Self { limits: limits.iter().map(with_path).collect() }
    }

    /// Whether an upgrade may choose this bundle.
    pub fn admits(&self, bundle: &Bundle) -> bool {
        !is_deprecated(bundle) && self.refusal(bundle).is_none()
    }

    /// The position of the first limit that rules the bundle out.
    pub(crate) fn refusal(&self, bundle: &Bundle) -> Option<usize> {
        self.limits.iter().position(|(limit, path_to_range)| {
            !limit.admits(bundle.version.as_ref()) && !path_to_range.contains(&*bundle.name)
        })
    }

    /// The first limit whose range neither holds the installed version nor can be reached through
    /// any of its `successors`.
    pub(crate) fn out_of_reach(
        &self,
        installed: Option<&Version>,
        successors: &[&Bundle],
    ) -> Option<&'a VersionLimit> {
        let found = self.limits.iter().find(|(limit, path_to_range)| {
            !limit.allows(installed)
                && !successors.iter().any(|hop| path_to_range.contains(&*hop.name))
        });
        found.map(|(limit, _)| *limit)
    }
}

/// Whether a bundle has the property that keeps it from ever being chosen.
pub(crate) fn is_deprecated(bundle: &Bundle) -> bool {
    bundle.properties_of(property::DEPRECATED).next().is_some()
}
