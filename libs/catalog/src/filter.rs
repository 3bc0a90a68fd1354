//! Version ranges in Towline's own fields and flags.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::range::{self, Operator};
use crate::{RangeError, Version};

/// A set of versions that a user wrote for Towline: a pin, a ban or a query.
///
/// It is spelt like a catalog's [`Range`](crate::Range), but has none of OLM's oddities. A bound
/// without a pre-release compares only the numbers that it gives, so `4.16.0-202406200537` lies in
/// `>=4.16.0` and in `4.x.x`, and not in `<4.16.0`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VersionFilter {
    text: Box<str>,
    any_of: Vec<Vec<(Operator, Bound)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Bound {
    /// Up to three numbers, which stand for every version that begins with them.
    Numbers(Vec<u64>),
    /// One version, which is compared with its pre-release.
    Exact(Version),
}

impl VersionFilter {
    /// This one version. Unlike the text `=1.2.3`, it leaves out the pre-releases of 1.2.3.
    pub fn exactly(version: &Version) -> Self {
        let comparison = (Operator::Equal, Bound::Exact(version.clone()));
        Self { text: format!("={version}").into(), any_of: vec![vec![comparison]] }
    }

    /// Whether the version lies in the set.
    pub fn contains(&self, version: &Version) -> bool {
        self.any_of.iter().any(|all_of| {
            all_of.iter().all(|(operator, bound)| operator.accepts(bound.compare(version)))
        })
    }

    /// Whether the version is left out only because it is too low. That is not so for a version
    /// that `!=` names, or for one that lies between two alternatives.
    pub fn starts_above(&self, version: &Version) -> bool {
        let is_not_excluded = |(operator, bound): &(Operator, Bound)| {
            let ordering = bound.compare(version);
            operator.accepts(ordering)
                || matches!(operator, Operator::AtLeast | Operator::Greater)
                || (*operator == Operator::Equal && ordering.is_lt())
        };
        !self.contains(version) && self.any_of.iter().flatten().all(is_not_excluded)
    }

    /// Whether the set holds neither this version nor any higher one.
    pub fn ends_below(&self, version: &Version) -> bool {
        let is_passed = |(operator, bound): &(Operator, Bound)| match operator {
            Operator::Less => bound.compare(version).is_ge(),
            Operator::AtMost | Operator::Equal => bound.compare(version).is_gt(),
            _ => false,
        };
        self.any_of.iter().all(|all_of| all_of.iter().any(is_passed))
    }

    /// The set as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Bound {
    /// Whether the version lies below, within or above the versions that the bound matches.
    fn compare(&self, version: &Version) -> Ordering {
        match self {
            Self::Numbers(numbers) => {
                let own = <[u64; 3]>::from(version.numbers());
                own.iter().take(numbers.len()).cmp(numbers)
            }
            Self::Exact(bound) => version.cmp(bound),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.contains(['-', '+']) {
            let version = text.parse::<Version>().map_err(|error| error.to_string())?;
            return Ok(if version.pre_release().is_empty() {
                Self::Numbers(<[u64; 3]>::from(version.numbers()).into())
            } else {
                Self::Exact(version)
            });
        }
        let parts: Vec<&str> = text.split('.').collect();
        let given = parts.iter().rposition(|part| !matches!(*part, "x" | "X" | "*"));
        let numbers = parts.iter().take(given.map_or(0, |last| last + 1));
        let numbers: Option<Vec<u64>> = numbers.map(|number| number.parse().ok()).collect();
        (numbers.filter(|_| parts.len() <= 3).map(Self::Numbers))
            .ok_or_else(|| format!("{text:.80?} is not a version such as 1.2.3, 1.2.x or 1.2"))
    }
}

impl FromStr for VersionFilter {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let any_of = range::alternatives(text, words, |word, all_of| {
            let start = word.find(|c: char| c.is_ascii_alphanumeric() || c == '*');
            let (sign, bound) =
                word.split_at(start.ok_or_else(|| format!("{word:.80?} has no version"))?);
            all_of.push((Operator::parse(sign)?, Bound::parse(bound)?));
            Ok(())
        })?;
        Ok(Self { text: text.into(), any_of })
    }
}

/// Splits at white space, except after an operator. A lone `,` or `&` means "and", as a space does.
fn words(text: &str) -> Vec<String> {
    let pieces = text.split_whitespace().filter(|piece| !matches!(*piece, "," | "&"));
    range::join_operators(pieces, &['<', '>', '=', '!'])
}

impl fmt::Display for VersionFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for VersionFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMPED: &str = "4.16.0-202406200537";

    fn check(cases: &[(&str, &[&str], &[&str])], test: fn(&VersionFilter, &Version) -> bool) {
        for (text, passing, failing) in cases {
            let filter: VersionFilter = text.parse().unwrap();
            for (versions, want) in [(passing, true), (failing, false)] {
                for version in *versions {
                    assert_eq!(test(&filter, &version.parse().unwrap()), want, "{version}: {text}");
                }
            }
        }
    }

    #[test]
    fn a_bound_without_a_pre_release_compares_only_the_numbers() {
        check(
            &[
                ("<4.16.0", &["4.15.9", "4.15.9-1"], &[STAMPED, "4.16.0"]),
                (">=4.16.0", &[STAMPED, "4.16.0"], &["4.15.9"]),
                (">4.16.0", &["4.16.1-1"], &[STAMPED, "4.16.0"]),
                ("<=4.16.0", &[STAMPED, "4.16.0"], &["4.16.1-1"]),
                ("4.16.0+build", &[STAMPED, "4.16.0+other"], &["4.16.1"]),
                ("!=4.16.0", &["4.16.1"], &[STAMPED, "4.16.0"]),
                (">=4.16.0-202406200537", &[STAMPED, "4.16.0"], &["4.16.0-202401010000"]),
                ("=1.0.0-rc.x", &["1.0.0-rc.x"], &["1.0.0-rc.0", "1.0.0"]),
            ],
            VersionFilter::contains,
        );
        let only = VersionFilter::exactly(&Version::new(4, 16, 0));
        assert!(only.contains(&Version::new(4, 16, 0)));
        assert!(!only.contains(&STAMPED.parse().unwrap()));
    }

    #[test]
    fn wildcards_mean_what_they_say() {
        check(
            &[
                ("4.16.x", &[STAMPED, "4.16.9"], &["4.15.9", "4.17.0-1"]),
                ("2.x.x", &["2.0.0-rc.1", "2.1.0"], &["1.9.9", "3.0.0-rc.1"]),
                ("!=1.2.x", &["1.1.0", "1.3.0"], &["1.2.0", "1.2.9"]),
                ("<=1.X || >2.*", &["1.9.9", "3.0.0-1"], &["2.0.0-1", "2.9.9"]),
                ("<2.5", &["2.4.9"], &["2.5.0-1", "2.5.0"]),
                (">= 1 , < 3 & ! 2.5\n", &["1.0.0", "2.6.0"], &["0.9.0", "2.5.1", "3.0.0"]),
                ("*", &["0.0.0-0", "9.0.0"], &[]),
            ],
            VersionFilter::contains,
        );
    }

    #[test]
    fn only_a_version_that_is_too_low_lies_below() {
        check(
            &[
                (">=3.0.0 <4.0.0", &["2.9.0"], &["3.0.0", "4.0.0"]),
                ("3.x || 5.x", &["2.0.0"], &["3.1.0", "4.0.0", "6.0.0"]),
                (">3.0.0 !=2.0.0", &["1.0.0", "3.0.0"], &["2.0.0"]),
                ("<3.0.0", &[], &["1.0.0", "3.0.0"]),
            ],
            VersionFilter::starts_above,
        );
    }

    #[test]
    fn what_olm_would_misread_is_refused() {
        let long = "1.0.0 ".repeat(3000);
        let cases = ["", "^1.x", "~1.2.x", ">=v1.x", "1.x.3", "1.2.x-rc", "1.2.3.4", "=>1.0.0"];
        let lists = ["1.0.0 - 2.0.0", "1.0.0 | 2.0.0", "1.0.0 ||", ">=1.0.0,<2.0.0", "<", &long];
        for text in cases.into_iter().chain(lists) {
            assert!(text.parse::<VersionFilter>().is_err(), "{text}");
        }
    }
}
