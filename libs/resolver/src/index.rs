//! Finds the bundles of a catalog that meet a requirement, without reading them all each time.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use towline_catalog::{Bundle, Graph, Gvk, Package, Property, property};

use crate::cel_rule::RuleError;
use crate::requirement::{Facts, Requirement};

/// How many matches of full scans an index remembers before it starts afresh.
const MAX_REMEMBERED: usize = 1 << 18;

/// A package's position in the graph, and a bundle's in the package.
pub(crate) type Position = (usize, usize);

/// A catalog's graph, prepared for resolution. Build one for each snapshot and share it.
pub struct Index {
    graph: Arc<Graph>,
    providers: HashMap<Gvk, Vec<Position>>,
    scans: Mutex<Scans>,
}

/// The outcome of the requirements that have to test every bundle.
#[derive(Default)]
struct Scans {
    matches: HashMap<Property, Vec<Position>>,
    size: usize,
}

impl Index {
    /// Reads every bundle once.
    pub fn new(graph: impl Into<Arc<Graph>>) -> Self {
        let graph = graph.into();
        let mut by_text: HashMap<&Property, Vec<Position>> = HashMap::new();
        for (position, _, bundle) in bundles(&graph) {
            for api in bundle.properties_of(property::GVK) {
                by_text.entry(api).or_default().push(position);
            }
        }
        let mut providers: HashMap<Gvk, Vec<Position>> = HashMap::new();
        for (text, positions) in by_text {
            if let Ok(api) = text.parse() {
                let all = providers.entry(api).or_default();
                all.extend(positions);
                all.sort_unstable();
            }
        }
        Self { graph, providers, scans: Mutex::default() }
    }

    /// The graph that it was built from.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The positions of the bundles that meet `requirement`, which was read from `source`, in order.
    pub(crate) fn matching(
        &self,
        source: &Property,
        requirement: &Requirement,
        deadline: Instant,
    ) -> Result<Vec<Position>, RuleError> {
        let scans = || self.scans.lock().unwrap_or_else(PoisonError::into_inner);
        match requirement {
            Requirement::Api(api) => Ok(self.providers.get(api).cloned().unwrap_or_default()),
            Requirement::Package(name, _) => {
                let packages = self.graph.packages();
                let found = packages.binary_search_by(|package| (*package.name).cmp(name)).ok();
                let bundles = found.into_iter().flat_map(|at| bundles_of(at, &packages[at]));
                scan(bundles, requirement, deadline)
            }
            _ => {
                if let Some(known) = scans().matches.get(source) {
                    return Ok(known.clone());
                }
                let found = scan(bundles(&self.graph), requirement, deadline)?;
                let mut scans = scans();
                if scans.size > MAX_REMEMBERED {
                    *scans = Scans::default();
                }
                scans.size += found.len() + source.value.len();
                scans.matches.insert(source.clone(), found.clone());
                Ok(found)
            }
        }
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index({} packages)", self.graph.packages().len())
    }
}

pub(crate) fn facts<'a>(package: &'a Package, bundle: &'a Bundle) -> Facts<'a> {
    Facts {
        package: Some(&package.name),
        version: bundle.version.as_ref(),
        properties: &bundle.properties,
    }
}

fn bundles(graph: &Graph) -> impl Iterator<Item = (Position, &Package, &Bundle)> {
    graph.packages().iter().enumerate().flat_map(|(at, package)| bundles_of(at, package))
}

fn bundles_of(at: usize, package: &Package) -> impl Iterator<Item = (Position, &Package, &Bundle)> {
    package.bundles.iter().enumerate().map(move |(index, bundle)| ((at, index), package, bundle))
}

fn scan<'a>(
    bundles: impl Iterator<Item = (Position, &'a Package, &'a Bundle)>,
    requirement: &Requirement,
    deadline: Instant,
) -> Result<Vec<Position>, RuleError> {
    let mut found = Vec::new();
    for (position, package, bundle) in bundles {
        if Instant::now() > deadline {
            return Err(RuleError::OutOfTime);
        }
        if requirement.matches(facts(package, bundle))? {
            found.push(position);
        }
    }
    Ok(found)
}
