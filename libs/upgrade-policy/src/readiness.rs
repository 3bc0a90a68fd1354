//! The conditions `Ready` and `Progressing` of a policy.

use towline_kube_types::conditions::Conditions;
use towline_kube_types::v1alpha1::{
    GuestList, PackageStatus, RollbackCause, Rollout, UpgradePolicyStatus,
};

use crate::review::count;
use crate::waves::{awaits_unreachable, has_ended};
use crate::{Guest, Policy};

const MAX_NAMED: usize = 5;

/// `guests` are those that the policy selects.
pub(crate) fn readiness(
    conditions: &mut Conditions<'_>,
    policy: &Policy,
    status: &UpgradePolicyStatus,
    guests: &[&Guest],
) {
    if let Some((reason, message)) =
        blocker(policy, status).or_else(|| policy.followed_blocker(guests))
    {
        conditions.set("Ready", Some(false), reason, &message);
        return conditions.set("Progressing", Some(false), reason, &message);
    }
    let mut open = open_work(status);
    open.extend(policy.followed_waits(guests));
    let (leaving, staying): (Vec<_>, Vec<_>) = status.packages.iter().partition(|package| {
        package.banned.count > 0 && policy.rolls_back(&package.name, RollbackCause::Banned)
    });
    open.extend(leaving.into_iter().map(|PackageStatus { name, banned, .. }| {
        format!("{name} has yet to leave a banned version in {} of the guests", banned.count)
    }));
    let is_progressing = !guests.is_empty() && !open.is_empty();
    let (reason, mut parts) = match open[..] {
        _ if guests.is_empty() => {
            ("NoGuests", vec!["spec.guestSelector selects no guest".to_owned()])
        }
        [] => ("Settled", vec!["no upgrade is under way".to_owned()]),
        _ => ("Progressing", open),
    };
    parts.extend(staying.into_iter().filter_map(remark));
    parts.extend(status.rollouts.iter().filter_map(tolerated_failures));
    let message = parts.join("; ");

    let unknown = policy.packages().filter(|package| is_unknown(package, guests));
    match unknown.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => conditions.set("Ready", Some(true), reason, &message),
        names => {
            let message = format!(
                "no selected guest has the package {names}, installed or in a catalog. Correct \
                 spec.packages, or add the catalog. The other packages are not affected."
            );
            conditions.set("Ready", Some(false), "UnknownPackage", &message);
        }
    }
    conditions.set("Progressing", Some(is_progressing), reason, &message);
}

/// What holds upgrades until somebody edits the policy.
fn blocker(policy: &Policy, status: &UpgradePolicyStatus) -> Option<(&'static str, String)> {
    if let Some(error) = &policy.error {
        let message = format!("{error}. Its upgrades are held until that is corrected.");
        return Some(("InvalidSpec", message));
    }
    let halts = status.rollouts.iter().filter_map(|Rollout { package, version, halt, .. }| {
        let halt = halt.as_ref()?;
        Some(format!("{package} {version} is halted by {}: {}", halt.guest, halt.message))
    });
    let halts = halts.collect::<Vec<_>>().join("; ");
    let mend = "To give the version up, ban it in spec.packages[].banned";
    let message = format!("{halts}. {mend}. To go on: towline rollout resume {}", policy.name);
    (!halts.is_empty()).then_some(("Halted", message)).or_else(|| {
        let message = format!("it is paused. To go on: towline rollout resume {}", policy.name);
        policy.paused.then_some(("Paused", message))
    })
}

fn open_work(status: &UpgradePolicyStatus) -> Vec<String> {
    let moving = status.rollouts.iter().filter(|rollout| !has_ended(rollout));
    let moving = moving.map(|Rollout { package, version, waves, .. }| {
        match waves
            .iter()
            .find(|wave| wave.waiting.count > 0)
            .filter(|wave| awaits_unreachable(wave))
        {
            Some(wave) => format!(
                "{package} {version} has succeeded in no guest of {}, and waits for {}: restore or \
                 pause what cannot be reached, or set waves.skipUnreachableAfter",
                wave.wave.map_or("the last wave".to_owned(), |number| format!("wave {number}")),
                wave.waiting.names(MAX_NAMED),
            ),
            None => format!("{package} {version} is rolling out"),
        }
    });
    let mut open: Vec<String> = moving.collect();
    for package in &status.packages {
        let counts = [
            (&package.upgrading, "upgrading"),
            (&package.below_minimum, "below the minimum"),
            (&package.unknown, "unknown"),
        ];
        let counts = counts.into_iter().filter(|(list, _)| list.count > 0);
        open.extend(counts.map(|(list, what)| {
            format!("{} is {what} in {} of the guests", package.name, list.count)
        }));
    }
    open
}

fn tolerated_failures(Rollout { package, version, tolerated, .. }: &Rollout) -> Option<String> {
    let guests = GuestList { count: count(tolerated.len()), items: tolerated.clone() };
    let names = (guests.count > 0).then(|| guests.names(MAX_NAMED))?;
    Some(format!("{package} {version} failed in {names}, which rollout.maxFailures tolerated"))
}

/// A note on a state of the package that waiting will not change.
fn remark(package: &PackageStatus) -> Option<String> {
    let PackageStatus { name, installed, banned, skipped, .. } = package;
    if banned.count > 0 {
        return Some(format!("{name} is left at a banned version in {}", banned.names(MAX_NAMED)));
    }
    let is_absent = *installed == 0 && skipped.count > 0 && package.unknown.count == 0;
    is_absent.then(|| format!("{name} is installed in no guest that reports"))
}

/// Whether every guest has said that it lacks the package, and no catalog has it either.
fn is_unknown(package: &str, guests: &[&Guest]) -> bool {
    let offers = || guests.iter().filter_map(|guest| guest.offered.get(package));
    guests.iter().all(|guest| guest.running(package).is_some_and(<[_]>::is_empty))
        && offers().max() == Some(&false)
}
