//! Finds the bundles of a catalog that meet a requirement, without reading them all each time.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use lru::LruCache;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use towline_catalog::property::{self, Label};
use towline_catalog::{Bundle, Graph, Gvk, Property};

use crate::cel_rule::RuleError;
use crate::requirement::{Facts, Requirement};
use crate::work;

/// Limits the remembered scans. Each match and each byte of a requirement counts as one.
const MAX_REMEMBERED: usize = 1 << 18;

/// A package's position in the graph, and a bundle's in the package.
pub(crate) type Position = (usize, usize);

/// A catalog's graph, prepared for resolution. Build one for each snapshot and share it.
pub struct Index {
    graph: Arc<Graph>,
    providers: HashMap<Gvk, Vec<Position>>,
    labelled: HashMap<Label, Vec<Position>>,
    /// Caches [`Index::by_version`] for each package.
    by_version: Vec<OnceLock<Vec<usize>>>,
    scans: Mutex<Scans>,
}

/// The matches of recent requirements that had to test bundles one by one.
struct Scans {
    matches: LruCache<Property, Vec<Position>>,
    size: usize,
}

impl Index {
    /// Reads the APIs and the labels of every bundle.
    pub fn new(graph: impl Into<Arc<Graph>>) -> Self {
        let graph = graph.into();
        Self {
            providers: holders(&graph, property::GVK),
            labelled: holders(&graph, property::LABEL),
            by_version: graph.packages().iter().map(|_| OnceLock::new()).collect(),
            scans: Mutex::new(Scans { matches: LruCache::unbounded(), size: 0 }),
            graph,
        }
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
        if matches!(requirement, Requirement::Api(_) | Requirement::Label(_)) {
            return Ok(self.candidates(requirement).unwrap_or_default());
        }
        if let Some(known) = self.scans.lock().matches.get(source) {
            return Ok(known.clone());
        }
        let mut candidates = (self.candidates(requirement))
            .unwrap_or_else(|| bundles(&self.graph).map(|(position, _)| position).collect());
        candidates.sort_unstable();
        candidates.dedup();
        work::count(candidates.len());
        let mut found = Vec::new();
        for (place, at) in candidates {
            if Instant::now() > deadline {
                return Err(RuleError::OutOfTime);
            }
            let package = &self.graph.packages()[place];
            if requirement.matches(Facts::of(package, &package.bundles[at]), deadline)? {
                found.push((place, at));
            }
        }
        let Scans { matches, size } = &mut *self.scans.lock();
        if matches.put(source.clone(), found.clone()).is_none() {
            *size += found.len() + source.value.len();
        }
        while *size > MAX_REMEMBERED && matches.len() > 1 {
            *size -= matches.pop_lru().map_or(0, |(old, found)| found.len() + old.value.len());
        }
        Ok(found)
    }

    /// The position of a package in the graph.
    pub(crate) fn position_of(&self, package: &str) -> Option<usize> {
        self.graph.packages().binary_search_by(|other| (*other.name).cmp(package)).ok()
    }

    /// The positions in a package of its bundles that have a version, sorted by it.
    pub(crate) fn by_version(&self, place: usize) -> &[usize] {
        self.by_version[place].get_or_init(|| {
            let bundles = &self.graph.packages()[place].bundles;
            let mut sorted: Vec<usize> =
                (0..bundles.len()).filter(|&at| bundles[at].version.is_some()).collect();
            sorted.sort_by_key(|&at| &bundles[at].version);
            sorted
        })
    }

    /// The only bundles that could meet a requirement, or `None` if any could.
    fn candidates(&self, requirement: &Requirement) -> Option<Vec<Position>> {
        match requirement {
            Requirement::Api(api) => Some(self.providers.get(api).cloned().unwrap_or_default()),
            Requirement::Label(label) => {
                Some(self.labelled.get(label).cloned().unwrap_or_default())
            }
            Requirement::Package(name, range) => {
                let Some(place) = self.position_of(name) else { return Some(Vec::new()) };
                let (package, sorted) = (&self.graph.packages()[place], self.by_version(place));
                let spans = range.spans(sorted, |&at| package.bundles[at].version.as_ref());
                let inside = spans.into_iter().flat_map(|span| &sorted[span]);
                Some(inside.map(|&at| (place, at)).collect())
            }
            Requirement::All(parts) => {
                parts.iter().filter_map(|part| self.candidates(part)).min_by_key(Vec::len)
            }
            Requirement::Any(parts) => parts.iter().try_fold(Vec::new(), |mut all, part| {
                all.extend(self.candidates(part)?);
                all.sort_unstable();
                all.dedup();
                Some(all)
            }),
            Requirement::Cel { .. } | Requirement::Not(_) => None,
        }
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index({} packages)", self.graph.packages().len())
    }
}

fn bundles(graph: &Graph) -> impl Iterator<Item = (Position, &Bundle)> {
    graph.packages().iter().enumerate().flat_map(|(place, package)| {
        package.bundles.iter().enumerate().map(move |(at, bundle)| ((place, at), bundle))
    })
}

/// Maps each value of a property type to the bundles that have it. Equal texts are parsed once.
fn holders<K: DeserializeOwned + Eq + Hash>(
    graph: &Graph,
    kind: &str,
) -> HashMap<K, Vec<Position>> {
    let mut by_text: HashMap<&Property, Vec<Position>> = HashMap::new();
    for (position, bundle) in bundles(graph) {
        for text in bundle.properties_of(kind) {
            by_text.entry(text).or_default().push(position);
        }
    }
    let mut holders: HashMap<K, Vec<Position>> = HashMap::new();
    for (text, positions) in by_text {
        if let Ok(value) = text.parse() {
            holders.entry(value).or_default().extend(positions);
        }
    }
    for positions in holders.values_mut() {
        positions.sort_unstable();
        positions.dedup();
    }
    holders
}
