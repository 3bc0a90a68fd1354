//! Which images a cluster accepts.

use crate::{ErrorKind, PullError, Reference, RootOfTrust};

/// An image policy. It judges the name that an image is asked for by, not its mirror's.
///
/// Each scope is a registry, a namespace or repository in one, one image, or `*.DOMAIN`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    /// What its lists of allowed and blocked scopes are called, for messages.
    pub list_names: [&'static str; 2],
    /// When not empty, the only scopes allowed.
    pub allowed: Vec<String>,
    /// Scopes refused, as names and as mirrors.
    pub blocked: Vec<String>,
    /// The most specific scope that covers an image decides, and all its rules must be met.
    pub signatures: Vec<SignatureRule>,
}

/// A demand for a sigstore signature.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SignatureRule {
    /// The object that makes the demand, for messages.
    pub origin: String,
    /// The images that it covers.
    pub scopes: Vec<String>,
    /// A namespace's rule, which yields wherever a cluster-wide one covers the image.
    pub namespaced: bool,
    /// Who must have signed; or why the rule cannot be verified, which refuses every image in scope.
    pub root: Result<RootOfTrust, String>,
    /// The name that the signature must carry.
    pub identity: SignedIdentity,
}

/// How a signature's name is compared with the image's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum SignedIdentity {
    /// The same repository for a digest; the same tag too for a tag.
    #[default]
    MatchRepoDigestOrExact,
    /// The same repository.
    MatchRepository,
    /// This repository.
    ExactRepository(String),
    /// As the default, once `prefix` has been replaced.
    Remap {
        /// The start of the image's name.
        prefix: String,
        /// The start of the signed name.
        signed_prefix: String,
    },
}

impl Policy {
    /// Whether it admits this image by its name alone, with no signature to verify.
    pub fn admits_unverified(&self, reference: &Reference) -> bool {
        self.admit(reference).is_ok() && self.signature_rules(reference).is_empty()
    }

    pub(crate) fn admit(&self, reference: &Reference) -> Result<(), PullError> {
        self.check_not_blocked(reference)?;
        if self.allowed.is_empty()
            || self.allowed.iter().any(|scope| reference.covered_by(scope).is_some())
        {
            return Ok(());
        }
        let message = format!("{} is not among {}", reference.name(), self.list_names[0]);
        Err(PullError::new(ErrorKind::Forbidden, message))
    }

    pub(crate) fn check_not_blocked(&self, reference: &Reference) -> Result<(), PullError> {
        let covers = |scope: &&String| reference.covered_by(scope).is_some();
        let Some(scope) = self.blocked.iter().find(covers) else { return Ok(()) };
        let message = format!("{scope} is among {}", self.list_names[1]);
        Err(PullError::new(ErrorKind::Forbidden, message))
    }

    pub(crate) fn signature_rules(&self, reference: &Reference) -> Vec<&SignatureRule> {
        let rank = |rule: &SignatureRule| {
            rule.scopes
                .iter()
                .filter_map(|scope| reference.specificity(scope))
                .max()
                .map(|specificity| (!rule.namespaced, specificity))
        };
        let best = self.signatures.iter().filter_map(rank).max();
        self.signatures.iter().filter(|rule| best.is_some() && rank(rule) == best).collect()
    }
}

impl SignedIdentity {
    pub(crate) fn accepts(&self, image: &Reference, signed: &str) -> bool {
        let Ok(parsed) = signed.parse::<Reference>() else { return false };
        let digest_or_exact = |image: &Reference| {
            // A bare repository, which older cosign signs, must not pass for its `latest`.
            let same_tag = image.tag().is_some_and(|tag| signed.ends_with(&format!(":{tag}")));
            parsed.name() == image.name() && (image.digest().is_some() || same_tag)
        };
        match self {
            Self::MatchRepoDigestOrExact => digest_or_exact(image),
            Self::MatchRepository => parsed.name() == image.name(),
            Self::ExactRepository(name) => {
                name.parse::<Reference>().is_ok_and(|name| name.name() == parsed.name())
            }
            Self::Remap { prefix, signed_prefix } => {
                image.moved(prefix, signed_prefix).is_ok_and(|image| digest_or_exact(&image))
            }
        }
    }
}
