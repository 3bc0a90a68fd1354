//! Which version of a package has finished in all of a policy's guests. Policies that follow it wait for that.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_catalog::Version;
use towline_kube_types::v1alpha1::{PackageStatus, SoakingVersion};

use crate::policy::{Rule, WaveTiming};
use crate::review::{Clock, Presence};
use crate::waves::RankedRollout;
use crate::{Guest, Health};

/// Advances `finished` and `soaking`, which `status` has from the last review.
pub(crate) fn advance(
    status: &mut PackageStatus,
    rule: &Rule,
    timing: Option<WaveTiming>,
    guests: &[(&Guest, Presence<'_>)],
    stalled_waves: &BTreeSet<Option<i64>>,
    rollouts: &[RankedRollout],
    clock: &Clock,
) {
    let is_awaited = |guest: &Guest| {
        let mut started = rollouts.iter().flat_map(|ranked| &ranked.rollout.started);
        timing.is_none()
            || stalled_waves.contains(&guest.wave())
            || started.any(|upgrade| upgrade.guest == guest.id)
    };
    let (mut operators, mut is_in_doubt) = (Vec::new(), false);
    for (guest, presence) in guests {
        match presence {
            _ if rollouts.iter().any(|ranked| ranked.rollout.excused.contains(&guest.id)) => {}
            Presence::Running(own) => operators.extend(*own),
            Presence::Unknown(_) => is_in_doubt = true,
            Presence::Overdue => is_in_doubt |= is_awaited(guest),
            Presence::Skipped(_) => {}
        }
    }
    let lowest = operators.iter().map(|operator| operator.hop.from.as_ref()).min().flatten();
    // A version that was banned or rolled back must not go on vouching for those below it.
    let finished = status.finished.parse::<Version>().ok();
    let finished =
        finished.as_ref().map(|finished| lowest.map_or(finished, |lowest| lowest.min(finished)));
    let finished = finished.filter(|finished| !rule.bans(Some(finished)));
    status.finished = finished.map(ToString::to_string).unwrap_or_default();
    // A restart of Towline leaves guests unknown for a moment, which must not restart the soak.
    if is_in_doubt {
        return;
    }
    let soaking = status.soaking.take();
    let Some(lowest) = lowest else { return };
    // A guest that is already on its way to a later version says nothing about this one.
    let mut at_lowest =
        operators.iter().filter(|operator| operator.hop.from.as_ref() == Some(lowest));
    if finished >= Some(lowest)
        || rule.bans(Some(lowest))
        || at_lowest.any(|operator| operator.health != Health::Succeeded)
    {
        return;
    }
    let version = lowest.to_string();
    let since =
        soaking.filter(|soaking| soaking.version == version).and_then(|soaking| soaking.since);
    let since = since.unwrap_or(Time(clock.stamp()));
    if clock.has_passed(since.0, timing.map(|timing| timing.soak).unwrap_or_default()) {
        status.finished = version;
    } else {
        status.soaking = Some(SoakingVersion { version, since: Some(since) });
    }
}
