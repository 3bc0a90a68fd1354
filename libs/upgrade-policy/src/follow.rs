//! Following the policies of other management clusters.
//!
//! What was read of them is kept in the status. So their halts and bans reach the executor, which keeps first installs
//! off those versions, outlast an outage, and pass on to the policies that follow this one.

use std::collections::BTreeSet;

use towline_catalog::{Version, VersionFilter};
use towline_kube_types::reasons::HoldReason;
use towline_kube_types::v1alpha1::{FollowedPackage, FollowedState, FollowedStatus, UpgradePolicy};

use crate::{Exclusion, Guest, Hold, Policy, Stage};

/// The halts and bans of one followed policy, which have to fit in a status.
const MAX_EXCLUDED_BYTES: usize = 16 << 10;
const MAX_CAUSE_BYTES: usize = 512;

/// What is known now of a policy in another management cluster.
pub enum Reading<'a> {
    /// Its cluster has yet to answer.
    Connecting,
    /// It cannot be read, for this cause.
    Failed(String),
    /// It is this.
    Read(&'a UpgradePolicy),
}

/// One entry for each policy in `spec.follow`, with what the status has recorded of it.
pub(crate) fn recorded(object: &UpgradePolicy, own_name: &str) -> Vec<FollowedStatus> {
    let entries = object.spec.follow.iter().map(|followed| {
        let (cluster, policy) =
            (&followed.cluster, crate::policy::given(followed.policy.as_ref()).unwrap_or(own_name));
        let mut known = object.status.iter().flat_map(|status| &status.followed);
        let known =
            known.find(|known| known.cluster == *cluster && known.policy == policy).cloned();
        known.unwrap_or_else(|| FollowedStatus {
            cluster: cluster.clone(),
            policy: policy.to_owned(),
            ..FollowedStatus::default()
        })
    });
    entries.collect()
}

fn name(followed: &FollowedStatus) -> String {
    format!("UpgradePolicy {} in {}", followed.policy, followed.cluster)
}

/// The versions that a followed policy has halted or banned.
pub(crate) fn exclusions(followed: &FollowedStatus) -> Vec<Exclusion> {
    let of_package = |package: &FollowedPackage| {
        let halted = package.halted.iter().filter_map(|version| version.parse().ok());
        let halted = halted.map(|version| (VersionFilter::exactly(&version), HoldReason::Halted));
        let banned = package
            .banned
            .iter()
            .filter_map(|range| Some((range.parse().ok()?, HoldReason::Banned)));
        let exclusion = |(versions, reason)| Exclusion {
            package: package.name.clone(),
            versions,
            reason,
            followed: Some(name(followed)),
        };
        halted.chain(banned).map(exclusion).collect::<Vec<_>>()
    };
    followed.packages.iter().flat_map(of_package).collect()
}

impl Policy {
    /// Replaces what the status has recorded with what is known now. `read` takes a cluster and the name of a policy.
    pub fn read_followed<'a>(&mut self, read: impl Fn(&str, &str) -> Reading<'a>) {
        let mut entries = std::mem::take(&mut self.followed);
        for entry in &mut entries {
            let packages = match read(&entry.cluster, &entry.policy) {
                Reading::Connecting => {
                    (entry.state, entry.message) = (FollowedState::Connecting, String::new());
                    continue;
                }
                Reading::Failed(cause) => Err(cause),
                Reading::Read(object) => self.shared_packages(object),
            };
            (entry.state, entry.message) = match packages {
                Ok(packages) => {
                    entry.packages = packages;
                    (FollowedState::Read, String::new())
                }
                Err(cause) => (
                    FollowedState::Unreadable,
                    cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].to_owned(),
                ),
            };
        }
        self.exclusions.retain(|exclusion| exclusion.followed.is_none());
        self.exclusions.extend(entries.iter().flat_map(exclusions));
        self.followed = entries;
    }

    /// What another policy says of the packages that this one covers.
    fn shared_packages(&self, object: &UpgradePolicy) -> Result<Vec<FollowedPackage>, String> {
        let other = Self::new(object);
        if let Some(error) = &other.error {
            return Err(format!("it has a mistake: {error}"));
        }
        // Such a policy cannot tell of a halt or a ban further up.
        if let Some(unread) = other.followed.iter().find(|own| own.state != FollowedState::Read) {
            return Err(format!("it follows {}, which it cannot read", name(unread)));
        }
        let statuses = || object.status.iter().flat_map(|status| &status.packages);
        let rollouts = || object.status.iter().flat_map(|status| &status.rollouts);
        let shared = self.packages().filter(|package| other.covers(package)).map(|package| {
            let inherited = || {
                other
                    .followed
                    .iter()
                    .flat_map(|own| &own.packages)
                    .filter(|own| own.name == package)
            };
            let halted =
                rollouts().filter(|rollout| rollout.package == package && rollout.halt.is_some());
            let halted = halted
                .map(|rollout| &rollout.version)
                .chain(inherited().flat_map(|own| &own.halted));
            let banned =
                other.bans().filter(|(own, _)| *own == package).map(|(_, range)| range.as_str());
            let banned = banned.chain(inherited().flat_map(|own| &own.banned).map(String::as_str));
            let finished = statuses()
                .find(|own| own.name == package)
                .and_then(|own| own.finished.parse::<Version>().ok());
            FollowedPackage {
                name: package.to_owned(),
                finished: finished.map(|version| version.to_string()).unwrap_or_default(),
                halted: halted.collect::<BTreeSet<_>>().into_iter().cloned().collect(),
                banned: banned.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect(),
            }
        });
        let shared: Vec<_> = shared.collect();
        let texts = shared
            .iter()
            .flat_map(|own| own.halted.iter().chain(&own.banned).chain([&own.finished]));
        if texts.map(String::len).sum::<usize>() > MAX_EXCLUDED_BYTES {
            return Err(format!(
                "its halts and bans exceed the limit of {MAX_EXCLUDED_BYTES} bytes; remove old bans there"
            ));
        }
        Ok(shared)
    }

    /// Why the policies that it follows hold an upgrade to `version`. A rollback need not have finished there.
    pub(crate) fn followed_hold(
        &self,
        package: &str,
        version: Option<&Version>,
        is_rollback: bool,
    ) -> Option<Hold> {
        let hold =
            |reason, what: String| Some((reason, format!("UpgradePolicy {} {what}", self.name)));
        if let Some(exclusion) = self.exclusion(package, version).find(|own| own.followed.is_some())
        {
            return Some(exclusion.hold(&self.name));
        }
        if self.followed.is_empty() || is_rollback {
            return None;
        }
        if let Some(unread) =
            self.followed.iter().find(|followed| followed.state != FollowedState::Read)
        {
            return hold(
                HoldReason::FollowedUnreadable,
                format!("follows {}, which cannot be read now", name(unread)),
            );
        }
        if self.is_unfollowed(package) {
            return hold(
                HoldReason::WaitingForFollowed,
                format!("follows no policy that covers {package}"),
            );
        }
        let Some(version) = version else {
            return hold(
                HoldReason::NoVersion,
                "follows others by version, and this bundle has none".to_owned(),
            );
        };
        let is_behind = |own: &FollowedPackage| {
            own.name == package && own.finished.parse::<Version>().ok().as_ref() < Some(version)
        };
        let behind =
            self.followed.iter().find(|followed| followed.packages.iter().any(is_behind))?;
        hold(
            HoldReason::WaitingForFollowed,
            format!("lets {package} {version} start once it has finished under {}", name(behind)),
        )
    }

    /// Whether it follows some policies, and none of them covers this package.
    fn is_unfollowed(&self, package: &str) -> bool {
        let lacks = |followed: &FollowedStatus| {
            followed.state == FollowedState::Read
                && followed.packages.iter().all(|own| own.name != package)
        };
        !self.followed.is_empty() && self.followed.iter().all(lacks)
    }

    /// The reason and the message if what it follows holds upgrades until somebody acts.
    pub(crate) fn followed_blocker(&self, guests: &[&Guest]) -> Option<(&'static str, String)> {
        if let Some(unread) =
            self.followed.iter().find(|followed| followed.state == FollowedState::Unreadable)
        {
            return Some((
                "FollowedUnreadable",
                format!(
                    "{} cannot be read, so upgrades are held: {}",
                    name(unread),
                    unread.message
                ),
            ));
        }
        if let Some(package) = self.packages().find(|package| self.is_unfollowed(package)) {
            let mend = "Add it there, or give it a policy of its own here";
            return Some((
                "NotFollowed",
                format!(
                    "no policy in spec.follow covers {package}, so its upgrades are held. {mend}."
                ),
            ));
        }
        let exclusion = self.wanted(guests).find_map(|(package, version, _)| {
            self.exclusion(package, Some(version)).find(|own| own.followed.is_some())
        })?;
        let mend = "To give the version up here too, ban it in spec.packages[].banned";
        Some(("FollowedHalted", format!("{}. {mend}.", exclusion.hold(&self.name).1)))
    }

    /// A sentence on each version that guests here ask for, and that waits for a followed policy.
    pub(crate) fn followed_waits(&self, guests: &[&Guest]) -> BTreeSet<String> {
        let wanted: BTreeSet<_> = self.wanted(guests).collect();
        let holds = wanted.into_iter().filter_map(|(package, version, is_rollback)| {
            self.followed_hold(package, Some(version), is_rollback)
        });
        holds
            .map(|(_, message)| {
                message.replacen(&format!("UpgradePolicy {} ", self.name), "it ", 1)
            })
            .take(5)
            .collect()
    }

    /// Each change of version that is planned in these guests and has not started, and whether it is a rollback.
    /// Without a followed policy there is none.
    fn wanted<'g>(
        &'g self,
        guests: &'g [&Guest],
    ) -> impl Iterator<Item = (&'g str, &'g Version, bool)> {
        self.packages().filter(|_| !self.followed.is_empty()).flat_map(move |package| {
            let operators = guests.iter().filter_map(move |guest| guest.running(package)).flatten();
            let planned = operators.filter(|operator| {
                matches!(operator.stage, Stage::AwaitingApproval | Stage::Ready)
            });
            let hops = planned.map(|operator| &operator.hop).filter(|hop| hop.to != hop.from);
            hops.filter_map(move |hop| Some((package, hop.to.as_ref()?, hop.to < hop.from)))
        })
    }
}
