//! The input of a resolution.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use towline_catalog::{Bundle, Property, Version, VersionFilter};

use crate::Index;

/// How long a resolution may take unless its request says otherwise.
pub const TIME_LIMIT: Duration = Duration::from_secs(10);

/// One namespace, as resolution sees it.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// Its catalogs are preferred to global ones of equal priority.
    pub namespace: String,
    /// The catalogs that the namespace may use.
    pub catalogs: Vec<Catalog>,
    /// Their order does not matter.
    pub subscriptions: Vec<Subscription>,
    /// Its CSVs, without copies.
    pub installed: Vec<Installed>,
    /// Every limit on a package must hold. They apply to new bundles only, dependencies included.
    pub limits: Vec<VersionLimit>,
    /// Defaults to [`TIME_LIMIT`].
    pub time_limit: Option<Duration>,
}

/// Names a CatalogSource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CatalogName {
    /// Empty for a catalog outside any cluster.
    pub namespace: String,
    /// Unique in the namespace.
    pub name: String,
}

/// A catalog that a namespace may use.
#[derive(Debug, Clone)]
pub struct Catalog {
    /// How Subscriptions refer to it.
    pub name: CatalogName,
    /// Dependencies come from the catalog with the highest priority.
    pub priority: i64,
    /// What is known of it.
    pub content: Content,
}

/// What is known of a catalog.
#[derive(Debug, Clone)]
pub enum Content {
    /// Its latest snapshot, whether or not it answers now.
    Loaded(Arc<Index>),
    /// The first attempt to read it has not ended.
    Loading,
    /// It has never been read, for this reason.
    Unreadable(String),
}

/// A Subscription, as resolution sees it.
#[derive(Debug, Clone, Default)]
pub struct Subscription {
    /// Unique in the request.
    pub name: String,
    /// Where the package comes from.
    pub catalog: CatalogName,
    /// The package wanted.
    pub package: String,
    /// `None` means every channel, the default first.
    pub channel: Option<String>,
    /// The exact bundle to begin with. It counts only while nothing is installed.
    pub starting_csv: Option<String>,
    /// The name of its CSV. It counts only if [`Request::installed`] has it.
    pub installed_csv: Option<String>,
    /// Nothing is chosen for it now. Its CSV stays. If it has none, whatever needs its package waits.
    pub paused: bool,
}

/// A CSV of the namespace.
#[derive(Debug, Clone, Default)]
pub struct Installed {
    /// Unique in the request.
    pub name: String,
    /// Its package, if that is known.
    pub package: Option<String>,
    /// What skip ranges and package requirements are tested against.
    pub version: Option<Version>,
    /// What it provides and requires.
    pub properties: Vec<Property>,
    /// An approved plan is still applying it. Nothing may clash with it, and what needs it waits.
    pub incoming: bool,
}

/// Restricts the versions of a package that may be installed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct VersionLimit {
    /// The package restricted.
    pub package: String,
    /// If set, versions outside it are refused, except for the hops below it that lead into it.
    pub allowed: Option<VersionFilter>,
    /// If set, versions inside it are refused.
    pub banned: Option<VersionFilter>,
    /// Who set the limit, as a noun for messages, such as `UpgradePolicy etcd`.
    pub source: String,
}

impl CatalogName {
    /// The CatalogSource `namespace/name`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for CatalogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

impl Content {
    /// The snapshot, if there is one.
    pub fn index(&self) -> Option<&Index> {
        match self {
            Self::Loaded(index) => Some(index),
            Self::Loading | Self::Unreadable(_) => None,
        }
    }
}

impl Installed {
    /// The CSV that installing this bundle leaves behind.
    pub fn from_bundle(package: &str, bundle: &Bundle) -> Self {
        Self {
            name: bundle.name.to_string(),
            package: Some(package.to_owned()),
            version: bundle.version.clone(),
            properties: bundle.properties.clone(),
            incoming: false,
        }
    }
}

impl VersionLimit {
    /// Whether the limit permits this version. It refuses a bundle that has no version.
    pub fn admits(&self, version: Option<&Version>) -> bool {
        version.is_some() && self.allows(version) && !self.bans(version)
    }

    /// Whether the limit permits this version, or may permit it as a hop towards the allowed range.
    /// [`HopLimits`](crate::HopLimits) knows whether the hop really leads there.
    pub fn admits_on_the_way(&self, version: Option<&Version>) -> bool {
        let allowed = self.allowed.as_ref().zip(version);
        let is_below = allowed.is_some_and(|(range, version)| range.starts_above(version));
        self.admits(version) || (is_below && !self.bans(version))
    }

    /// Whether the version lies in the banned range.
    pub fn bans(&self, version: Option<&Version>) -> bool {
        self.banned.as_ref().zip(version).is_some_and(|(range, version)| range.contains(version))
    }

    /// Whether the version lies in the allowed range, or there is no such range.
    pub(crate) fn allows(&self, version: Option<&Version>) -> bool {
        self.allowed.as_ref().is_none_or(|range| version.is_some_and(|own| range.contains(own)))
    }
}

impl fmt::Display for VersionLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { package, source, .. } = self;
        match (&self.allowed, &self.banned) {
            (Some(allowed), Some(banned)) => {
                write!(f, "{source} keeps {package} within {allowed:?} and bans {banned:?}")
            }
            (Some(allowed), None) => write!(f, "{source} keeps {package} within {allowed:?}"),
            (None, Some(banned)) => write!(f, "{source} bans {package} {banned:?}"),
            (None, None) => write!(f, "{source} asks that {package} have a version"),
        }
    }
}
