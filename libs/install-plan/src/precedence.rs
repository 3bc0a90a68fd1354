//! Which of two installations of an operator is the newer, and so decides what they share.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use towline_catalog::{Entry, Package, Version};

use crate::CsvFacts;

/// A CSV that a CRD was installed with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Installation {
    /// The CSV's namespace.
    pub namespace: String,
    /// The CSV's name.
    pub csv: String,
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.csv)
    }
}

/// A CSV that a plan installs, with what it takes to compare it with those that are installed.
pub struct Incoming<'a> {
    /// The plan's namespace.
    pub namespace: &'a str,
    /// The CSV.
    pub csv: &'a CsvFacts,
    /// The CSVs that the plan as a whole retires in its namespace.
    retired: &'a BTreeSet<String>,
    /// The CSV's package, if its catalog can be read.
    package: Option<&'a Package>,
    /// The results of `compare` by CSV name and package, since thousands of namespaces may run the same few versions.
    compared: RefCell<HashMap<(String, String), Option<Ordering>>>,
}

/// What an installation's InstallPlan says about an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shipped {
    /// The plan has a step for it.
    Yes,
    /// The plan has none.
    No,
    /// The plan is gone.
    Unknown,
}

impl<'a> Incoming<'a> {
    /// `retired` names the CSVs that the plan replaces, and `package` gives the upgrade graph.
    pub fn new(
        namespace: &'a str,
        csv: &'a CsvFacts,
        retired: &'a BTreeSet<String>,
        package: Option<&'a Package>,
    ) -> Self {
        Self { namespace, csv, retired, package, compared: RefCell::default() }
    }

    /// Whether `other` is this CSV, or one that the plan replaces. Such an installation cannot block a write.
    pub fn takes_place_of(&self, other: &Installation) -> bool {
        other.namespace == self.namespace
            && (other.csv == self.csv.name || self.retired.contains(&other.csv))
    }

    /// `Greater` if this CSV is newer than `other`, and `None` if `other` is another operator.
    ///
    /// The upgrade graph decides: first by `replaces` and `skips`, then by `skipRange`. Versions decide only between
    /// CSVs that it does not order, because `1.0.3-7-gabcdef0` may well follow `1.0.3`.
    pub fn compare(&self, other: &CsvFacts) -> Option<Ordering> {
        let mut compared = self.compared.borrow_mut();
        let known = compared.entry((other.name.clone(), other.package.clone()));
        *known.or_insert_with(|| self.is_related(other).then(|| self.order(other)))
    }

    /// The newer installation whose version of a cluster-scoped object has to stay, if there is one.
    ///
    /// `last_writer` is the object's `olm.owner` label, and `installed` has the cluster's CSVs.
    pub fn newer_holder<'i>(
        &self,
        last_writer: &str,
        installed: &'i [(Installation, &CsvFacts)],
        shipped: impl Fn(&Installation) -> Shipped,
    ) -> Option<&'i Installation> {
        let is_newer = |csv: &CsvFacts| self.compare(csv) == Some(Ordering::Less);
        let mut newer = installed
            .iter()
            .filter(|(installation, csv)| !self.takes_place_of(installation) && is_newer(csv))
            .map(|(installation, _)| installation);
        let is_known =
            installed.iter().any(|(_, csv)| csv.name == last_writer && self.compare(csv).is_some());
        if is_known {
            newer.find(|installation| installation.csv == last_writer)
        } else {
            newer.find(|installation| shipped(installation) != Shipped::No)
        }
    }

    fn is_related(&self, other: &CsvFacts) -> bool {
        let ours = self.csv;
        if !ours.package.is_empty() && !other.package.is_empty() {
            return ours.package == other.package;
        }
        ours.stem() == other.stem()
            || ours.replaces == other.name
            || self.package.is_some_and(|package| package.bundle(&other.name).is_some())
    }

    fn order(&self, other: &CsvFacts) -> Ordering {
        let ours = self.csv;
        if ours.name == other.name {
            return Ordering::Equal;
        }
        let (before_ours, before_other) = (self.ancestry(ours), self.ancestry(other));
        let by_name = before_ours.contains(&*other.name).cmp(&before_other.contains(&*ours.name));
        by_name
            .then_with(|| {
                self.in_skip_range(other, &before_ours)
                    .cmp(&self.in_skip_range(ours, &before_other))
            })
            .then_with(|| ours.compare_version(other))
    }

    /// `csv` and every CSV from which `replaces` and `skips` lead to it.
    fn ancestry<'c>(&'c self, csv: &'c CsvFacts) -> HashSet<&'c str> {
        let mut pending: Vec<&str> =
            [&csv.name, &csv.replaces].into_iter().chain(&csv.skips).map(String::as_str).collect();
        let mut found = HashSet::new();
        while let Some(name) = pending.pop() {
            if found.insert(name) {
                pending.extend(self.entries(name).flat_map(Entry::edges).map(|edge| &**edge));
            }
        }
        found
    }

    fn in_skip_range(&self, csv: &CsvFacts, successors: &HashSet<&str>) -> bool {
        let Ok(version) = Version::parse_lenient(&csv.version) else { return false };
        let others = successors.iter().filter(|&&name| name != csv.name);
        let mut ranges = others.flat_map(|name| self.entries(name)).filter_map(Entry::range);
        ranges.any(|range| range.contains(&version))
    }

    fn entries(&self, name: &str) -> impl Iterator<Item = &'a Entry> {
        let channels = self.package.into_iter().flat_map(|package| &package.channels);
        channels.filter_map(move |channel| channel.entry(name))
    }
}

#[cfg(test)]
mod tests {
    use towline_catalog::Channel;

    use super::*;

    fn csv(version: &str, replaces: &str) -> CsvFacts {
        CsvFacts {
            name: format!("a.v{version}"),
            package: "a".into(),
            version: version.into(),
            replaces: if replaces.is_empty() { String::new() } else { format!("a.v{replaces}") },
            ..CsvFacts::default()
        }
    }

    /// Each entry is a version, the version that it replaces, and its `skipRange`.
    fn package(entries: &[(&str, &str, &str)]) -> Package {
        let mut entries: Vec<Entry> = entries
            .iter()
            .map(|&(version, replaces, range)| Entry {
                name: format!("a.v{version}").into(),
                replaces: (!replaces.is_empty()).then(|| format!("a.v{replaces}").into()),
                skip_range: (!range.is_empty()).then(|| range.into()),
                ..Entry::default()
            })
            .collect();
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        Package { channels: vec![Channel { entries, ..Channel::default() }], ..Package::default() }
    }

    #[test]
    fn the_upgrade_graph_says_which_is_newer_and_versions_only_break_ties() {
        let none = BTreeSet::new();
        for (newer, older, graph) in [
            (csv("2.0.0", ""), csv("1.0.0", ""), package(&[])),
            (csv("1.0.3-7", "1.0.3"), csv("1.0.3", ""), package(&[])),
            (csv("1.0.3-9", "1.0.3-7"), csv("1.0.3", ""), package(&[("1.0.3-7", "1.0.3", "")])),
            (csv("1.0.3-7", ""), csv("1.0.3", ""), package(&[("1.0.3-7", "", "<=1.0.3")])),
            (csv("2.1.0", "2.2.0"), csv("2.2.0", ""), package(&[("2.2.0", "", "<2.2.0")])),
            (csv("2.0.0", "1.0.0"), csv("1.0.0", "2.0.0"), package(&[])),
        ] {
            let compare =
                |ours, other| Incoming::new("ns", ours, &none, Some(&graph)).compare(other);
            assert_eq!(compare(&newer, &older), Some(Ordering::Greater), "{}", newer.name);
            assert_eq!(compare(&older, &newer), Some(Ordering::Less), "{}", newer.name);
        }
        let (ours, other) =
            (csv("1.0.0", ""), CsvFacts { package: "b".into(), ..csv("2.0.0", "") });
        assert_eq!(Incoming::new("ns", &ours, &none, None).compare(&other), None);
    }

    #[test]
    fn a_shared_object_stays_with_the_newer_installation_that_wrote_it() {
        let [a1, a2, a3] = ["1.0.0", "2.0.0", "3.0.0"].map(|version| csv(version, ""));
        let at = |namespace: &str, csv: &CsvFacts| Installation {
            namespace: namespace.into(),
            csv: csv.name.clone(),
        };
        let installed = [(at("here", &a1), &a1), (at("there", &a3), &a3)];
        let retired = BTreeSet::from([a1.name.clone()]);
        let incoming = Incoming::new("here", &a2, &retired, None);
        for (last_writer, shipped, stays) in [
            ("", Shipped::Yes, true),
            ("", Shipped::Unknown, true),
            ("", Shipped::No, false),
            ("a.v3.0.0", Shipped::Unknown, true),
            ("a.v4.0.0", Shipped::Yes, true),
            ("a.v1.0.0", Shipped::Yes, false),
        ] {
            let holder = incoming.newer_holder(last_writer, &installed, |_| shipped);
            assert_eq!(holder, stays.then_some(&installed[1].0), "{last_writer:?}, {shipped:?}");
        }
    }
}
