//! What can be wrong with a catalog.

use std::fmt;

use crate::SpoolError;

/// How many problems an error's text lists.
const LISTED: usize = 5;

/// One fault in a catalog or a bundle.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Problem {
    /// Where it lies, relative to the folder that was read.
    pub file: String,
    /// The package concerned. Empty if that is not known.
    pub package: String,
    /// What is wrong, and how to mend it.
    pub message: String,
}

/// A catalog that could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// Every problem found, sorted by file. The error's text lists the first few.
    #[error("{}", summary(.0))]
    Invalid(Vec<Problem>),
    /// The fault is in our disk, not in the catalog.
    #[error(transparent)]
    Spool(#[from] SpoolError),
}

impl Problem {
    pub(crate) fn new(file: &str, package: &str, message: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), package: package.to_owned(), message: message.to_string() }
    }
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
        lines.push(format!(
            "and {} more, which `towline catalog validate` lists",
            problems.len() - LISTED
        ));
    }
    format!("invalid catalog: {}", lines.join("; "))
}
