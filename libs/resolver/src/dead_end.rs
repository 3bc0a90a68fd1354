//! Explains why an installed Subscription has no upgrade.

use towline_catalog::{Bundle, Package};

use crate::text::list;
use crate::{DeadEnd, DeadEndKind, HopLimits, Installed, Upgrades, VersionLimit};

/// An installed CSV, and the upgrades of its Subscription.
pub(crate) struct DeadEndCheck<'p, 'a> {
    pub(crate) csv: &'a Installed,
    pub(crate) package: &'a Package,
    /// The channel that the Subscription names.
    pub(crate) channel: Option<&'a str>,
    pub(crate) upgrades: &'p Upgrades<'a>,
    pub(crate) limits: &'p HopLimits<'a>,
}

impl DeadEndCheck<'_, '_> {
    /// Returns `None` if an upgrade is available, or if the CSV is the latest one.
    pub(crate) fn dead_end(&self) -> Option<DeadEnd> {
        let Installed { name, version, .. } = self.csv;
        let successors = self.upgrades.successors(name, version.as_ref());
        let successors: Vec<&Bundle> = successors.map(|target| target.bundle).collect();
        let (kind, message) = match self.limits.out_of_reach(version.as_ref(), &successors) {
            Some(limit) => (DeadEndKind::OutOfRange, self.out_of_range(limit)),
            None if !successors.is_empty() => return None,
            None if self.upgrades.heads().all(|head| *head.bundle.name != **name) => {
                (DeadEndKind::NoUpgradePath, self.no_upgrade_path()?)
            }
            None => (DeadEndKind::ChannelEnded, self.channel_ended()?),
        };
        Some(DeadEnd { kind, message })
    }

    fn out_of_range(&self, limit: &VersionLimit) -> String {
        let (name, searched) = (&self.csv.name, self.searched());
        let targets = self.upgrades.targets().iter().map(|target| target.bundle);
        let inside: Vec<&Bundle> =
            targets.filter(|bundle| limit.allows(bundle.version.as_ref())).collect();
        let is_past = !limit.admits_on_the_way(self.csv.version.as_ref());
        let cause = match inside.last() {
            _ if is_past && self.csv.version.is_some() => {
                "no upgrade leads into that range, and an operator is never downgraded".to_owned()
            }
            None => format!("{searched} offers no version in that range"),
            Some(nearest) => format!(
                "every path in {searched} to a version in that range, such as {}, is broken or \
                 passes a version that is ruled out",
                nearest.name
            ),
        };
        let hint = self.other_channels();
        let hint = hint.map(|others| format!(" {name} has upgrades in {others}."));
        format!(
            "{limit}, but {name} is installed: {cause}. Change or remove the range.{}",
            hint.unwrap_or_default()
        )
    }

    /// Returns `None` if every channel is malformed, which is reported elsewhere.
    fn no_upgrade_path(&self) -> Option<String> {
        let (name, head) = (&self.csv.name, self.upgrades.heads().next()?);
        let switch = match self.other_channels() {
            Some(others) => format!("Switch to {others}, which goes on from it"),
            None => "Choose a channel that goes on from it".to_owned(),
        };
        Some(format!(
            "no upgrade path leads from {name} to {}, the head of channel {}: nothing in {} \
             replaces or skips it, or has its version in a skipRange. {switch}, publish such an \
             entry, or uninstall the operator and subscribe again.",
            head.bundle.name,
            head.channel.name,
            self.searched(),
        ))
    }

    fn channel_ended(&self) -> Option<String> {
        Some(format!(
            "{} is the head of {}, and its upgrades go on in {}. Set spec.channel to follow them.",
            self.csv.name,
            self.searched(),
            self.other_channels()?,
        ))
    }

    fn searched(&self) -> String {
        match self.channel {
            Some(channel) => format!("channel {channel}"),
            None => format!("package {}", self.package.name),
        }
    }

    /// Names the channels, other than the Subscription's, that have an upgrade for the CSV.
    fn other_channels(&self) -> Option<String> {
        let (own, Installed { name, version, .. }) = (self.channel?, self.csv);
        let channels = crate::channel::by_preference(self.package);
        let others = channels.iter().map(|channel| &*channel.name).filter(|&other| other != own);
        let others = others.filter(|&other| {
            let upgrades = Upgrades::new(self.package, Some(other));
            upgrades.successors(name, version.as_ref()).next().is_some()
        });
        match others.collect::<Vec<_>>()[..] {
            [] => None,
            [only] => Some(format!("channel {only}")),
            ref several => Some(format!("one of the channels {}", list(several.iter().copied()))),
        }
    }
}
