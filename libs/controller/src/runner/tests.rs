//! The loop on a paused clock, with the gate down. The cases follow public reports of hot loops and
//! lost events in other controllers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use parking_lot::Mutex;
use serde_json::json;
use towline_server::{Connections, ServiceName, Shutdown};

use super::*;
use crate::{Outcome, Scope, Store, Tracked, UNTRACKED, Watch};

/// The name that a key has for its object, its ConfigMap and its child.
type Name = &'static str;

#[derive(Clone, Default)]
struct Object {
    pod: Pod,
    config: ConfigMap,
    child: u32,
}

/// Each attempt takes 10 ms and then writes a status that differs from the last.
struct World {
    objects: Mutex<BTreeMap<Name, Object>>,
    version: AtomicU64,
    pods: Store<Pod>,
    configs: Store<ConfigMap>,
    children: Tracked<BTreeMap<Name, u32>, Name>,
    /// What else a reconcile does.
    extra: Mutex<fn(&Self, &Reads)>,
    start: Instant,
    attempts: Mutex<Vec<(Name, Duration)>>,
    forgotten: Mutex<Vec<Name>>,
    failing: AtomicBool,
}

impl Controller for World {
    type Key = Name;
    type Inputs = ();
    const NAME: &'static str = "test";
    const WORKERS: usize = 1;

    fn keys(&self, keys: &mut Keys<Name>) {
        keys.map(&self.pods, |pod| Some(pod.name.clone()?.leak()));
    }

    fn inputs(&self, key: &Name, read: &Reads) -> Option<()> {
        self.pods
            .get(read, "", key)
            .filter(|pod| *key != "until-written" || pod.status.is_none())?;
        self.configs.get(read, "", key)?.immutable.is_none().then_some(())
    }

    async fn reconcile(&self, &key: &Name, (): (), read: &Reads) -> Result<Outcome, Failure> {
        self.attempts.lock().push((key, self.start.elapsed()));
        self.children.pick_in(&read.children(), &key, move |children| children.get(key).copied());
        self.extra.lock()(self, read);
        tokio::time::sleep(Duration::from_millis(10)).await;
        // The watch delivers the write before its answer arrives.
        let request_id = self.write_status(key);
        let uid = self.objects.lock()[key].pod.metadata.uid.clone().unwrap();
        read.wrote_status(&uid, request_id);
        assert_ne!(key, "panics");
        if self.failing.load(Ordering::Relaxed) {
            return Err(Failure::retry("Broken", request_id));
        }
        Ok(if key.starts_with("busy") { Outcome::Again(Duration::ZERO) } else { Outcome::Done })
    }

    fn forget(&self, key: &Name) {
        self.forgotten.lock().push(key);
    }
}

impl World {
    fn start(failing: bool, keys: &[Name]) -> Arc<Self> {
        let world = Arc::new(Self {
            objects: Mutex::default(),
            version: AtomicU64::new(1),
            pods: Store::unwatched(Watch::all().metadata_keys(&["ours/", "tier"])),
            configs: Store::unwatched(Watch::all()),
            children: Tracked::default(),
            extra: Mutex::new(|_, _| {}),
            start: Instant::now(),
            attempts: Mutex::default(),
            forgotten: Mutex::default(),
            failing: failing.into(),
        });
        let gate = Gate::new(
            Connections::new(towline_server::Identity::Files("absent".into()))
                .channel(ServiceName::Gate, || None),
            Shutdown::default(),
        );
        let target = Target { guest: "local".into(), api_requests: Arc::default() };
        tokio::spawn(Runner::new(gate, target, Arc::clone(&world)).run());
        for key in keys {
            world.create(key, "first");
        }
        world
    }

    fn create(&self, key: Name, uid: &str) {
        self.objects.lock().insert(key, Object::default());
        self.edit(key, |meta| (meta.uid, meta.generation) = (Some(uid.into()), Some(1)));
    }

    /// Returns the new resource version.
    fn change(&self, key: Name, change: impl FnOnce(&mut Object)) -> u64 {
        let version = self.version.fetch_add(1, Ordering::Relaxed);
        let mut objects = self.objects.lock();
        let object = objects.get_mut(key).unwrap();
        change(object);
        for metadata in [&mut object.pod.metadata, &mut object.config.metadata] {
            (metadata.name, metadata.resource_version) =
                (Some(key.into()), Some(version.to_string()));
        }
        self.configs.event(&json!(object.config), false);
        self.pods.event(&json!(object.pod), false);
        self.children.update_in(None, |children| {
            children.insert(key, object.child);
            [key]
        });
        version
    }

    fn edit(&self, key: Name, edit: impl FnOnce(&mut ObjectMeta)) {
        self.change(key, |object| edit(&mut object.pod.metadata));
    }

    fn write_status(&self, key: Name) -> u64 {
        let message = Some(self.version.load(Ordering::Relaxed).to_string());
        self.change(key, |object| {
            object.pod.status = Some(PodStatus { message, ..PodStatus::default() })
        })
    }

    fn put_config(&self, name: &str, data: &serde_json::Value, deleted: bool) {
        self.configs.event(
            &json!({"metadata": {"namespace": "other", "name": name}, "data": data}),
            deleted,
        );
    }

    /// How many attempts begin in the next `millis`.
    async fn attempts_in(&self, millis: u64) -> usize {
        let before = self.attempts.lock().len();
        tokio::time::sleep(Duration::from_millis(millis)).await;
        self.attempts.lock().len() - before
    }
}

fn map(key: &str, value: &str) -> BTreeMap<String, String> {
    BTreeMap::from([(key.into(), value.into())])
}

#[tokio::test(start_paused = true)]
async fn status_writes_leave_the_backoff_schedule_alone_and_a_spec_edit_runs_at_once() {
    let world = World::start(true, &["a"]);
    for _ in 0..200 {
        world.write_status("a");
        world.attempts_in(950).await;
    }
    let times: Vec<Duration> = world.attempts.lock().iter().map(|(_, time)| *time).collect();
    assert_eq!(times.len(), 9);
    for (pair, seconds) in times.windows(2).zip([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]) {
        let gap = pair[1].abs_diff(pair[0]).as_secs_f64();
        assert!((seconds * 0.9..seconds + 0.02).contains(&gap), "{gap} is not about {seconds}");
    }
    world.edit("a", |meta| meta.generation = Some(2));
    assert_eq!(world.attempts_in(5).await, 1);
    assert_eq!(world.attempts_in(1100).await, 1, "the backoff starts afresh");
}

#[tokio::test(start_paused = true)]
async fn child_events_merge_into_the_pending_retry() {
    let world = World::start(true, &["a"]);
    assert_eq!(world.attempts_in(20).await, 1);
    for _ in 0..20 {
        world.change("a", |object| object.child += 1);
        assert_eq!(world.attempts_in(40).await, 0);
    }
    world.failing.store(false, Ordering::Relaxed);
    assert_eq!(world.attempts_in(250).await, 1);
    assert_eq!(world.attempts_in(600_000).await, 0);
    world.change("a", |object| object.child += 1);
    assert_eq!(world.attempts_in(5).await, 1, "a child wakes a settled parent");
}

#[tokio::test(start_paused = true)]
async fn declared_metadata_content_and_finalizers_each_cause_one_run() {
    type Change = fn(&mut Object);
    let cases: [(Change, usize); 7] = [
        (|object| object.pod.metadata.annotations = Some(map("theirs/note", "x")), 0),
        (|object| object.pod.metadata.labels = Some(map("tiers", "x")), 0),
        (|object| object.pod.metadata.annotations = Some(map("ours/mode", "x")), 1),
        (|object| object.pod.metadata.labels = Some(map("tier", "x")), 1),
        (|object| object.config.data = Some(map("key", "value")), 1),
        (|object| object.pod.metadata.finalizers = Some(vec!["ours/finalizer".into()]), 1),
        (|object| object.pod.metadata.finalizers = None, 1),
    ];
    let world = World::start(false, &["a"]);
    world.attempts_in(100).await;
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        world.change("a", change);
        assert_eq!(world.attempts_in(100_000).await, expected, "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn deletion_runs_at_once_during_backoff_with_or_without_a_generation() {
    for (before, after) in [(Some(1), Some(2)), (None, None)] {
        let world = World::start(true, &["a"]);
        world.edit("a", |meta| meta.generation = before);
        world.attempts_in(20_000).await;
        let now = Time(k8s_openapi::jiff::Timestamp::UNIX_EPOCH);
        world.edit("a", |meta| (meta.generation, meta.deletion_timestamp) = (after, Some(now)));
        assert_eq!(world.attempts_in(5).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recreated_object_starts_afresh_even_if_its_deletion_was_missed() {
    for deletion_seen in [true, false] {
        let world = World::start(true, &["a"]);
        world.attempts_in(20_000).await;
        if deletion_seen {
            world.pods.relist(&[], "0");
            assert_eq!(world.attempts_in(100_000).await, 0);
            assert_eq!(*world.forgotten.lock(), ["a"]);
        }
        world.create("a", "second");
        assert_eq!(world.attempts_in(5).await, 1);
        assert_eq!(world.attempts_in(1100).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn listed_objects_run_although_others_requeue_faster_than_they_are_served() {
    let world = World::start(false, &["busy-1", "busy-2", "a", "b", "c"]);
    world.attempts_in(100).await;
    let order: Vec<&str> = world.attempts.lock().iter().map(|(key, _)| *key).collect();
    assert_eq!(order[..7], ["busy-1", "busy-2", "a", "b", "c", "busy-1", "busy-2"]);
}

#[tokio::test(start_paused = true)]
async fn an_input_that_moves_and_moves_back_during_a_run_causes_another() {
    let world = World::start(false, &["a"]);
    for value in [Some(map("key", "between")), None] {
        world.attempts_in(2).await;
        world.change("a", |object| object.config.data = value);
    }
    assert_eq!(world.attempts_in(100_000).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_of_one_key() {
    let world = World::start(false, &["panics", "a"]);
    world.attempts_in(1500).await;
    let order: Vec<&str> = world.attempts.lock().iter().map(|(key, _)| *key).collect();
    assert_eq!(order, ["panics", "a", "panics"]);
}

#[tokio::test(start_paused = true)]
async fn a_status_that_another_writer_changed_wakes_a_settled_key_once() {
    let world = World::start(false, &["a"]);
    assert_eq!(world.attempts_in(100_000).await, 1, "its own write wakes nothing");
    world.write_status("a");
    assert_eq!(world.attempts_in(100_000).await, 1);
}

#[tokio::test(start_paused = true)]
async fn whatever_a_reconcile_has_read_ends_its_backoff_at_once_and_nothing_else_does() {
    type Case = (fn(&World, &Reads), fn(&World), usize);
    const OTHER: Scope<'static> = Scope::Namespace("other");
    let create = |world: &World| world.put_config("new", &json!({}), false);
    let edit = |world: &World| world.put_config("old", &json!({"a": "1", "b": "2"}), false);
    let pick_a = |world: &World, read: &Reads| {
        drop(world.configs.pick(read, OTHER, |map| map.data.clone()?.remove("a")))
    };
    let undecodable = |world: &World, read: &Reads| drop(world.configs.undecodable(read, OTHER));
    let cases: [Case; 13] = [
        (|_, _| {}, create, 0),
        (|world, read| drop(world.configs.get(read, "other", "new")), create, 1),
        (|world, read| drop(world.configs.get(read, "other", "new")), edit, 0),
        (|world, read| drop(world.configs.in_namespace(read, "other")), edit, 1),
        (|world, read| drop(world.configs.in_namespace(read, "third")), edit, 0),
        (|world, read| drop(world.configs.list(read)), create, 1),
        (|world, read| drop(world.configs.list(&read.children())), create, 0),
        (pick_a, edit, 0),
        (pick_a, |world| world.put_config("old", &json!({}), true), 1),
        (undecodable, |world| world.put_config("bad", &json!(7), true), 1),
        (undecodable, edit, 0),
        (
            |world, read| _ = world.pods.served(read),
            |world| world.pods.relist(&[json!(world.objects.lock()["a"].pod)], "9"),
            1,
        ),
        (
            |world, read| drop(world.pods.get(&read.with_status(), "", "a")),
            |world| _ = world.write_status("a"),
            1,
        ),
    ];
    for (index, (extra, change, expected)) in cases.into_iter().enumerate() {
        let world = World::start(true, &["a"]);
        *world.extra.lock() = extra;
        world.put_config("old", &json!({"a": "1"}), false);
        world.put_config("bad", &json!(7), false);
        assert_eq!(world.attempts_in(20_000).await, 5, "case {index}");
        change(&world);
        assert_eq!(world.attempts_in(5).await, expected, "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_not_woken_by_its_own_change_of_a_value() {
    let world = World::start(false, &["a"]);
    *world.extra.lock() =
        |world, _| world.children.update_in(None, |children| children.insert("a", 7).map(|_| "a"));
    assert_eq!(world.attempts_in(100_000).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_with_nothing_to_reconcile_is_woken_by_what_showed_that() {
    let world = World::start(false, &["a"]);
    world.attempts_in(100).await;
    for (immutable, expected) in [(Some(true), 0), (None, 1)] {
        world.configs.event(&json!({"metadata": {"name": "a"}, "immutable": immutable}), false);
        assert_eq!(world.attempts_in(5).await, expected);
        assert_eq!(*world.forgotten.lock(), ["a"]);
    }
}

#[cfg(debug_assertions)]
#[tokio::test(start_paused = true)]
async fn an_untracked_read_fails_its_reconcile() {
    let world = World::start(false, &["a"]);
    *world.extra.lock() = |world, _| drop(world.configs.list(UNTRACKED));
    assert_eq!(world.attempts_in(1500).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_own_status_write_ends_its_work_is_forgotten() {
    let world = World::start(false, &["until-written"]);
    assert_eq!(world.attempts_in(100).await, 1);
    assert_eq!(*world.forgotten.lock(), ["until-written"]);
}
