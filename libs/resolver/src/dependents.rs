//! The requirements that removing or replacing installed CSVs would leave unmet.

use std::fmt;
use std::time::Instant;

use crate::requirement::{Facts, Requirement, is_requirement};
use crate::{Installed, TIME_LIMIT};

/// A requirement that nothing would meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    /// The CSV that has it.
    pub csv: String,
    /// What it asks for, in words.
    pub requirement: String,
}

/// The requirements of `dependents` that one of `leaving` meets, and none of `remaining` does.
///
/// With nothing leaving, it gives every requirement that `remaining` does not meet. A rule that cannot be evaluated
/// counts as needing what leaves.
pub fn newly_unmet<'a>(
    dependents: impl IntoIterator<Item = &'a Installed>,
    leaving: &[&Installed],
    remaining: &[&Installed],
) -> Vec<Unmet> {
    let (deadline, mut unmet) = (Instant::now() + TIME_LIMIT, Vec::new());
    for dependent in dependents {
        let properties = dependent.properties.iter().filter(|property| is_requirement(property));
        for requirement in properties.filter_map(|property| Requirement::parse(property).ok()) {
            let meets = |csv: &Installed| {
                let (package, version) = (csv.package.as_deref(), csv.version.as_ref());
                requirement
                    .matches(Facts { package, version, properties: &csv.properties }, deadline)
            };
            let was_met =
                leaving.is_empty() || leaving.iter().any(|csv| meets(csv).unwrap_or(true));
            if was_met && !remaining.iter().any(|csv| meets(csv).unwrap_or(false)) {
                let found =
                    Unmet { csv: dependent.name.clone(), requirement: requirement.to_string() };
                unmet.extend((!unmet.contains(&found)).then_some(found));
            }
        }
    }
    unmet
}

impl fmt::Display for Unmet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} requires {:.300}", self.csv, self.requirement)
    }
}
