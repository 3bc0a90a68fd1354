//! Which of two manifests of one object counts.

use super::File;
use crate::Manifest;

/// How a manifest stands to the other file that each variant names.
pub(super) enum Role<'a> {
    Own,
    SecondCsv(&'a str),
    /// It is named like a copy, and would change an object of the other's.
    OlderCopy(&'a str),
    /// It is named like a copy, but contradicts nothing. OLM installs it, and authors rely on that.
    HarmlessCopy(&'a str),
    Rival(&'a str),
}

impl<'a> Role<'a> {
    /// `earlier` is the bundle's CSV if this is one too, or else has the same kind and name.
    pub(super) fn of(
        file: &'a File,
        json: &str,
        is_csv: bool,
        earlier: Option<&'a Manifest>,
    ) -> Self {
        match (earlier.filter(|earlier| is_csv || earlier.json != json), &file.original) {
            (Some(earlier), _) if is_csv => Self::SecondCsv(&earlier.file),
            (Some(earlier), Some(_)) => Self::OlderCopy(&earlier.file),
            (Some(earlier), None) => Self::Rival(&earlier.file),
            (None, Some(original)) => Self::HarmlessCopy(original),
            (None, None) => Self::Own,
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        Some(match self {
            Self::Own => return None,
            Self::SecondCsv(other) => {
                format!("skipped, as {other:?} is already the bundle's ClusterServiceVersion")
            }
            Self::OlderCopy(other) => format!("skipped, as it is a copy of {other:?}"),
            Self::HarmlessCopy(other) => {
                format!("it is installed, though it is named like a copy of {other:?}")
            }
            Self::Rival(other) => {
                format!("{other:?} holds another object of the same kind and name: remove one")
            }
        })
    }
}
