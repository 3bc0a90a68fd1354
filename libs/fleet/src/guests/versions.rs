//! Notices when the objects that a Guest names have changed.
//!
//! Each has a watch of its own, so that no right is needed outside the Guest's namespace, and no other Secret is seen.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use futures::future::select_all;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use towline_controller::{Informers, Scope, Store, UNTRACKED, Watch};

const LAG: Duration = Duration::from_secs(1);

/// A Secret or a ConfigMap, and the resource version at which it was last read. That is `None` if it was absent.
pub(super) struct Dependency {
    pub(super) kind: ApiResource,
    pub(super) name: String,
    pub(super) version: Option<String>,
}

/// The watches of one Guest, by the plural of the kind and the name.
#[derive(Default)]
pub(super) struct Watches(HashMap<(String, String), Store<PartialObjectMeta<DynamicObject>>>);

impl Watches {
    /// Waits until one of the objects no longer has the version that was `read`.
    pub(super) async fn until_other_than(
        &mut self,
        informers: &Informers,
        namespace: &str,
        read: &[Dependency],
    ) {
        let differs = |Dependency { kind, name, version }: &Dependency| {
            let watch =
                || Watch::of(kind.clone()).namespace(namespace).name(name).metadata_keys(&[]);
            let entry = self.0.entry((kind.plural.clone(), name.clone()));
            let is_new = matches!(entry, Entry::Vacant(_));
            let (store, version) =
                (entry.or_insert_with(|| informers.watch(watch())).clone(), version.clone());
            Box::pin(async move {
                let mut changes = store.changes();
                let is_other = || {
                    let now =
                        store.pick(UNTRACKED, Scope::All, ResourceExt::resource_version).pop();
                    store.served(UNTRACKED) && now != version
                };
                if !is_new && is_other() {
                    // The watch may only be behind the read, so the object is not read again at once.
                    tokio::time::sleep(LAG).await;
                }
                while !is_other() && changes.changed().await.is_ok() {}
            })
        };
        let waits: Vec<_> = read.iter().map(differs).collect();
        if waits.is_empty() {
            return std::future::pending().await;
        }
        select_all(waits).await;
    }
}
