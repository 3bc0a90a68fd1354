//! What can be wrong with a catalog.

use std::collections::BTreeSet;
use std::fmt;

use crate::{Graph, SpoolError};

/// How many problems an error's text lists.
const LISTED: usize = 5;
/// How many problems of one catalog are kept. The rest are only counted.
const MAX_PROBLEMS: usize = 10_000;
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_PACKAGE_BYTES: usize = 256;

/// One fault in a catalog or a bundle.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Problem {
    /// Where it lies, relative to the folder that was read.
    pub file: String,
    /// The package concerned. Empty if that is not known.
    pub package: String,
    /// What is wrong, and how to fix it.
    pub message: String,
}

/// A catalog that could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The problems found, sorted by file. The error's text lists the first few.
    #[error("invalid catalog: {}", summary(.0))]
    Invalid(Vec<Problem>),
    /// The local disk failed. The catalog itself may be valid.
    #[error(transparent)]
    Spool(#[from] SpoolError),
}

/// Why one blob or bundle cannot be used. A spool error stops the whole catalog.
pub(crate) enum ItemError {
    Invalid(String),
    Spool(SpoolError),
}

impl<T: Into<String>> From<T> for ItemError {
    fn from(cause: T) -> Self {
        Self::Invalid(cause.into())
    }
}

/// The problems that a file-based catalog may have and still load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    /// Any problem fails the catalog.
    Nothing,
    /// A skip range that does not parse, which then skips nothing, as in OLM.
    SkipRanges,
    /// Also any problem within one package. That package is left out, unless none would remain.
    Packages,
}

/// What was left out of a catalog so that the rest could be used.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Omissions {
    /// The first few problems.
    pub message: String,
    /// The packages that are missing. It is empty if only skip ranges are.
    pub packages: BTreeSet<String>,
}

/// The problems found so far. Those past the limit are counted, but never formatted.
#[derive(Default)]
pub(crate) struct Problems {
    kept: Vec<Problem>,
    count: usize,
    /// The packages that cannot be used. The empty name stands for a problem in an unknown package.
    invalid_packages: BTreeSet<String>,
}

impl Problems {
    pub(crate) fn add(&mut self, file: &str, package: &str, message: impl fmt::Display) {
        self.invalid_packages.insert(shorten(package, MAX_PACKAGE_BYTES));
        self.add_tolerable(file, package, message);
    }

    /// Adds a problem that leaves its package usable.
    pub(crate) fn add_tolerable(&mut self, file: &str, package: &str, message: impl fmt::Display) {
        self.count += 1;
        if self.kept.len() < MAX_PROBLEMS {
            self.kept.push(Problem::new(file, package, message));
        }
    }

    pub(crate) fn is_invalid(&self, package: &str) -> bool {
        self.invalid_packages.contains(&shorten(package, MAX_PACKAGE_BYTES))
    }

    /// Fails unless `tolerance` allows every problem. `rest` holds the valid packages.
    pub(crate) fn into_omissions(
        mut self,
        tolerance: Tolerance,
        rest: &Graph,
    ) -> Result<Option<Omissions>, LoadError> {
        if self.count == 0 {
            return Ok(None);
        }
        let is_tolerated = match tolerance {
            Tolerance::Nothing => false,
            Tolerance::SkipRanges => self.invalid_packages.is_empty(),
            Tolerance::Packages => !self.is_invalid("") && !rest.packages().is_empty(),
        };
        self.kept.sort_by(|a, b| a.file.cmp(&b.file));
        if self.count > MAX_PROBLEMS {
            let message = format!("of its {} problems, only {MAX_PROBLEMS} are listed", self.count);
            self.kept.push(Problem::new("the catalog", "", message));
        }
        if !is_tolerated {
            return Err(LoadError::Invalid(self.kept));
        }
        Ok(Some(Omissions { message: summary(&self.kept), packages: self.invalid_packages }))
    }
}

impl Problem {
    pub(crate) fn new(file: &str, package: &str, message: impl fmt::Display) -> Self {
        Self {
            file: file.to_owned(),
            package: shorten(package, MAX_PACKAGE_BYTES),
            message: shorten(&message.to_string(), MAX_MESSAGE_BYTES),
        }
    }
}

/// Leaves out the middle, since a message begins with the location and ends with the remedy.
pub(crate) fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.len() - bytes / 2);
    format!("{}…{}", &text[..head], &text[text.ceil_char_boundary(tail)..])
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file.escape_debug())?;
        if !self.package.is_empty() {
            write!(f, "package {:?}: ", self.package)?;
        }
        f.write_str(&self.message)
    }
}

fn summary(problems: &[Problem]) -> String {
    let mut lines: Vec<String> = problems.iter().take(LISTED).map(Problem::to_string).collect();
    if problems.len() > LISTED {
        let more = problems.len() - LISTED;
        lines.push(format!("and {more} more, which `towline catalog validate` lists"));
    }
    lines.join("; ")
}
