use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::*;
use crate::UNTRACKED;
use crate::api::reflect::Sink;

fn object(name: &str, version: u64) -> Value {
    json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": version.to_string()}})
}

fn listed(objects: &[Value], version: &str) -> Store<ConfigMap> {
    let store = Store::unwatched(Watch::all());
    store.relist(objects, version);
    store
}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static>
    Store<K>
{
    /// A cache that holds only what it is told. Every request that it sends fails.
    pub(crate) fn unwatched(watch: Watch<K>) -> Self {
        let refuse = tower::service_fn(|_| async {
            Err::<http::Response<kube::client::Body>, _>("there is no server")
        });
        let client = kube::Client::new(refuse, "default");
        Self::new(watch, &client, &Tasks::default(), CancellationToken::new().drop_guard())
    }

    pub(crate) fn event(&self, object: &Value, deleted: bool) {
        self.shared.cache.put(&serde_json::value::to_raw_value(object).unwrap(), deleted).unwrap();
    }

    pub(crate) fn relist(&self, objects: &[Value], version: &str) {
        self.shared.cache.begin_list();
        for object in objects {
            self.event(object, false);
        }
        self.shared.cache.end_list(Some(version));
    }
}

impl Store<ConfigMap> {
    fn wrote(&self, name: &str, version: u64) {
        self.observe(serde_json::from_value(object(name, version)).unwrap());
    }

    fn contents(&self) -> Vec<String> {
        self.list(UNTRACKED)
            .iter()
            .map(|map| format!("{}@{}", map.name_any(), map.resource_version().unwrap()))
            .collect()
    }
}

#[tokio::test]
async fn a_lagging_watch_does_not_undo_our_writes() {
    let store = listed(&[object("a", 1), object("b", 2)], "2");
    store.wrote("a", 5);
    store.shared.cache.forget(&store.get(UNTRACKED, "n", "b").unwrap().metadata);
    store.event(&object("a", 3), false);
    store.event(&object("b", 2), false);
    assert_eq!(store.contents(), ["a@5"]);
    store.event(&object("a", 6), false);
    store.event(&object("b", 7), false);
    assert_eq!(store.contents(), ["a@6", "b@7"]);
}

#[tokio::test]
async fn a_write_observed_after_its_deletion_stays_deleted() {
    let store = listed(&[], "1");
    store.event(&object("a", 3), true);
    store.wrote("a", 2);
    assert!(store.contents().is_empty());
}

#[tokio::test]
async fn a_relist_reports_missed_deletions_and_keeps_newer_writes() {
    let store = listed(&[object("gone", 1), object("kept", 2)], "2");
    let deleted = Arc::new(RwLock::new(Vec::new()));
    let seen = Arc::clone(&deleted);
    store.on_transition(move |old, new| {
        seen.write().extend(old.filter(|_| new.is_none()).map(ResourceExt::name_any))
    });
    store.wrote("new", 9);
    store.relist(&[object("kept", 2)], "8");
    assert_eq!(store.contents(), ["kept@2", "new@9"]);
    assert_eq!(*deleted.read(), ["gone"]);

    store.relist(&[object("kept", 1)], "1");
    assert_eq!(store.contents(), ["kept@1"], "a restored cluster has lost our write");
}

#[tokio::test]
async fn an_undecodable_object_is_set_aside_until_it_is_mended() {
    let mut bad = object("bad", 1);
    bad["data"] = json!(7);
    let store = listed(&[bad, object("good", 2)], "2");
    assert_eq!(store.contents(), ["good@2"]);
    assert_eq!(
        store.undecodable(UNTRACKED, Scope::Namespace("n"))[0].metadata.name.as_deref(),
        Some("bad")
    );
    store.event(&object("bad", 3), false);
    assert_eq!(
        (store.contents().len(), store.undecodable(UNTRACKED, Scope::Namespace("n")).len()),
        (2, 0)
    );
}
