//! Where an image is really pulled from.

use crate::{ErrorKind, PullError, Reference, RegistriesConf};

const MAX_MIRRORS: usize = 16;

/// Which references a [`MirrorRule`] serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MirrorKind {
    /// Those with a digest: ImageDigestMirrorSet and ImageContentSourcePolicy.
    Digest,
    /// Those with a tag: ImageTagMirrorSet.
    Tag,
}

impl MirrorKind {
    pub(crate) fn serves(self, reference: &Reference) -> bool {
        match self {
            Self::Digest => reference.digest().is_some(),
            Self::Tag => reference.tag().is_some(),
        }
    }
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

/// Where to look for `reference`, in order: the mirrors in `rules`, those in `conf`, and then the source.
///
/// Of `rules`, only those with the most specific source count.
pub(crate) fn sources(
    rules: &[MirrorRule],
    conf: &RegistriesConf,
    reference: &Reference,
) -> Result<Sources, PullError> {
    let best = rules.iter().filter_map(|rule| reference.specificity(&rule.source)).max();
    let rules =
        rules.iter().filter(|rule| best.is_some() && reference.specificity(&rule.source) == best);
    let (serving, idle): (Vec<_>, Vec<_>) =
        rules.clone().partition(|rule| rule.kind.serves(reference));
    let entry = conf.entry(reference);
    let mirrors = serving
        .iter()
        .flat_map(|rule| rule.mirrors.iter().map(|mirror| reference.moved(&rule.source, mirror)))
        .chain(entry.into_iter().flat_map(|entry| entry.mirrors_of(reference)));

    let (mut references, mut skipped) = (Vec::new(), None);
    let mut add = |candidate: Result<Reference, PullError>, limit| match candidate {
        Ok(moved) if references.contains(&moved) || references.len() >= limit => {}
        Ok(moved) => match conf.block_of(&moved) {
            Some(block) => _ = skipped.get_or_insert(block),
            None => references.push(moved),
        },
        Err(error) => _ = skipped.get_or_insert(format!("a bad mirror is skipped: {error}")),
    };
    mirrors.for_each(|mirror| add(mirror, MAX_MIRRORS));
    let never_contact = rules.clone().any(|rule| rule.never_contact_source);
    let closed = never_contact
        .then(|| "its source is NeverContactSource".to_owned())
        .or_else(|| conf.block_of(reference));
    if closed.is_none() {
        add(
            entry.map_or_else(|| Ok(reference.clone()), |entry| entry.locate(reference)),
            usize::MAX,
        );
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
    let hint = hint.or_else(|| entry?.idle_mirrors(reference)).or(skipped);
    if references.is_empty() {
        let causes = closed.into_iter().chain(hint.or_else(|| Some("it has no mirror".into())));
        return Err(PullError::new(ErrorKind::Forbidden, causes.collect::<Vec<_>>().join("; ")));
    }
    Ok(Sources { references, hint })
}
