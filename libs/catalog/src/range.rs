//! Version ranges in catalogs, which follow OLM's rules.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Version;

/// The longest range that is read, in bytes.
const MAX_LENGTH: usize = 16 * 1024;

/// A set of versions, such as `>=1.2.0 <2.0.0 || 3.x`.
///
/// A space means "and" and `||` means "or". A bare version is exact, there is no `^` or `~`, and
/// pre-releases compare like any other version. Ranges that OLM accepts mean here what they mean
/// there, oddities included: `1.x.x` is `1.0.x`, and `!=1.2.x` matches nothing. Ranges in
/// Towline's own fields and flags are a [`VersionFilter`](crate::VersionFilter).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Range {
    text: Box<str>,
    any_of: Vec<Vec<(Operator, Version)>>,
}

/// Text that is not a range.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a range such as \">=1.2.0 <2.0.0\": {cause}")]
pub struct RangeError {
    text: String,
    cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Less,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Greater,
}

impl Operator {
    pub(crate) fn parse(sign: &str) -> Result<Self, String> {
        match sign.trim() {
            "<" => Ok(Self::Less),
            "<=" => Ok(Self::AtMost),
            "" | "=" | "==" => Ok(Self::Equal),
            "!" | "!=" => Ok(Self::Unequal),
            ">=" => Ok(Self::AtLeast),
            ">" => Ok(Self::Greater),
            _ => Err(format!("{sign:.80?} is not one of < <= = != >= >")),
        }
    }

    /// Whether a version passes, given how it compares with the bound.
    pub(crate) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Equal => ordering.is_eq(),
            Self::Unequal => ordering.is_ne(),
            Self::AtLeast => ordering.is_ge(),
            Self::Greater => ordering.is_gt(),
        }
    }
}

impl Range {
    /// Whether the version lies in the range.
    pub fn contains(&self, version: &Version) -> bool {
        self.any_of.iter().any(|all_of| {
            all_of.iter().all(|(operator, bound)| operator.accepts(version.cmp(bound)))
        })
    }

    /// The spans of `sorted`, which is sorted by version, whose versions lie in the range. They may
    /// overlap, and an item without a version counts as the lowest.
    pub fn spans<'v, T>(
        &self,
        sorted: &[T],
        version: impl Fn(&T) -> Option<&'v Version>,
    ) -> Vec<std::ops::Range<usize>> {
        let spans = |all_of: &Vec<(Operator, Version)>| {
            let (mut start, mut end, mut gaps) = (0, sorted.len(), Vec::new());
            for (operator, bound) in all_of {
                let below = sorted.partition_point(|item| version(item) < Some(bound));
                let through = sorted.partition_point(|item| version(item) <= Some(bound));
                let (from, to) = match operator {
                    Operator::Less => (0, below),
                    Operator::AtMost => (0, through),
                    Operator::Equal => (below, through),
                    Operator::Unequal => {
                        gaps.push((below, through));
                        (0, end)
                    }
                    Operator::AtLeast => (below, end),
                    Operator::Greater => (through, end),
                };
                (start, end) = (start.max(from), end.min(to));
            }
            gaps.sort_unstable();
            gaps.into_iter().chain([(end, end)]).map(move |(below, through)| {
                let span = start..below.min(end);
                start = start.max(through);
                span
            })
        };
        self.any_of.iter().flat_map(spans).filter(|span| !span.is_empty()).collect()
    }
}

impl FromStr for Range {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        Ok(Self { text: text.into(), any_of: alternatives(text, words, comparison)? })
    }
}

/// Parses the alternatives between `||`. `comparison` parses one word into its alternative.
pub(crate) fn alternatives<T>(
    text: &str,
    words: fn(&str) -> Vec<String>,
    comparison: impl Fn(&str, &mut Vec<T>) -> Result<(), String>,
) -> Result<Vec<Vec<T>>, RangeError> {
    let error = |cause| RangeError { text: text.chars().take(200).collect(), cause };
    if text.len() > MAX_LENGTH {
        return Err(error(format!("it is longer than {MAX_LENGTH} bytes")));
    }
    let mut any_of = Vec::new();
    for alternative in words(text).split(|word| word == "||") {
        if alternative.is_empty() {
            return Err(error("a comparison is missing".to_owned()));
        }
        let mut all_of = Vec::new();
        for word in alternative {
            comparison(word, &mut all_of).map_err(error)?;
        }
        any_of.push(all_of);
    }
    Ok(any_of)
}

/// Joins each piece that ends in one of `signs` to the piece after it.
pub(crate) fn join_operators<'t>(
    pieces: impl Iterator<Item = &'t str>,
    signs: &[char],
) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for piece in pieces {
        match words.last_mut() {
            Some(last) if last.ends_with(signs) => last.push_str(piece),
            _ => words.push(piece.to_owned()),
        }
    }
    words
}

/// Splits at spaces, except after an operator.
fn words(text: &str) -> Vec<String> {
    let pieces = text.split(' ').filter(|piece| !piece.is_empty());
    let mut words = join_operators(pieces, &['<', '>', '=']);
    // OLM drops words of one character, and published ranges may rely on that.
    words.retain(|word| word.len() > 1);
    words
}

fn comparison(word: &str, all_of: &mut Vec<(Operator, Version)>) -> Result<(), String> {
    let start = word
        .find(|c: char| c.is_ascii_digit())
        .ok_or_else(|| format!("{word:?} has no version"))?;
    let (sign, version) = word.split_at(start);
    let operator = Operator::parse(sign);
    let parse = |text: &str| text.parse::<Version>().map_err(|error| error.to_string());
    if !version.contains('x') {
        all_of.push((operator?, parse(version)?));
        return Ok(());
    }

    let mut lowest = version.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
    if lowest.matches('.').count() == 1 {
        lowest.push_str(".0");
    }
    let lowest = parse(&lowest)?;
    let (major, minor, patch) = lowest.numbers();
    let beyond = || {
        match version.split('.').collect::<Vec<_>>()[..] {
            [_, "x"] => major.checked_add(1).map(|major| Version::new(major, minor, patch)),
            [_, _, "x"] => minor.checked_add(1).map(|minor| Version::new(major, minor, patch)),
            _ => None,
        }
        .ok_or_else(|| format!("in {word:?}, x must stand for the whole minor or patch number"))
    };
    match operator.ok() {
        Some(operator @ (Operator::Less | Operator::AtLeast)) => all_of.push((operator, lowest)),
        Some(Operator::AtMost) => all_of.push((Operator::Less, beyond()?)),
        Some(Operator::Greater) => all_of.push((Operator::AtLeast, beyond()?)),
        Some(Operator::Equal) => {
            all_of.extend([(Operator::Less, beyond()?), (Operator::AtLeast, lowest)]);
        }
        Some(Operator::Unequal) => {
            all_of.extend([(Operator::AtLeast, beyond()?), (Operator::Less, lowest)]);
        }
        // Before a wildcard, OLM reads an operator that it does not know as "exactly".
        None => all_of.push((Operator::Equal, lowest)),
    }
    Ok(())
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl Serialize for Range {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Range {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ranges_mean_what_they_mean_to_olm() {
        let cases: &[(&str, &[&str], &[&str])] = &[
            (">=1.0.0 <2.0.0", &["1.0.0", "1.5.0-rc1", "2.0.0-rc1"], &["1.0.0-rc1", "2.0.0"]),
            ("1.2.3", &["1.2.3", "1.2.3+build"], &["1.2.4"]),
            (">= 1.0.0  <  1.1.0 || ==3.0.0", &["1.0.5", "3.0.0"], &["1.1.0", "3.0.1"]),
            (">1.0.0 !1.2.0 != 1.3.0", &["1.1.0"], &["1.0.0", "1.2.0", "1.3.0"]),
            (">=3.6.x", &["3.6.0", "4.0.0"], &["3.5.9"]),
            (">1.2.x", &["1.3.0"], &["1.2.9"]),
            ("<=1.x", &["1.9.9"], &["2.0.0"]),
            ("1.2.x", &["1.2.0", "1.2.9"], &["1.1.9", "1.3.0"]),
            ("1.x.x", &["1.0.9"], &["1.1.0"]),
            ("!=1.2.x", &[], &["1.1.0", "1.2.0", "1.3.0"]),
            ("<1.0.0-next", &["1.0.0-alpha"], &["1.0.0"]),
        ];
        for (text, inside, outside) in cases {
            let range: Range = text.parse().unwrap();
            for (versions, want) in [(inside, true), (outside, false)] {
                for version in *versions {
                    assert_eq!(
                        range.contains(&version.parse().unwrap()),
                        want,
                        "{version} in {text}"
                    );
                }
            }
        }
    }

    #[test]
    fn other_syntaxes_are_refused() {
        let cases = [
            "",
            "*",
            "^1.0.0",
            "~1.0.0",
            ">=v1.0.0",
            ">=1.0",
            "|| 1.0.0",
            "1.0.0 ||",
            "1.0.0||2.0.0",
            ">=1.0.0,<2.0.0",
        ];
        for text in cases {
            assert!(text.parse::<Range>().is_err(), "{text}");
        }
        assert!("1.0.0 ".repeat(3000).parse::<Range>().unwrap_err().to_string().contains("longer"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn joining_ranges_unites_them(
            left in "(<|<=|=|!=|>=|>|é| )[0-2]\\.[0-2x]\\.[0-2x]",
            right in "(<|<=|=|!=|>=|>)[0-2]\\.[0-2]\\.[0-2x](-[ax])?",
            version in "[0-2]\\.[0-2]\\.[0-2](-a)?",
        ) {
            let version: Version = version.parse().unwrap();
            let holds = |text: &str| text.parse::<Range>().ok().map(|range| range.contains(&version));
            let both = holds(&left).zip(holds(&right));
            prop_assert_eq!(holds(&format!("{left} || {right}")), both.map(|(a, b)| a || b));
            prop_assert_eq!(holds(&format!("{left} {right}")), both.map(|(a, b)| a && b));
        }

        #[test]
        fn spans_hold_the_versions_of_a_range_and_no_others(
            text in "(<|<=|=|!=|>=|>)[0-2]\\.[0-2]\\.[0x]( (\\|\\| )?(<|<=|=|!=|>=|>)[0-2]\\.[0-2]\\.0){0,3}",
            versions in prop::collection::vec("[0-2]\\.[0-2]\\.0(-a)?", 0..20),
        ) {
            let range: Range = text.parse().unwrap();
            let mut versions: Vec<Version> = versions.iter().map(|text| text.parse().unwrap()).collect();
            versions.sort();
            let spans = range.spans(&Vec::from_iter(&versions), |version| Some(*version));
            for (ordering, version) in versions.iter().enumerate() {
                prop_assert_eq!(spans.iter().any(|span| span.contains(&ordering)), range.contains(version));
            }
        }
    }
}
