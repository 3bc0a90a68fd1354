//! A policy's spec, checked.

use std::collections::BTreeMap;
use std::fmt::Display;

use jiff::SignedDuration;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use towline_catalog::{Version, VersionFilter};
use towline_kube_types::reasons::HoldReason;
use towline_kube_types::v1alpha1::{
    Bypass, FollowedStatus, HealthCheck, PackageRule, RESUME_ANNOTATION, RollbackCause,
    UpgradePolicy, UpgradePolicySpec, WaveSettings,
};

use crate::follow;
use crate::health_check::HealthRule;
use crate::limits::Limits;
use crate::schedule::Schedule;

const MAX_DURATION: SignedDuration = SignedDuration::from_hours(24 * 366);
const MAX_CAUSE_BYTES: usize = 512;

/// Why an install or an upgrade has to wait, and the message that says so.
pub type Hold = (HoldReason, String);

/// A parsed UpgradePolicy. One with a mistake still covers its packages, and holds their upgrades.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) name: String,
    pub(crate) generation: Option<i64>,
    /// `None` if it does not parse, and then it selects every guest.
    selector: Option<Selector>,
    pub(crate) packages: BTreeMap<String, Rule>,
    pub(crate) timing: Option<WaveTiming>,
    pub(crate) limits: Limits,
    pub(crate) paused: bool,
    pub(crate) schedule: Schedule,
    /// The ids of the halts to lift.
    pub(crate) resume: Vec<String>,
    /// What is known of each policy that it follows.
    pub(crate) followed: Vec<FollowedStatus>,
    pub(crate) exclusions: Vec<Exclusion>,
    pub(crate) error: Option<SpecError>,
}

/// Versions that a policy's status says are halted, or that a policy which it follows has halted or banned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exclusion {
    /// The package.
    pub package: String,
    /// Its versions.
    pub versions: VersionFilter,
    pub(crate) reason: HoldReason,
    /// The followed policy, for messages.
    pub(crate) followed: Option<String>,
}

impl Exclusion {
    /// Who excludes them, as the subject of a sentence. `policy` is the one that has this exclusion.
    pub fn source(&self, policy: &str) -> String {
        let what = if self.reason == HoldReason::Halted { "halt" } else { "ban" };
        format!(
            "a {what} of {}",
            self.followed.clone().unwrap_or_else(|| format!("UpgradePolicy {policy}"))
        )
    }

    pub(crate) fn hold(&self, policy: &str) -> Hold {
        let (package, versions) = (&self.package, self.versions.as_str().trim_start_matches('='));
        let message = match (&self.followed, self.reason) {
            (None, _) => format!("halted {package} {versions}, until towline rollout resume"),
            (Some(followed), HoldReason::Halted) => {
                format!("follows {followed}, where {package} {versions} is halted")
            }
            (Some(followed), _) => {
                format!("follows {followed}, where {package} {versions} is banned")
            }
        };
        (self.reason, format!("UpgradePolicy {policy} {message}"))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rule {
    pub(crate) minimum: Option<Version>,
    pub(crate) banned: Option<VersionFilter>,
    /// Whether it has a ban that cannot be parsed.
    ban_unknown: bool,
    pub(crate) approve: bool,
    pub(crate) bypass: Vec<Bypass>,
    pub(crate) rollback: Vec<RollbackCause>,
    holds_new_permissions: bool,
    health_checks: Vec<HealthCheck>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WaveTiming {
    pub(crate) soak: SignedDuration,
    pub(crate) timeout: SignedDuration,
    /// How long a wave waits for a guest that cannot be reached.
    pub(crate) unreachable_after: SignedDuration,
    /// Whether the wave then skips the guest even if no other has succeeded. A policy must ask for this.
    pub(crate) skips_without_success: bool,
}

/// A mistake in a policy, in a FleetSubscription, or in a Guest's windows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct SpecError {
    field: String,
    cause: String,
}

impl SpecError {
    /// `field` is a path below `spec`.
    pub fn new(field: impl Display, cause: impl Display) -> Self {
        Self::at(format_args!("spec.{field}"), cause)
    }

    /// `field` is a path from the top of the object.
    pub fn at(field: impl Display, cause: impl Display) -> Self {
        let mut cause = cause.to_string();
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        Self { field: field.to_string(), cause }
    }
}

impl Policy {
    /// Reads a policy. Its first mistake, if any, is kept as its [`error`](Self::error).
    pub fn new(object: &UpgradePolicy) -> Self {
        let UpgradePolicySpec {
            guest_selector,
            packages: listed,
            waves,
            rollout,
            paused,
            windows,
            freezes,
            follow: _,
        } = &object.spec;
        let mut errors = Vec::new();
        let selector = Selector::try_from(guest_selector.clone());
        let selector =
            selector.map_err(|error| errors.push(SpecError::new("guestSelector", error.0))).ok();
        let mut packages = BTreeMap::new();
        for (index, package) in listed.iter().enumerate() {
            let mut rule = Rule::new(package, index, &mut errors);
            let name = package.name.trim();
            if let Some(Rule { banned, ban_unknown, .. }) = packages.remove(name) {
                rule.ban_unknown |= ban_unknown || banned.is_some();
                errors.push(SpecError::new(
                    format!("packages[{index}].name"),
                    format!("{name} is listed twice"),
                ));
            }
            packages.insert(name.to_owned(), rule);
        }
        let limits = rollout.as_ref().map_or(Ok(Limits::default()), Limits::new);
        let limits = limits.map_err(|error| errors.push(error)).unwrap_or_default();
        // These need the waves' record of each upgrade.
        let needs_waves = rollout.is_some()
            || packages.values().any(|rule| {
                rule.rollback.contains(&RollbackCause::Failed) || !rule.health_checks.is_empty()
            });
        let waves = waves.clone().or_else(|| needs_waves.then(WaveSettings::default));
        let timing = waves
            .as_ref()
            .and_then(|waves| WaveTiming::new(waves).map_err(|error| errors.push(error)).ok());
        let schedule =
            Schedule::new(windows, freezes).map_err(|error| errors.push(error)).unwrap_or_default();
        let resume =
            object.annotations().get(RESUME_ANNOTATION).into_iter().flat_map(|ids| ids.split(','));
        let halts = (object.status.iter().flat_map(|status| &status.rollouts))
            .filter(|rollout| rollout.halt.is_some() && waves.is_some())
            .filter_map(|rollout| {
                let versions = VersionFilter::exactly(&rollout.version.parse().ok()?);
                Some(Exclusion {
                    package: rollout.package.clone(),
                    versions,
                    reason: HoldReason::Halted,
                    followed: None,
                })
            });
        let followed = follow::recorded(object, &object.name_any());
        Self {
            exclusions: halts.chain(followed.iter().flat_map(follow::exclusions)).collect(),
            followed,
            name: object.name_any(),
            generation: object.metadata.generation,
            selector,
            packages,
            timing,
            limits,
            paused: *paused,
            schedule,
            resume: resume.map(|id| id.trim().to_owned()).collect(),
            error: errors.into_iter().next(),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The generation of its spec.
    pub fn generation(&self) -> i64 {
        self.generation.unwrap_or_default()
    }

    /// Its first mistake.
    pub fn error(&self) -> Option<&SpecError> {
        self.error.as_ref()
    }

    /// Whether it applies to a guest with these labels.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    /// Whether it names a package.
    pub fn covers(&self, package: &str) -> bool {
        self.packages.contains_key(package)
    }

    /// The packages that it names.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.packages.keys().map(String::as_str)
    }

    /// The versions that a first install must not take, besides those that its own spec bans.
    pub fn exclusions(&self) -> &[Exclusion] {
        &self.exclusions
    }

    pub(crate) fn exclusion(
        &self,
        package: &str,
        version: Option<&Version>,
    ) -> impl Iterator<Item = &Exclusion> {
        self.exclusions.iter().filter(move |own| {
            own.package == package && version.is_some_and(|version| own.versions.contains(version))
        })
    }

    /// Why a first install of this version must wait. The gate decides only on upgrades.
    pub fn halts_first_install(&self, package: &str, version: Option<&Version>) -> Option<Hold> {
        self.exclusion(package, version).next().map(|exclusion| exclusion.hold(&self.name))
    }

    /// Each package that has a ban, and the range.
    pub fn bans(&self) -> impl Iterator<Item = (&str, &VersionFilter)> {
        self.packages.iter().filter_map(|(name, rule)| Some((name.as_str(), rule.banned.as_ref()?)))
    }

    /// Whether it rolls a package back for this cause. One with a mistake rolls nothing back.
    pub fn rolls_back(&self, package: &str, cause: RollbackCause) -> bool {
        self.error.is_none()
            && self.packages.get(package).is_some_and(|rule| rule.rollback.contains(&cause))
    }

    /// Whether it takes guests off this version.
    pub fn rolls_back_banned(&self, package: &str, version: &Version) -> bool {
        self.error.is_none()
            && self.packages.get(package).is_some_and(|rule| rule.rolls_back_banned(Some(version)))
    }

    /// Whether an upgrade of a package that gains permissions needs approval.
    pub fn holds_new_permissions(&self, package: &str) -> bool {
        self.packages.get(package).is_some_and(|rule| rule.holds_new_permissions)
    }

    /// The health checks of a package.
    pub fn health_checks(&self, package: &str) -> &[HealthCheck] {
        self.packages.get(package).map_or(&[], |rule| &rule.health_checks)
    }

    /// Why neither an upgrade to this version nor a first install may start. It is decided without the gate.
    pub fn forbids(&self, package: &str, version: Option<&Version>) -> Option<Hold> {
        let (rule, name) = (self.packages.get(package)?, &self.name);
        if rule.ban_unknown {
            return self.refusal();
        }
        let range = rule.banned.as_ref().filter(|_| version.is_none() || rule.bans(version))?;
        let message = format!("UpgradePolicy {name} bans {package} {:?}", range.as_str());
        Some((HoldReason::Banned, message))
    }

    pub(crate) fn refusal(&self) -> Option<Hold> {
        let (error, name) = (self.error.as_ref()?, &self.name);
        Some((
            HoldReason::InvalidPolicy,
            format!("UpgradePolicy {name} holds it until this is corrected: {error}"),
        ))
    }
}

impl Rule {
    fn new(package: &PackageRule, index: usize, errors: &mut Vec<SpecError>) -> Self {
        let mut refuse = |field: &str, cause: &dyn Display| {
            errors.push(SpecError::new(format!("packages[{index}].{field}"), cause));
        };
        let minimum = given(package.minimum.as_ref()).map(Version::parse_lenient);
        let banned = given(package.banned.as_ref()).map(str::parse::<VersionFilter>);
        if minimum.is_none() && package.approve_to_minimum {
            refuse("approveToMinimum", &"it needs a minimum");
        }
        if minimum.is_none() && !package.bypass_to_minimum.is_empty() {
            refuse("bypassToMinimum", &"it needs a minimum");
        }
        for (place, check) in package.health_checks.iter().enumerate() {
            if let Err(error) = HealthRule::compile(&check.expression) {
                refuse(&format!("healthChecks[{place}].expression"), &error);
            }
        }
        Self {
            ban_unknown: matches!(banned, Some(Err(_))),
            minimum: minimum
                .and_then(|parsed| parsed.map_err(|error| refuse("minimum", &error)).ok()),
            banned: banned.and_then(|parsed| parsed.map_err(|error| refuse("banned", &error)).ok()),
            approve: package.approve_to_minimum,
            bypass: package.bypass_to_minimum.clone(),
            rollback: package.rollback.clone(),
            holds_new_permissions: package.hold_new_permissions,
            health_checks: package.health_checks.clone(),
        }
    }

    /// A CSV without a version is below every minimum.
    pub(crate) fn is_below(&self, version: Option<&Version>) -> bool {
        self.minimum.as_ref().is_some_and(|minimum| version.is_none_or(|own| !own.meets(minimum)))
    }

    pub(crate) fn rolls_back_banned(&self, version: Option<&Version>) -> bool {
        self.rollback.contains(&RollbackCause::Banned) && self.bans(version)
    }

    pub(crate) fn bans(&self, version: Option<&Version>) -> bool {
        self.banned.as_ref().zip(version).is_some_and(|(range, version)| range.contains(version))
    }
}

impl WaveTiming {
    fn new(settings: &WaveSettings) -> Result<Self, SpecError> {
        let read =
            |field: &str, text, minutes| parse_duration(&format!("waves.{field}"), text, minutes);
        let timeout = read("timeout", settings.timeout.as_ref(), 15)?;
        if timeout.is_zero() {
            return Err(SpecError::new(
                "waves.timeout",
                "no upgrade succeeds in no time; leave it out for 15m",
            ));
        }
        let skip_after = settings.skip_unreachable_after.as_ref();
        Ok(Self {
            soak: read("soak", settings.soak.as_ref(), 0)?,
            timeout,
            unreachable_after: read("skipUnreachableAfter", skip_after, 5)?,
            skips_without_success: given(skip_after).is_some(),
        })
    }
}

/// Reads a duration of a spec, which is so many `minutes` if it is not given.
pub fn parse_duration(
    field: &str,
    text: Option<&String>,
    minutes: i64,
) -> Result<SignedDuration, SpecError> {
    let Some(text) = given(text) else { return Ok(SignedDuration::from_mins(minutes)) };
    let parsed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    parsed.filter(|duration| (SignedDuration::ZERO..=MAX_DURATION).contains(duration)).ok_or_else(
        || {
            let cause =
                format!("{text:.80?} is not a duration of up to a year, such as 90s, 1h30m or 48h");
            SpecError::new(field, cause)
        },
    )
}

/// The text, unless it is blank. Templates leave empty strings where they have no value.
pub(crate) fn given(text: Option<&String>) -> Option<&str> {
    text.map(|text| text.trim()).filter(|text| !text.is_empty())
}
