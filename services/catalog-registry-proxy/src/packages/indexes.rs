//! Describes the packages of each catalog, after the catalog has been loaded, so that no install waits for that.

use std::sync::Arc;

use towline_budget::{Meter, Work};
use towline_catalog::Snapshot;
use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Reads, UNTRACKED};
use towline_packages::Index;
use towline_proto::v1::CatalogHealth;

use crate::client::{Connection, Target, describe};
use crate::snapshots::Charged;
use crate::state::{Catalog, Catalogs, Context};

/// What is known of one catalog's packages.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Packages {
    /// The last index that could be made.
    pub(crate) index: Option<Charged<Index>>,
    /// Why the newest content has none.
    pub(crate) error: Option<String>,
    /// The digest and the count of loads that `index` was made for.
    made_for: Option<(towline_catalog::Digest, u64)>,
}

/// What an index is made from.
#[derive(Clone, PartialEq)]
pub(crate) struct Content {
    pub(crate) snapshot: Charged,
    /// The catalog's own server, and how often it has been loaded. Its descriptions can change while its graph stays.
    server: Option<(String, u64)>,
}

impl Packages {
    /// What is wrong with all of them, or with `only` one.
    pub(crate) fn problem(&self, only: Option<&str>) -> Option<(&'static str, String)> {
        let left_out = self.index.as_ref().map(|index| index.problems(only).join("; "));
        let left_out = left_out.filter(|problems| !problems.is_empty());
        let unread = self.error.clone().map(|error| ("DescriptionsNotRead", error));
        unread.or(left_out.map(|problems| ("ChannelsLeftOut", problems)))
    }
}

impl Catalog {
    /// It is `None` until the catalog has been loaded.
    pub(crate) fn content(&self, read: &Reads) -> Option<Content> {
        self.state.pick(read, |state| {
            let server = state.loaded_from.clone().map(|address| (address, state.server_loads));
            Some(Content { snapshot: state.snapshot.clone()?, server })
        })
    }

    /// Whether the first attempt to read its packages has yet to end.
    pub(crate) fn awaits_packages(&self) -> bool {
        let state = self.state(UNTRACKED);
        let is_untried = |packages: &Packages| packages.index.is_none() && packages.error.is_none();
        (state.health == CatalogHealth::Loading || state.snapshot.is_some())
            && self.packages.pick(UNTRACKED, is_untried)
    }

    /// Brings [`Catalog::packages`] up to date with `content`, unless it is, and returns it.
    pub(crate) async fn describe(&self, content: &Content) -> Packages {
        // Only this function writes the packages, and it does so under this lock.
        let mut packages = self.describing.lock().await;
        let wanted = Some((
            content.snapshot.digest(),
            content.server.as_ref().map_or(0, |(_, loads)| *loads),
        ));
        if packages.made_for == wanted && packages.error.is_none() {
            return packages.clone();
        }
        let (meter, budget) = (self.meter(), &self.context.tasks.budget);
        let index = self.index_of(content, &meter).await;
        meter.finish();
        match index.and_then(|index| Charged::new(index, budget).map_err(|error| error.to_string()))
        {
            Ok(index) => {
                if let Some(problem) = index.problems(None).first() {
                    tracing::warn!(guest = self.context.guest, catalog = %self.key, problem, "not every package is described");
                }
                *packages = Packages { index: Some(index), error: None, made_for: wanted };
            }
            Err(error) => {
                packages.error =
                    Some(format!("its packages' descriptions cannot be read: {error:.1000}"))
            }
        }
        self.packages.update(|published| published.clone_from(&packages));
        self.context.changed.send_replace(());
        packages.clone()
    }

    async fn index_of(&self, content: &Content, meter: &Meter) -> Result<Arc<Index>, String> {
        let snapshot = Arc::clone(&content.snapshot);
        let Context { snapshots, dialer, tasks, load_lock, .. } = &*self.context;
        let (indexes, scratch) = (&snapshots.indexes, snapshots.scratch(meter));
        if let Some((address, _)) = content.server.as_ref().filter(|_| !has_every_csv(&snapshot)) {
            let target = Target::parse(address).map_err(|error| error.to_string())?;
            let failed = |error: &dyn std::fmt::Display| format!("{target}: {error}");
            let connection =
                Connection::open(dialer, &target).await.map_err(|error| failed(&error))?;
            let index = describe(&connection, snapshot, scratch, load_lock)
                .await
                .map_err(|error| failed(&error))?;
            return Ok(indexes.share(index));
        }
        let (digest, turn) = (snapshot.digest(), tasks.budget.turn(Work::Catalog).await);
        let build = async {
            let built = turn.run(move || Index::of(&snapshot, scratch)).await;
            built.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
        };
        indexes.get_or_build(digest.as_bytes(), build).await
    }
}

/// A server's listing has the manifests of only those bundles that name no image.
fn has_every_csv(snapshot: &Snapshot) -> bool {
    let mut bundles = snapshot.graph().packages().iter().flat_map(|package| &package.bundles);
    bundles.all(|bundle| bundle.image.is_none())
}

struct Indexes(Arc<Catalogs>);

pub(super) async fn run(catalogs: &Arc<Catalogs>) {
    catalogs.guest.run(Arc::new(Indexes(Arc::clone(catalogs)))).await;
}

impl Controller for Indexes {
    type Key = ObjectKey;
    type Inputs = (Arc<Catalog>, Content);

    const NAME: &'static str = "packagemanifests";
    const WORKERS: usize = 4;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.sources);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        let (_, catalog) = self.0.get(read, key)?;
        catalog.content(read).map(|content| (catalog, content))
    }

    async fn reconcile(
        &self,
        _: &ObjectKey,
        (catalog, content): Self::Inputs,
        _: &Reads,
    ) -> Result<Outcome, Failure> {
        match catalog.describe(&content).await.error {
            Some(error) => Err(Failure::retry("DescriptionsNotRead", error)),
            None => Ok(Outcome::Done),
        }
    }
}
