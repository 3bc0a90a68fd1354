//! Image references, and the scopes that mirrors and policies match them by.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::error::excerpt;
use crate::{Digest, PullError};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const MAX_NAME: usize = 255;
const MAX_TAG: usize = 128;

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with Docker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// Registry and repository.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// The tag; `latest` when neither tag nor digest was written.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The digest, which overrides the tag.
    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// This reference, fixed to `digest`. The tag stays, so that tag mirrors still apply.
    #[must_use]
    pub fn pinned(&self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }

    /// What to ask the registry for.
    pub(crate) fn selector(&self) -> &str {
        self.digest.as_ref().map(Digest::as_str).or(self.tag()).unwrap_or("latest")
    }

    /// How many bytes of the printed reference `scope` covers, if it does.
    ///
    /// A scope is a registry, a namespace or repository in one, one image, or `*.DOMAIN`.
    pub(crate) fn covered_by(&self, scope: &str) -> Option<usize> {
        let scope = scope.trim().trim_end_matches('/');
        let (host, path) = scope.split_at(scope.find('/').unwrap_or(scope.len()));
        if let Some(domain) = host.strip_prefix('*').filter(|domain| domain.starts_with('.')) {
            let ours =
                self.registry.rsplit_once(':').map_or(self.registry.as_str(), |(host, _)| host);
            return (path.is_empty() && ours.ends_with(&domain.to_ascii_lowercase()))
                .then_some(ours.len());
        }
        if canonical_registry(host) != self.registry {
            return None;
        }
        let ours = format!("/{}", self.repository);
        let covered = match path.strip_prefix(&ours) {
            Some(rest) if rest.starts_with(':') => self.tag() == Some(&rest[1..]),
            Some(rest) if rest.starts_with('@') => {
                self.digest().is_some_and(|digest| digest.as_str() == &rest[1..])
            }
            _ => {
                ours.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
        };
        covered.then_some(self.registry.len() + path.len().min(ours.len()))
    }

    /// Orders the scopes that cover this reference: the greatest is the most specific.
    pub(crate) fn specificity(&self, scope: &str) -> Option<(bool, usize)> {
        let scope = scope.trim().trim_end_matches('/');
        let is_wildcard = scope.starts_with('*');
        // A registry has several spellings, so only what follows it is measured.
        let start = if is_wildcard { 0 } else { scope.find('/').unwrap_or(scope.len()) };
        self.covered_by(scope).map(|_| (!is_wildcard, scope.len() - start))
    }

    /// This reference with the part that `scope` covers replaced.
    pub(crate) fn moved(&self, scope: &str, replacement: &str) -> Result<Self, PullError> {
        let Some(covered) = self.covered_by(scope) else { return Ok(self.clone()) };
        let text =
            format!("{}{}", replacement.trim().trim_end_matches('/'), &self.to_string()[covered..]);
        let moved: Self = text.parse()?;
        // Without a registry, Docker's defaults would turn the mirror into a Docker Hub repository that anyone could
        // own.
        if text.split_once('/').is_none_or(|(host, _)| canonical_registry(host) != moved.registry) {
            let message = format!(
                "{:?} lacks a registry or a repository; replace {:?} with REGISTRY/REPOSITORY",
                excerpt(&text),
                excerpt(scope)
            );
            return Err(PullError::invalid(message));
        }
        Ok(moved)
    }
}

/// Checks that `scope` can cover an image. One that cannot would turn its rule off in silence.
pub fn check_scope(scope: &str) -> Result<(), String> {
    let text = scope.trim().trim_end_matches('/');
    let is_valid = if let Some(domain) = text.strip_prefix("*.") {
        is_registry(domain) && !domain.contains(':')
    } else {
        let image = if text.contains('/') { text.to_owned() } else { format!("{text}/a") };
        let host = canonical_registry(text.split('/').next().unwrap_or_default());
        let is_covered =
            |image: Reference| image.registry == host && image.covered_by(text).is_some();
        image.parse().is_ok_and(is_covered)
    };
    is_valid.then_some(()).ok_or_else(|| {
        format!(
            "{:?} covers no image; write HOST[:PORT], HOST/PATH or *.DOMAIN, with no https://",
            excerpt(scope)
        )
    })
}

/// Gives each registry one spelling, so that another spelling cannot bypass a rule.
pub(crate) fn canonical_registry(registry: &str) -> String {
    let registry = registry.to_ascii_lowercase();
    match registry.strip_suffix(":443").unwrap_or(&registry) {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.to_owned(),
        // Without its port, a single label would read as a Docker Hub namespace.
        host if host.contains('.') => host.to_owned(),
        _ => registry,
    }
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = match registry.rsplit_once(':') {
        Some((host, port)) if !registry.ends_with(']') => (host, Some(port)),
        _ => (registry, None),
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    let host_ok = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    host_ok
        && port
            .is_none_or(|port| port.parse::<u16>().is_ok_and(|number| number.to_string() == port))
}

fn is_component(component: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    component.starts_with(plain)
        && component.ends_with(plain)
        && component
            .split(plain)
            .all(|gap| matches!(gap, "." | "_" | "__") || gap.bytes().all(|b| b == b'-'))
}

fn is_tag(tag: &str) -> bool {
    (1..=MAX_TAG).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

impl FromStr for Reference {
    type Err = PullError;

    fn from_str(text: &str) -> Result<Self, PullError> {
        let invalid = |why: &str| {
            let shown = excerpt(text);
            let form = "REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@DIGEST";
            PullError::invalid(format!("{shown:?} is not an image reference ({why}); write {form}"))
        };
        let (rest, digest) = match text.trim().split_once('@') {
            Some((rest, digest)) => {
                (rest, Some(digest.parse().map_err(|_| invalid("bad digest"))?))
            }
            None => (text.trim(), None),
        };
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let (registry, repository) = match name.split_once('/') {
            Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => {
                (first, path)
            }
            _ => (DOCKER_HUB, name),
        };
        if !is_registry(registry) {
            return Err(invalid("bad registry host"));
        }
        if !repository.split('/').all(is_component) {
            return Err(invalid(
                "a repository is lower-case letters and digits, joined by . _ - or /",
            ));
        }
        if !tag.is_none_or(is_tag) {
            return Err(invalid("bad tag"));
        }
        let registry = canonical_registry(registry);
        let official = registry == DOCKER_HUB && !repository.contains('/');
        let repository =
            if official { format!("library/{repository}") } else { repository.to_owned() };
        if registry.len().max(repository.len()) > MAX_NAME {
            return Err(invalid("the name is longer than 255 bytes"));
        }
        Ok(Self { registry, repository, tag: tag.map(str::to_owned), digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        self.digest.as_ref().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}
