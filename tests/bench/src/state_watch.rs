//! Records when objects reach a state, by a watch. Polling would add load and blur the times.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tokio::task::JoinHandle;
use towline_testbed::{Api, block_on, text};

/// Upstream needs minutes for 50 installs.
const WAIT_LIMIT: Duration = Duration::from_mins(10);

/// For each label, the objects that have had it and when each first did.
type Seen = HashMap<String, HashMap<String, Instant>>;

pub(crate) struct StateWatch {
    seen: Arc<(Mutex<Seen>, Condvar)>,
    task: JoinHandle<()>,
}

impl StateWatch {
    /// A state is the name of a CSV whose InstallPlan is Complete.
    pub(crate) fn completed_plans(api: &Api) -> Self {
        Self::watch(api, ["operators.coreos.com", "v1alpha1", "installplans"], |plan| {
            let names = plan["spec"]["clusterServiceVersionNames"].clone();
            let complete = plan["status"]["phase"] == "Complete";
            serde_json::from_value(names).ok().filter(|_| complete).unwrap_or_default()
        })
    }

    /// A state is the name of a generated CSV that has succeeded. `path` is that of the CSVs below their API's version.
    pub(crate) fn succeeded_csvs(api: &Api, path: &str) -> Self {
        Self::watch(api, ["operators.coreos.com", "v1alpha1", path], |csv| {
            let name =
                format!("{}.v{}", text(csv, "/spec/displayName"), text(csv, "/spec/version"));
            Vec::from_iter((csv["status"]["phase"] == "Succeeded").then_some(name))
        })
    }

    /// Watches a resource in every namespace. `labels` names the states that an object is in.
    pub(crate) fn watch(
        api: &Api,
        [group, version, plural]: [&str; 3],
        labels: fn(&Value) -> Vec<String>,
    ) -> Self {
        let kind = GroupVersionKind::gvk(group, version, "");
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        let api = kube::Api::<DynamicObject>::all_with(api.client(), &resource);
        let seen = Arc::new((Mutex::new(Seen::new()), Condvar::new()));
        let shared = Arc::clone(&seen);
        let follow = async move {
            let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(object) | Event::InitApply(object)) => {
                        let (now, uid) = (Instant::now(), object.metadata.uid.unwrap_or_default());
                        for label in labels(&object.data) {
                            let mut seen = shared.0.lock();
                            seen.entry(label).or_default().entry(uid.clone()).or_insert(now);
                            shared.1.notify_all();
                        }
                    }
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        Self { seen, task: block_on(async { tokio::runtime::Handle::current() }).spawn(follow) }
    }

    /// Waits until `count` objects have had `label`, and returns when the last of them first did.
    pub(crate) fn wait(&self, label: &str, count: usize) -> Instant {
        let (mut seen, deadline) = (self.seen.0.lock(), Instant::now() + WAIT_LIMIT);
        loop {
            let objects = seen.entry(label.to_owned()).or_default();
            let found = objects.len();
            if let Some(last) = objects.values().max().filter(|_| found >= count) {
                return *last;
            }
            let late = self.seen.1.wait_until(&mut seen, deadline).timed_out();
            assert!(!late, "after {WAIT_LIMIT:?}, only {found} of {count} objects are {label}");
        }
    }
}

impl Drop for StateWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}
