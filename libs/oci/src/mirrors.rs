//! Where an image is really pulled from.

use crate::{ErrorKind, PullError, Reference};

const MAX_SOURCES: usize = 16;

/// Which references a [`MirrorRule`] serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MirrorKind {
    /// Those with a digest: ImageDigestMirrorSet and ImageContentSourcePolicy.
    Digest,
    /// Those with a tag: ImageTagMirrorSet.
    Tag,
}

/// Mirrors to try, in order, before a source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MirrorRule {
    /// A registry, a namespace or repository in one, or `*.DOMAIN`.
    pub source: String,
    /// What replaces the source in a reference.
    pub mirrors: Vec<String>,
    /// Which references it serves.
    pub kind: MirrorKind,
    /// The source itself is not tried.
    pub never_contact_source: bool,
}

pub(crate) struct Sources {
    pub(crate) references: Vec<Reference>,
    /// Why a rule or a mirror that the user may expect to apply does not.
    pub(crate) hint: Option<String>,
}

/// As in `registries.conf`, only the most specific source counts, and its rules are merged.
pub(crate) fn sources(rules: &[MirrorRule], reference: &Reference) -> Result<Sources, PullError> {
    let best = rules.iter().filter_map(|rule| reference.specificity(&rule.source)).max();
    let rules =
        rules.iter().filter(|rule| best.is_some() && reference.specificity(&rule.source) == best);
    let (serving, idle): (Vec<_>, Vec<_>) = rules.clone().partition(|rule| match rule.kind {
        MirrorKind::Digest => reference.digest().is_some(),
        MirrorKind::Tag => reference.tag().is_some(),
    });

    let (mut references, mut malformed) = (Vec::new(), None);
    for (rule, mirror) in
        serving.iter().flat_map(|rule| rule.mirrors.iter().map(move |mirror| (rule, mirror)))
    {
        match reference.moved(&rule.source, mirror) {
            Ok(moved) if references.contains(&moved) || references.len() == MAX_SOURCES => {}
            Ok(moved) => references.push(moved),
            Err(error) => {
                malformed = malformed.or(Some(format!("a bad mirror is skipped: {error}")))
            }
        }
    }
    let hint = idle.first().filter(|_| serving.is_empty()).map(|rule| {
        let (has, needs) = match rule.kind {
            MirrorKind::Digest => {
                ("digests", "a tag, so only a tag mirror rule (ImageTagMirrorSet)")
            }
            MirrorKind::Tag => {
                ("tags", "a digest, so only a digest mirror rule (ImageDigestMirrorSet)")
            }
        };
        format!(
            "the mirrors of {} serve only {has}, and this reference is {needs} would apply",
            rule.source
        )
    });
    let hint = hint.or(malformed);
    if !rules.clone().any(|rule| rule.never_contact_source) && !references.contains(reference) {
        references.push(reference.clone());
    }
    if references.is_empty() {
        let hint = hint.unwrap_or_else(|| "its mirror rule lists no mirror".into());
        return Err(PullError::new(
            ErrorKind::Forbidden,
            format!("its source is NeverContactSource; {hint}"),
        ));
    }
    Ok(Sources { references, hint })
}
