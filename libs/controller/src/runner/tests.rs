//! The loop on a paused clock, with the gate down. The cases follow public reports of hot loops and
//! lost events in other controllers.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use parking_lot::Mutex;
use towline_server::{Connections, ServiceName, Shutdown};

use super::*;
use crate::Outcome;

#[derive(Clone, Default)]
struct Object {
    config: ConfigMap,
    child: u32,
}

/// Each attempt takes 10 ms and then writes a status that differs from the last.
struct World {
    objects: Mutex<BTreeMap<&'static str, Object>>,
    queue: Queue<&'static str>,
    start: Instant,
    attempts: Mutex<Vec<(&'static str, Duration)>>,
    forgotten: Mutex<Vec<&'static str>>,
    failing: AtomicBool,
}

impl Controller for World {
    type Key = &'static str;
    const NAME: &'static str = "test";
    const WORKERS: usize = 1;

    fn fingerprint(&self, key: &Self::Key) -> Option<Fingerprint> {
        let Object { config, child } = self.objects.lock().get(key)?.clone();
        Some(
            Fingerprint::of(&config.metadata, &["ours/", "tier"])
                .content(&config.data)
                .child(&child),
        )
    }

    async fn reconcile(&self, key: &Self::Key) -> Result<Outcome, Failure> {
        self.attempts.lock().push((key, self.start.elapsed()));
        tokio::time::sleep(Duration::from_millis(10)).await;
        let request_id = format!("{:?}", self.start.elapsed());
        self.edit(key, |meta| meta.resource_version = Some(request_id.clone()));
        assert_ne!(*key, "panics");
        if self.failing.load(Ordering::Relaxed) {
            return Err(Failure::retry("Broken", request_id));
        }
        Ok(if key.starts_with("busy") { Outcome::Again(Duration::ZERO) } else { Outcome::Done })
    }

    fn forget(&self, key: &Self::Key) {
        self.forgotten.lock().push(key);
    }
}

impl World {
    fn start(failing: bool, keys: &[&'static str]) -> Arc<Self> {
        let world = Arc::new(Self {
            objects: Mutex::default(),
            queue: Queue::default(),
            start: Instant::now(),
            attempts: Mutex::default(),
            forgotten: Mutex::default(),
            failing: failing.into(),
        });
        for key in keys {
            world.create(key, "first");
        }
        let gate = Gate::new(
            Connections::new(None).channel(ServiceName::Gate, || None),
            Shutdown::default(),
        );
        let scope = Scope { guest: "local".into(), api_requests: Arc::default() };
        tokio::spawn(Runner::new(gate, scope, Arc::clone(&world)).run(world.queue.clone()));
        world
    }

    fn create(&self, key: &'static str, uid: &str) {
        self.objects.lock().insert(key, Object::default());
        self.edit(key, |meta| (meta.uid, meta.generation) = (Some(uid.into()), Some(1)));
    }

    fn change(&self, key: &'static str, change: impl FnOnce(&mut Object)) {
        change(self.objects.lock().get_mut(key).unwrap());
        self.queue.notify(key);
    }

    fn edit(&self, key: &'static str, edit: impl FnOnce(&mut ObjectMeta)) {
        self.change(key, |object| edit(&mut object.config.metadata));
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
        world.edit("a", |meta| meta.resource_version = Some(fastrand::u64(..).to_string()));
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
    type Change = fn(&mut ConfigMap);
    let cases: [(Change, usize); 7] = [
        (|config| config.metadata.annotations = Some(map("theirs/note", "x")), 0),
        (|config| config.metadata.labels = Some(map("tiers", "x")), 0),
        (|config| config.metadata.annotations = Some(map("ours/mode", "x")), 1),
        (|config| config.metadata.labels = Some(map("tier", "x")), 1),
        (|config| config.data = Some(map("key", "value")), 1),
        (|config| config.metadata.finalizers = Some(vec!["ours/finalizer".into()]), 1),
        (|config| config.metadata.finalizers = None, 1),
    ];
    let world = World::start(false, &["a"]);
    world.attempts_in(100).await;
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        world.change("a", |object| change(&mut object.config));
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
            world.objects.lock().clear();
            world.queue.notify("a");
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
