//! The CSVs of one namespace that replace one another.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::Csv;

/// What one CSV needs to know of every other in its namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    name: String,
    replaces: String,
    crds: Vec<String>,
}

/// One CSV with those that it replaces, and those that replace it.
#[derive(Clone, Debug)]
pub struct Chain {
    /// The CSV.
    pub csv: Arc<Csv>,
    /// From the one that it replaces to the oldest.
    pub predecessors: Vec<Arc<Csv>>,
    /// Those that replace it, directly or not, from the nearest. None of them is being deleted.
    pub successors: Vec<Arc<Csv>>,
    /// A CSV outside the chain that owns one of its CRDs, and that CRD.
    pub(crate) rival: Option<(String, String)>,
}

impl Link {
    /// The link of a CSV.
    pub fn of(csv: &Csv) -> Self {
        let crds = csv.spec.customresourcedefinitions.owned.iter().map(|api| api.name.clone());
        Self {
            name: csv.name().to_owned(),
            replaces: csv.spec.replaces.clone(),
            crds: crds.collect(),
        }
    }
}

impl Chain {
    /// Finds the chain of `csv` among the `links` of its namespace. `get` is asked only for its members.
    pub fn new(csv: Arc<Csv>, links: &[Link], get: impl Fn(&str) -> Option<Arc<Csv>>) -> Self {
        let mut members = BTreeSet::from([csv.name()]);
        let (mut predecessors, mut replaces) = (Vec::new(), &csv.spec.replaces);
        while let Some(link) = links.iter().find(|link| link.name == *replaces)
            && members.insert(&link.name)
        {
            predecessors.extend(get(&link.name));
            replaces = &link.replaces;
        }
        let (mut later, mut searched) = (vec![csv.name()], 0);
        while let Some(&name) = later.get(searched) {
            let next =
                links.iter().filter(|link| link.replaces == name && members.insert(&link.name));
            later.extend(next.map(|link| link.name.as_str()));
            searched += 1;
        }
        let successors = later
            .iter()
            .skip(1)
            .filter_map(|name| get(name))
            .filter(|csv| !csv.is_terminating())
            .collect();
        let rival =
            links.iter().filter(|link| !members.contains(link.name.as_str())).find_map(|link| {
                Some((link.name.clone(), link.crds.iter().find(|crd| csv.owns_crd(crd))?.clone()))
            });
        Self { csv, predecessors, successors, rival }
    }

    /// Finds the chain of `csv` among all CSVs of its namespace.
    pub fn among(csv: &Arc<Csv>, all: &[Arc<Csv>]) -> Self {
        let links: Vec<_> = all.iter().map(|csv| Link::of(csv)).collect();
        Self::new(Arc::clone(csv), &links, |name| {
            all.iter().find(|csv| csv.name() == name).cloned()
        })
    }

    /// The other members that are not being deleted.
    pub(crate) fn relatives(&self) -> impl Iterator<Item = &Arc<Csv>> {
        self.predecessors.iter().chain(&self.successors).filter(|csv| !csv.is_terminating())
    }
}
