//! Semantic versions, compared as OLM compares them.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A semantic version. Build metadata is kept for display, but plays no part in order or equality.
#[derive(Clone)]
pub struct Version(semver::Version);

/// Text that is not a semantic version.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a version such as 1.2.3 or 1.2.3-rc.1: {cause}")]
pub struct VersionError {
    text: String,
    cause: String,
}

impl Version {
    /// A release version.
    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    /// Parses as OLM does for a CSV's `spec.version` and in CEL: surrounding space, a leading `v`,
    /// leading zeros and a missing minor or patch number are accepted.
    pub fn parse_lenient(text: &str) -> Result<Self, VersionError> {
        let trimmed = text.trim();
        let mut parts: Vec<&str> =
            trimmed.strip_prefix('v').unwrap_or(trimmed).splitn(3, '.').collect();
        for part in &mut parts {
            while part.starts_with('0') && part[1..].starts_with(|next: char| next.is_ascii_digit())
            {
                *part = &part[1..];
            }
        }
        if !parts.iter().any(|part| part.contains(['+', '-'])) {
            parts.resize(3, "0");
        }
        parts.join(".").parse().map_err(|error| VersionError { text: text.to_owned(), ..error })
    }

    /// The major, minor and patch numbers.
    pub fn numbers(&self) -> (u64, u64, u64) {
        (self.0.major, self.0.minor, self.0.patch)
    }

    /// Whether this version meets a minimum that a user set. As in a
    /// [`VersionFilter`](crate::VersionFilter), a minimum without a pre-release compares only the
    /// three numbers, so `4.16.0-202406200537` meets `4.16.0`.
    pub fn meets(&self, minimum: &Self) -> bool {
        if minimum.pre_release().is_empty() {
            self.numbers() >= minimum.numbers()
        } else {
            self >= minimum
        }
    }

    /// The part after `-`, or an empty string.
    pub fn pre_release(&self) -> &str {
        self.0.pre.as_str()
    }

    /// The part after `+`, or an empty string.
    pub fn build(&self) -> &str {
        self.0.build.as_str()
    }
}

impl FromStr for Version {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        text.parse()
            .map(Self)
            .map_err(|cause| VersionError { text: text.to_owned(), cause: cause.to_string() })
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.numbers(), self.pre_release()).hash(state);
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lenient_parsing_mends_what_olm_mends() {
        for (text, want) in [
            ("v1", "1.0.0"),
            (" 1.2 ", "1.2.0"),
            ("01.002.00-rc.1", "1.2.0-rc.1"),
            ("1.2.3+b", "1.2.3+b"),
        ] {
            assert_eq!(Version::parse_lenient(text).unwrap().to_string(), want);
        }
        for text in ["", "v", "1.2-rc1", "1.2-rc.1", "one", "1.2.3.4", "0é"] {
            assert!(Version::parse_lenient(text).is_err(), "{text}");
        }
    }

    #[test]
    fn build_metadata_does_not_order() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        assert_eq!(version("1.0.0+a"), version("1.0.0+b"));
        assert!(version("1.0.0-rc.2") < version("1.0.0-rc.10"));
        assert!(version("1.0.0-rc.10") < version("1.0.0"));
    }
}
