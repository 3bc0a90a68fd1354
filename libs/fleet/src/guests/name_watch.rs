//! Notifies listeners when the objects that they name change, from one watch that stores nothing.
//!
//! A watch for each Guest's Secret would need thousands of streams, and a cache of every Secret in a
//! management cluster would hold far more than we should see.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube::Resource;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use towline_controller::{Informers, Observer, Watch};

const LIST_LIMIT: Duration = Duration::from_secs(3);

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Name {
    namespace: String,
    name: String,
}

#[derive(Default)]
pub(super) struct NameWatch {
    listeners: Mutex<HashMap<Name, Vec<Weak<Notify>>>>,
    listed: CancellationToken,
}

impl NameWatch {
    pub(super) fn start<K: Resource<DynamicType = ()>>(informers: &Informers) -> Arc<Self> {
        let watch = Arc::new(Self::default());
        informers.follow(&Watch::<PartialObjectMeta<K>>::all(), Arc::clone(&watch));
        watch
    }

    /// Waits a short time for the first list, whose end would needlessly notify every earlier listener.
    pub(super) async fn listed(&self) {
        let _ = tokio::time::timeout(LIST_LIMIT, self.listed.cancelled()).await;
    }

    pub(super) fn listen(&self, namespace: &str, name: &str, listener: &Arc<Notify>) {
        let mut listeners = self.listeners.lock();
        let list = listeners
            .entry(Name { namespace: namespace.to_owned(), name: name.to_owned() })
            .or_default();
        list.retain(|listener| listener.strong_count() > 0);
        list.push(Arc::downgrade(listener));
    }
}

/// Notifies the listeners, and returns whether any is left.
fn notify_all(list: &mut Vec<Weak<Notify>>) -> bool {
    list.retain(|listener| listener.upgrade().inspect(|listener| listener.notify_one()).is_some());
    !list.is_empty()
}

impl Observer for NameWatch {
    fn put(&self, object: &RawValue, _deleted: bool) {
        #[derive(Deserialize)]
        struct Named {
            metadata: Name,
        }
        let Ok(Named { metadata }) = serde_json::from_str(object.get()) else { return };
        let mut listeners = self.listeners.lock();
        if listeners.get_mut(&metadata).is_some_and(|list| !notify_all(list)) {
            listeners.remove(&metadata);
        }
    }

    /// Every listener is notified, because a deletion may have been missed before the list.
    fn end_list(&self, _served: bool) {
        self.listeners.lock().retain(|_, list| notify_all(list));
        self.listed.cancel();
    }
}
