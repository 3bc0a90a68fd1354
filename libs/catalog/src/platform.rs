//! The releases of OpenShift and Kubernetes, and the newest that a bundle says it supports.

use std::fmt;
use std::str::FromStr;

use crate::Version;
use crate::property::MAX_OPENSHIFT_VERSION;

/// OpenShift 4.x has Kubernetes 1.(x + 13).
const KUBERNETES_AHEAD: u64 = 13;
/// OpenShift 4.23 is also called 5.0.
const LAST_OF_4: u64 = 23;

/// A minor release of OpenShift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    major: u64,
    minor: u64,
}

/// Text that names no release.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:.80?} is neither a release of OpenShift, such as 4.20 or 5.0, nor one of Kubernetes from 1.14 on, such as 1.33"
)]
pub struct ReleaseError(String);

impl Release {
    /// The release of a version of OpenShift.
    pub fn of_openshift(version: &Version) -> Self {
        match version.numbers() {
            (4, LAST_OF_4, _) => Self { major: 5, minor: 0 },
            (major, minor, _) => Self { major, minor },
        }
    }

    /// The release from which a cluster is upgraded to this one.
    #[must_use]
    pub fn previous(self) -> Self {
        match self.minor.checked_sub(1) {
            Some(minor) => Self { minor, ..self },
            None => Self { major: 4, minor: LAST_OF_4 - 1 },
        }
    }

    /// The minor number of the version of Kubernetes that it has.
    pub fn kubernetes_minor(self) -> u64 {
        self.minor.saturating_add(KUBERNETES_AHEAD + if self.major == 4 { 0 } else { LAST_OF_4 })
    }
}

/// Reads a version of OpenShift, or one of Kubernetes, which stands for the release that has it.
impl FromStr for Release {
    type Err = ReleaseError;

    fn from_str(text: &str) -> Result<Self, ReleaseError> {
        let version = Version::parse_lenient(text).ok().filter(|_| text.contains('.'));
        let (major, minor) = match version.as_ref().map(Version::numbers) {
            Some((major @ 4, minor @ 1..=LAST_OF_4, _) | (major @ 5, minor, _)) => (major, minor),
            Some((1, minor, _)) if minor > KUBERNETES_AHEAD + LAST_OF_4 => {
                (5, minor - KUBERNETES_AHEAD - LAST_OF_4)
            }
            Some((1, minor, _)) if minor > KUBERNETES_AHEAD => (4, minor - KUBERNETES_AHEAD),
            _ => return Err(ReleaseError(text.to_owned())),
        };
        Ok(Self::of_openshift(&Version::new(major, minor, 0)))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Why a bundle keeps a cluster at `release` from the next one, if it does. `maxima` is the JSON text of each of its
/// [`MAX_OPENSHIFT_VERSION`] properties. As in OLM, one that cannot be read blocks every upgrade.
pub fn upgrade_blocker<'a>(
    maxima: impl IntoIterator<Item = &'a str>,
    release: Option<Release>,
) -> Option<String> {
    let mut maxima = maxima.into_iter();
    let written = maxima.next()?.trim_matches('"');
    let max = Version::parse_lenient(written).ok().filter(|max| max.numbers().2 == 0);
    Some(match (max, release) {
        _ if maxima.next().is_some() => format!("has more than one {MAX_OPENSHIFT_VERSION}"),
        (Some(max), Some(release)) if Release::of_openshift(&max) > release => return None,
        (Some(_), Some(_)) => format!("supports OpenShift only up to {written:.63}"),
        (Some(_), None) => format!(
            "supports OpenShift only up to {written:.63}, and the cluster's release is not known"
        ),
        (None, _) => format!(
            "has the {MAX_OPENSHIFT_VERSION} \"{written:.63}\", which is not of the form major.minor"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_of_either_platform_names_one_release() {
        for (text, openshift, kubernetes) in [
            ("4.20", "4.20", 33),
            (" v4.9.12-rc.1 ", "4.9", 22),
            ("4.23", "5.0", 36),
            ("5.0", "5.0", 36),
            ("1.22", "4.9", 22),
            ("v1.35.2", "4.22", 35),
            ("1.36", "5.0", 36),
            ("1.37", "5.1", 37),
        ] {
            let release: Release = text.parse().unwrap();
            assert_eq!(
                (&*release.to_string(), release.kubernetes_minor()),
                (openshift, kubernetes)
            );
        }
        for text in ["", "4", "4.24", "3.11", "1.13", "4,20", "4.x", "20"] {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_maximum_blocks_only_later_releases() {
        for (max, target, blocks) in [
            (r#""4.20""#, "4.20", false),
            (r#""4.19""#, "4.20", true),
            ("4.20", "4.3", false),
            (r#""4.23""#, "5.0", false),
            (r#""5.0""#, "4.23", false),
            (r#""4.22""#, "5.0", true),
            (r#""4.99""#, "4.23", false),
            (r#""4.23""#, "5.1", true),
            (r#""4.8""#, "1.21", false),
            (r#""4.8""#, "1.22", true),
            (r#""4.21.1""#, "4.20", true),
        ] {
            assert_eq!(
                upgrade_blocker([max], target.parse().ok().map(Release::previous)).is_some(),
                blocks,
                "{max} {target}"
            );
        }
    }
}
