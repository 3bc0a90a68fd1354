//! How many guests may change at once, and how many may fail.

use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use towline_kube_types::v1alpha1::RolloutLimits;

use crate::SpecError;

/// Each tolerated guest is named in the status, which has to fit in the API server.
const MAX_TOLERATED: usize = 100;

/// A number of guests, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Count(usize),
    Percent(usize),
}

/// A parsed `spec.rollout`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub(crate) max_concurrent: Option<Amount>,
    max_failures: Option<Amount>,
}

impl Limits {
    /// Checks the limits.
    pub fn new(limits: &RolloutLimits) -> Result<Self, SpecError> {
        let max_concurrent = Amount::parse("maxConcurrent", limits.max_concurrent.as_ref())?;
        if matches!(max_concurrent, Some(Amount::Count(0) | Amount::Percent(0))) {
            let cause = "no guest could change; to stop changes, set spec.paused";
            return Err(SpecError::new("rollout.maxConcurrent", cause));
        }
        let max_failures = Amount::parse("maxFailures", limits.max_failures.as_ref())?;
        Ok(Self { max_concurrent, max_failures })
    }

    /// The same limits, with this percentage as `maxConcurrent` unless that is set.
    #[must_use]
    pub fn or_percent(self, share: usize) -> Self {
        Self { max_concurrent: self.max_concurrent.or(Some(Amount::Percent(share))), ..self }
    }

    /// How many of `guests` may change at once, if that is limited.
    pub fn concurrency(self, guests: usize) -> Option<usize> {
        self.max_concurrent.map(|amount| amount.of(guests).max(1))
    }

    /// How many of `guests` may fail.
    pub fn failures(self, guests: usize) -> usize {
        self.max_failures.map_or(0, |amount| amount.of(guests).min(MAX_TOLERATED))
    }
}

impl Amount {
    fn parse(field: &str, value: Option<&IntOrString>) -> Result<Option<Self>, SpecError> {
        let text = match value {
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(text)) if !text.trim().is_empty() => text.trim().to_owned(),
            _ => return Ok(None),
        };
        let amount = match text.strip_suffix('%').map(str::trim_end) {
            Some(number) => number.parse().ok().filter(|share| *share <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        amount.map(Some).ok_or_else(|| {
            let cause = format!(
                "{text:.80?} is neither a whole number nor a whole percentage of up to 100%"
            );
            SpecError::new(format!("rollout.{field}"), cause)
        })
    }

    fn of(self, guests: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(share) => guests * share / 100,
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}
