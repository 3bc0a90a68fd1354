//! Compares the resolver with a search through every set of bundles, on seeded random catalogs.
//!
//! The oracle has its own model of a catalog and shares no code with the resolver.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};
use towline_catalog::{GraphBuilder, property};

use crate::{
    Catalog, CatalogName, Content, Index, Installed, Request, Subscription, VersionLimit, resolve,
};

const PACKAGES: usize = 4;
const APIS: usize = 4;

#[derive(Debug, Clone)]
enum Need {
    Api(usize),
    /// A package, and its lowest and highest major version.
    Package(usize, usize, usize),
    All(Vec<Need>),
    Any(Vec<Need>),
    Not(Vec<Need>),
}

#[derive(Debug, Clone)]
struct Item {
    /// `None` for an installed CSV.
    catalog: Option<usize>,
    package: usize,
    version: usize,
    apis: Vec<usize>,
    needs: Vec<Need>,
    deprecated: bool,
    /// Its skip range covers every earlier version.
    skips_earlier: bool,
}

#[derive(Debug)]
struct Scenario {
    items: Vec<Item>,
    priorities: [i64; 2],
    /// The package and the catalog of each Subscription.
    subscriptions: Vec<(usize, usize)>,
    /// A package, and the highest version allowed.
    max_version: Option<(usize, usize)>,
}

impl Need {
    fn random(rng: &mut fastrand::Rng, depth: usize) -> Self {
        let parts =
            |rng: &mut fastrand::Rng| (0..2).map(|_| Self::random(rng, depth + 1)).collect();
        match rng.usize(..if depth < 2 { 11 } else { 8 }) {
            0..4 => Self::Api(rng.usize(..APIS)),
            4..8 => {
                let lowest = rng.usize(1..=2);
                Self::Package(rng.usize(..PACKAGES), lowest, rng.usize(lowest..=3))
            }
            8 => Self::All(parts(rng)),
            9 => Self::Any(parts(rng)),
            _ => Self::Not(parts(rng)),
        }
    }

    fn met_by(&self, item: &Item) -> bool {
        match self {
            Self::Api(api) => item.apis.contains(api),
            Self::Package(package, lowest, highest) => {
                item.package == *package && (*lowest..=*highest).contains(&item.version)
            }
            Self::All(parts) => parts.iter().all(|part| part.met_by(item)),
            Self::Any(parts) => parts.iter().any(|part| part.met_by(item)),
            Self::Not(parts) => !parts.iter().any(|part| part.met_by(item)),
        }
    }

    fn constraint(&self) -> Value {
        let of = |parts: &[Self]| json!({"constraints": parts.iter().map(Self::constraint).collect::<Vec<_>>()});
        match self {
            Self::Api(api) => {
                json!({"gvk": {"group": "g", "version": "v1", "kind": format!("K{api}")}})
            }
            Self::Package(package, lowest, highest) => json!({"package": {
                "packageName": format!("p{package}"),
                "versionRange": format!(">={lowest}.0.0 <={highest}.0.0"),
            }}),
            Self::All(parts) => json!({"all": of(parts)}),
            Self::Any(parts) => json!({"any": of(parts)}),
            Self::Not(parts) => json!({"not": of(parts)}),
        }
    }
}

impl Item {
    fn name(&self) -> String {
        format!("p{}.v{}.0.0", self.package, self.version)
    }

    fn add_to(&self, builder: &mut GraphBuilder) {
        let package = format!("p{}", self.package);
        let bundle = builder.bundle(&package, &format!("{}.0.0", self.version));
        bundle.replaces(&format!("{package}.v{}.0.0", self.version - 1));
        for api in &self.apis {
            bundle.provides(&format!("g/v1/K{api}"));
        }
        for need in &self.needs {
            bundle.property(property::CONSTRAINT, &need.constraint());
        }
        if self.deprecated {
            bundle.property(property::DEPRECATED, &json!({}));
        }
        if self.skips_earlier {
            bundle.skip_range(&format!("<{}.0.0", self.version));
        }
    }
}

impl Scenario {
    fn random(seed: u64) -> Self {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut items = Vec::new();
        let mut subscriptions = Vec::new();
        for package in 0..PACKAGES {
            let home = rng.usize(..2);
            let first = items.len();
            for catalog in [home, 1 - home].into_iter().take(rng.usize(1..=2)) {
                for version in 1..=rng.usize(1..=3) {
                    items.push(Item {
                        catalog: Some(catalog),
                        package,
                        version,
                        apis: (0..APIS)
                            .filter(|&api| rng.u8(..10) < [1, 7][usize::from(api == package)])
                            .collect(),
                        needs: (0..rng.usize(..=2)).map(|_| Need::random(rng, 0)).collect(),
                        deprecated: rng.u8(..15) == 0,
                        skips_earlier: rng.u8(..4) == 0,
                    });
                }
            }
            if rng.u8(..4) == 0 {
                items.push(Item { catalog: None, deprecated: false, ..items[first].clone() });
            }
            if rng.bool() {
                subscriptions.push((package, home));
            }
        }
        let max_version = (rng.u8(..4) == 0).then(|| (rng.usize(..PACKAGES), rng.usize(1..=2)));
        Self { items, priorities: [rng.i64(0..2), rng.i64(0..2)], subscriptions, max_version }
    }

    fn request(&self) -> Request {
        let graph = |catalog| {
            let mut builder = GraphBuilder::new();
            self.items
                .iter()
                .filter(|item| item.catalog == catalog)
                .for_each(|i| i.add_to(&mut builder));
            builder.build()
        };
        let name = |catalog: usize| CatalogName::new("olm", catalog.to_string());
        let catalog = |index: usize| Catalog {
            name: name(index),
            priority: self.priorities[index],
            content: Content::Loaded(Arc::new(Index::new(graph(Some(index))))),
        };
        let subscription = |&(package, catalog): &(usize, usize)| Subscription {
            name: format!("p{package}"),
            catalog: name(catalog),
            package: format!("p{package}"),
            installed_csv: self.installed(package).map(|item| self.items[item].name()),
            ..Subscription::default()
        };
        let limit = |(package, highest)| VersionLimit {
            package: format!("p{package}"),
            allowed: Some(format!("<={highest}.0.0").parse().unwrap()),
            banned: None,
            source: "a limit".to_owned(),
        };
        Request {
            catalogs: vec![catalog(0), catalog(1)],
            subscriptions: self.subscriptions.iter().map(subscription).collect(),
            installed: (graph(None).packages().iter())
                .map(|package| Installed::from_bundle(&package.name, &package.bundles[0]))
                .collect(),
            limits: self.max_version.map(limit).into_iter().collect(),
            ..Request::default()
        }
    }

    fn installed(&self, package: usize) -> Option<usize> {
        self.items.iter().position(|item| item.catalog.is_none() && item.package == package)
    }

    /// The items that pass, in OLM's order for a requirement of a bundle from `own`.
    fn ranked(&self, own: Option<usize>, passes: impl Fn(&Item) -> bool) -> Vec<usize> {
        let mut found: Vec<usize> =
            (0..self.items.len()).filter(|&i| passes(&self.items[i])).collect();
        found.sort_by_key(|&index| {
            let Item { catalog, package, version, .. } = self.items[index];
            let place = catalog.map(|c| (Some(c) != own, -self.priorities[c], c));
            (place, package, std::cmp::Reverse(version))
        });
        found
    }

    /// The first choices: CSVs without a Subscription, installed Subscriptions, then the rest.
    fn goals(&self, subscriptions: &[(usize, usize)]) -> Vec<Vec<usize>> {
        let unclaimed = (0..PACKAGES)
            .filter(|&package| subscriptions.iter().all(|subscription| subscription.0 != package));
        let mut goals: Vec<_> =
            unclaimed.filter_map(|package| self.installed(package)).map(|i| vec![i]).collect();
        let mut subscriptions = subscriptions.to_vec();
        subscriptions.sort_by_key(|&(package, _)| self.installed(package).is_none());
        for (package, catalog) in subscriptions {
            let installed = self.installed(package);
            let follows =
                |item: &Item| item.version == 2 || (item.version > 2 && item.skips_earlier);
            let mut candidates = self.ranked(None, |item| {
                (item.package, item.catalog) == (package, Some(catalog))
                    && (installed.is_none() || follows(item))
            });
            candidates.extend(installed);
            goals.push(candidates);
        }
        goals
    }

    fn is_sound(&self, set: &[usize]) -> bool {
        let items = || set.iter().map(|&index| &self.items[index]);
        let above = |item: &Item| {
            self.max_version.is_some_and(|(package, v)| item.package == package && item.version > v)
        };
        (0..APIS).all(|api| items().filter(|item| item.apis.contains(&api)).count() <= 1)
            && items().all(|item| item.catalog.is_none() || !(item.deprecated || above(item)))
            && items().flat_map(|item| &item.needs).all(|need| items().any(|i| need.met_by(i)))
    }

    /// Every consistent set with at most one item of each package.
    fn sound_sets(&self) -> Vec<Vec<usize>> {
        let mut sets = vec![Vec::new()];
        for package in 0..PACKAGES {
            let without = sets.clone();
            for item in self.ranked(None, |item| item.package == package) {
                sets.extend(without.iter().map(|set| [&set[..], &[item]].concat()));
            }
        }
        sets.retain(|set| self.is_sound(set));
        sets
    }

    /// The new items of the solution that comes first in breadth-first order of preference.
    fn solve(
        &self,
        sound: &[Vec<usize>],
        subscriptions: &[(usize, usize)],
    ) -> Option<BTreeSet<usize>> {
        let mut queue = VecDeque::from(self.goals(subscriptions));
        let mut sets: Vec<_> = sound.iter().collect();
        sets.retain(|set| queue.iter().all(|goal| goal.iter().any(|item| set.contains(item))));
        let mut chosen = BTreeSet::new();
        while let Some(candidates) = queue.pop_front() {
            if candidates.iter().any(|item| chosen.contains(item)) {
                continue;
            }
            let pick = *candidates.iter().find(|item| sets.iter().any(|set| set.contains(item)))?;
            sets.retain(|set| set.contains(&pick));
            chosen.insert(pick);
            let item = &self.items[pick];
            queue.extend(
                item.needs.iter().map(|need| self.ranked(item.catalog, |i| need.met_by(i))),
            );
        }
        chosen.retain(|&item| self.items[item].catalog.is_some());
        Some(chosen)
    }
}

#[test]
fn agrees_with_brute_force_on_random_catalogs() {
    let (mut solvable, mut partial, mut split) = (0, 0, 0);
    for seed in 0..2000 {
        let scenario = Scenario::random(seed);
        let resolution = resolve(&scenario.request());
        let item = |selection: &crate::Selection| {
            let catalog = selection.catalog.name.parse().ok();
            scenario
                .items
                .iter()
                .position(|i| i.catalog == catalog && i.name() == *selection.bundle.name)
                .unwrap()
        };
        let answer: BTreeSet<usize> = resolution.install.iter().map(item).collect();
        let context = || format!("seed {seed}: {scenario:#?}\n{resolution:#?}");
        let sound = scenario.sound_sets();

        if let Some(expected) = scenario.solve(&sound, &scenario.subscriptions) {
            assert_eq!(answer, expected, "{}", context());
            assert!(
                resolution.failed.is_empty() && resolution.warnings.is_empty(),
                "{}",
                context()
            );
            solvable += 1;
        } else {
            assert!(resolution.failed.len() + resolution.warnings.len() > 0, "{}", context());
            if resolution.warnings.is_empty() {
                // The others get what they would get if the failed Subscriptions did not exist.
                let mut rest = scenario.subscriptions.clone();
                rest.retain(|(package, _)| !resolution.failed.contains_key(&format!("p{package}")));
                assert_eq!(Some(&answer), scenario.solve(&sound, &rest).as_ref(), "{}", context());
                partial += usize::from(!answer.is_empty());
            }
        }

        // If the namespace is consistent, installing any one group alone keeps it consistent.
        let before: Vec<usize> =
            (0..PACKAGES).filter_map(|package| scenario.installed(package)).collect();
        let groups: BTreeSet<usize> =
            resolution.install.iter().map(|selection| selection.group).collect();
        for group in groups.iter().filter(|_| scenario.is_sound(&before)) {
            let mut after: Vec<usize> = resolution
                .install
                .iter()
                .filter(|selection| selection.group == *group)
                .map(item)
                .collect();
            let moved: Vec<usize> = after.iter().map(|&new| scenario.items[new].package).collect();
            after.extend(
                before.iter().filter(|&&old| !moved.contains(&scenario.items[old].package)),
            );
            assert!(scenario.is_sound(&after), "group {group}, {}", context());
            split += usize::from(groups.len() > 1);
        }
    }
    println!("{solvable} solvable, {partial} served in part, {split} independent groups");
    assert!(solvable > 500 && partial > 50 && split > 50, "the generator has lost its variety");
}
