//! One guest's CatalogSources, and the live state of each.

mod catalog;
mod follower;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use towline_controller::{ObjectKey, Reads, Scope, Store, UNTRACKED, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::{
    CatalogSource, IMAGE_TEMPLATE_ANNOTATION, PRIORITY_CLASS_ANNOTATION,
};
use towline_proto::internal::v1::HealthCounts;
use towline_proto::v1::{CatalogHealth, CatalogState};
use towline_server::Pace;

pub(crate) use self::catalog::{
    Catalog, Context, Fault, Origin, Service, Setup, State, bounded, check_update,
};
pub(crate) use self::follower::PROBE_INTERVAL;
use crate::pull::default_catalogs::{self, DefaultCatalogs};
use crate::snapshots::Snapshots;

/// The limit for one guest, since each catalog holds a connection through the guest's tunnel.
const MAX_CATALOGS: usize = 500;

pub(crate) struct Catalogs {
    pub(crate) guest: Arc<ManagedCluster>,
    pub(crate) sources: Store<CatalogSource>,
    pub(crate) context: Arc<Context>,
    /// It is set if the Guest asks for its default catalogs to be pulled.
    pub(crate) defaults: Option<DefaultCatalogs>,
    /// Cancelled when this replica releases the guest.
    pub(crate) stopped: CancellationToken,
    items: Mutex<BTreeMap<ObjectKey, Item>>,
    permits: Arc<Semaphore>,
}

struct Item {
    catalog: Arc<Catalog>,
    priority: i64,
    /// `None` if it came after [`MAX_CATALOGS`] others.
    permit: Option<OwnedSemaphorePermit>,
}

impl Catalogs {
    pub(crate) fn start(
        guest: Arc<ManagedCluster>,
        snapshots: Arc<Snapshots>,
        probes: Pace,
        defaults: Option<DefaultCatalogs>,
    ) -> Arc<Self> {
        let context = Arc::new(Context {
            guest: guest.id.clone(),
            dialer: guest.dialer.clone(),
            tasks: guest.informers.tasks.clone(),
            snapshots,
            probes,
            changed: watch::Sender::new(()),
            load_lock: Arc::default(),
        });
        let keys = &["towline.dev/", IMAGE_TEMPLATE_ANNOTATION, PRIORITY_CLASS_ANNOTATION];
        let sources =
            guest.watch(Watch::all().metadata_keys(keys).shape(|source: &mut CatalogSource| {
                source.spec.icon = None;
                // Without an image nothing is polled, so the time of a poll means nothing.
                if let Some(status) =
                    source.status.as_mut().filter(|_| source.spec.image.is_empty())
                {
                    status.latest_image_registry_poll = None;
                }
                true
            }));
        let stopped = CancellationToken::new();
        let catalogs = Arc::new(Self {
            guest,
            sources,
            context,
            defaults,
            stopped,
            items: Mutex::default(),
            permits: Arc::new(Semaphore::new(MAX_CATALOGS)),
        });
        let weak = Arc::downgrade(&catalogs);
        catalogs.sources.on_metadata(move |old, new| {
            if let Some((catalogs, metadata)) = weak.upgrade().zip(new.or(old)) {
                catalogs.get(UNTRACKED, &ObjectKey::of(metadata));
            }
        });
        catalogs
    }

    /// Waits until every CatalogSource of the first listing has its catalog.
    pub(crate) async fn ready(&self) {
        self.sources.ready().await;
        for source in self.sources.list(UNTRACKED) {
            self.get(UNTRACKED, &ObjectKey::of(&source.metadata));
        }
    }

    /// Keeps the Guest's count of catalogs, and the check of its default ones, current. If it `serves_packages`, a catalog
    /// is healthy only once those have been described.
    pub(crate) async fn run(&self, serves_packages: bool) {
        let mut changes = self.context.changed.subscribe();
        self.ready().await;
        loop {
            let mut counts = HealthCounts::default();
            for catalog in self.all() {
                let state = catalog.state(UNTRACKED);
                let is_described =
                    catalog.packages.pick(UNTRACKED, |packages| packages.error.is_none());
                match state.health {
                    CatalogHealth::Loading => counts.pending += 1,
                    _ if serves_packages && catalog.awaits_packages() => counts.pending += 1,
                    _ if state.error.is_empty() && (is_described || !serves_packages) => {
                        counts.healthy += 1
                    }
                    _ => counts.failing += 1,
                }
            }
            let pulls = self.defaults.as_ref().and_then(|_| default_catalogs::check(&self.all()));
            self.guest
                .report(|facts| (facts.catalogs, facts.default_catalogs) = (Some(counts), pulls));
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Ends all work on the guest's catalogs when the result is dropped.
    pub(crate) fn stop_on_drop(&self) -> impl Drop {
        struct Stop<'a>(&'a Catalogs);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.stopped.cancel();
                for item in std::mem::take(&mut *self.0.items.lock()).values() {
                    item.catalog.retire();
                }
            }
        }
        Stop(self)
    }

    /// A CatalogSource without its status, and its catalog. Catalogs are made and retired here, so that no caller
    /// can see a new spec beside an old catalog.
    pub(crate) fn get(
        &self,
        read: &Reads,
        key: &ObjectKey,
    ) -> Option<(Arc<CatalogSource>, Arc<Catalog>)> {
        let mut items = self.items.lock();
        let (source, mut before) = (self.source(read, key), items.remove(key));
        let Some((source, mut origin)) = source.filter(|_| !self.stopped.is_cancelled()) else {
            before?.catalog.retire();
            self.context.changed.send_replace(());
            self.admit_excess(read, items);
            return None;
        };
        let permit = before
            .as_mut()
            .and_then(|item| item.permit.take())
            .or_else(|| Arc::clone(&self.permits).try_acquire_owned().ok());
        if permit.is_none() {
            origin = Origin::Invalid(format!(
                "the cluster has more than {MAX_CATALOGS} CatalogSources: delete some"
            ));
        }
        let (uid, priority) =
            (source.metadata.uid.clone().unwrap_or_default(), source.spec.priority);
        let (catalog, changed) = match before {
            Some(item) if item.catalog.uid == uid && item.catalog.origin == origin => {
                (item.catalog, item.priority != priority)
            }
            before => {
                let before = before.as_ref().map(|item| &*item.catalog);
                let before = before.inspect(|old| old.retire()).filter(|old| old.uid == uid);
                let catalog = Catalog::start(
                    read,
                    key.clone(),
                    uid,
                    origin,
                    Arc::clone(&self.context),
                    before,
                );
                if let Origin::Address(address) = &catalog.origin {
                    catalog.follow(address);
                }
                (catalog, true)
            }
        };
        items.insert(key.clone(), Item { catalog: Arc::clone(&catalog), priority, permit });
        if changed {
            self.context.changed.send_replace(());
        }
        catalog.state.pick(read, |state| state.is_retired);
        Some((source, catalog))
    }

    /// Gives a permit that has become free to a catalog that was over the limit.
    fn admit_excess(
        &self,
        read: &Reads,
        items: parking_lot::MutexGuard<'_, BTreeMap<ObjectKey, Item>>,
    ) {
        let waiting =
            items.iter().find(|(_, item)| item.permit.is_none()).map(|(key, _)| key.clone());
        drop(items);
        if let Some(key) = waiting.filter(|key| self.source(read, key).is_some()) {
            self.get(read, &key);
        }
    }

    fn source(&self, read: &Reads, key: &ObjectKey) -> Option<(Arc<CatalogSource>, Origin)> {
        let scope = Scope::Object(&key.namespace, &key.name);
        if let Some(source) = self.sources.specs(read, scope).pop() {
            let origin = match Origin::of(&source.spec) {
                Origin::Address(address)
                    if self.defaults.is_some() && source.spec.image.is_empty() =>
                {
                    default_catalogs::named_by(&address)
                        .map_or(Origin::Address(address), Origin::Default)
                }
                origin => origin,
            };
            return Some((Arc::new(source), origin));
        }
        let broken = self.sources.undecodable(read, scope).pop()?;
        let source =
            CatalogSource { metadata: broken.metadata.clone(), ..CatalogSource::default() };
        Some((
            Arc::new(source),
            Origin::Invalid(format!("the CatalogSource cannot be read: {:.1000}", broken.error)),
        ))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Catalog>> {
        self.items.lock().values().map(|item| Arc::clone(&item.catalog)).collect()
    }

    /// Every catalog, as clients see it.
    pub(crate) fn states(&self) -> Vec<CatalogState> {
        let state = |Item { catalog, priority, .. }: &Item| {
            let state = catalog.state(UNTRACKED);
            CatalogState {
                namespace: catalog.key.namespace.clone(),
                name: catalog.key.name.clone(),
                uid: catalog.uid.clone(),
                priority: *priority,
                digest: state
                    .snapshot
                    .map(|snapshot| snapshot.digest().to_string())
                    .unwrap_or_default(),
                health: state.health.into(),
                error: state.error,
                epoch: state.epoch,
                traceparent: state.traceparent.unwrap_or_default(),
            }
        };
        self.items.lock().values().map(state).collect()
    }
}
