use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytesize::ByteSize;
use futures::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::timeout;

use crate::{Budget, Charge, Degradations, Meter, Replica, Resource, Settings, Work};

/// A replica of 3,200 bytes, with guests that may each have 1,600 and two computations.
fn fleet<const N: usize>() -> (Arc<Replica>, [Budget; N]) {
    let settings = Settings {
        memory: ByteSize::b(1600),
        disk: ByteSize::b(10),
        streams: 2.try_into().unwrap(),
        concurrency: 2.try_into().unwrap(),
        replica_memory: Some(ByteSize::b(3200)),
        ..Settings::default()
    };
    let replica = Replica::new(&settings);
    let guests = [(); N].map(|()| Budget::of_guest(&replica, &settings, Degradations::default()));
    (replica, guests)
}

fn charge(budget: &Budget, resource: Resource, amount: u64) -> Result<Charge, String> {
    let mut charge = budget.open(resource);
    charge
        .grow(amount)
        .map(|()| charge)
        .map_err(|refusal| format!("{}: {refusal}", refusal.0.reason))
}

fn priority() -> i32 {
    rustix::process::getpriority_process(None).unwrap()
}

#[tokio::test]
async fn each_budget_has_its_limit_and_a_refusal_names_it() {
    let (replica, [guest]) = fleet();
    let sole = Budget::of_sole_cluster(&replica, Degradations::default());
    for (budget, resource, most, reason, mend) in [
        (&guest, Resource::Caches, 1600, "MemoryBudgetExceeded", "spec.budget.memory"),
        (&guest, Resource::Content, 1400, "MemoryBudgetExceeded", "spec.budget.memory"),
        (&guest, Resource::Disk, 10, "DiskBudgetExceeded", "spec.budget.disk"),
        (&guest, Resource::Streams, 2, "StreamBudgetExceeded", "spec.budget.streams"),
        (&sole, Resource::Caches, 3200, "ReplicaBudgetExceeded", "budget.replica_memory"),
    ] {
        let refusal = charge(budget, resource, most + 1).unwrap_err();
        assert!(refusal.starts_with(reason) && refusal.contains(mend), "{refusal}");
        charge(budget, resource, most).unwrap();
    }
}

#[tokio::test]
async fn large_guests_together_leave_room_for_small_ones() {
    let (_, [one, other, small]) = fleet();
    let _large = [(&one, 1600), (&other, 800)]
        .map(|(guest, amount)| charge(guest, Resource::Caches, amount).unwrap());
    assert!(charge(&other, Resource::Caches, 1).unwrap_err().starts_with("ReplicaBudgetExceeded"));
    charge(&small, Resource::Caches, 400).unwrap();
    charge(&small, Resource::Content, 100).unwrap();
    charge(&small, Resource::Content, 101).unwrap_err();
}

#[tokio::test]
async fn shared_content_counts_for_each_guest_and_once_for_the_replica() {
    let (replica, guests) = fleet::<5>();
    let share = |guest: &Budget, key| guest.share(Resource::Content, key, 1000);
    let mut shares: Vec<_> =
        guests.iter().chain(&guests).map(|guest| share(guest, "a").unwrap()).collect();
    assert_eq!((replica.usage()[0].1, guests[4].usage()[0].1), (1000, 1000));
    share(&guests[4], "b").unwrap_err();
    shares.drain(..9);
    assert_eq!((replica.usage()[0].1, guests[0].usage()[0].1), (1000, 0));
    drop(shares);
    assert_eq!(replica.usage()[0].1, 0);
}

#[test]
fn a_replica_has_half_of_its_containers_memory() {
    let halves = ["2147483648\n", "max\n", "9223372036854771712\n"].map(crate::settings::half_of);
    assert_eq!(halves, [Some(ByteSize::gib(1)), None, None]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_limit_is_passed_and_all_is_given_back(steps in prop::collection::vec((0usize..4, 0u8..4, 1u64..8), 1..100)) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (replica, guests) = runtime.block_on(async { fleet::<4>() });
        let mut held: Vec<Box<dyn Send>> = Vec::new();
        for (guest, action, size) in steps {
            let (guest, amount) = (&guests[guest], size * size * 20);
            match action {
                0 => held.push(Box::new(charge(guest, Resource::Caches, amount))),
                1 => held.push(Box::new(guest.share(Resource::Content, &size.to_string(), amount))),
                2 => {
                    let meter = Meter::new(guest);
                    prop_assert_eq!(meter.memory(amount.try_into().unwrap()).is_err(), meter.refusal().is_some());
                    held.push(Box::new(meter));
                }
                _ if held.is_empty() => {}
                _ => drop(held.remove(0)),
            }
            prop_assert!(replica.usage()[0].1 <= 3200 && guest.usage()[0].1 <= 1600);
        }
        drop(held);
        prop_assert_eq!(replica.usage()[0].1 + guests.iter().map(|guest| guest.usage()[0].1).sum::<u64>(), 0);
    }
}

#[tokio::test]
async fn a_heavy_guests_task_moves_to_the_lowest_priority_and_back() {
    let ((_, [heavy, quiet]), usual) = (fleet(), priority());
    let task = heavy.run(async move {
        let budget = Budget::current();
        let (account, mut seen) = (budget.0.as_ref().unwrap(), vec![priority()]);
        account.spend(Duration::from_mins(1));
        tokio::task::yield_now().await;
        seen.push(priority());
        seen.push(crate::spawn_blocking(priority).await.unwrap());
        seen.push(budget.turn(Work::Other).await.run(priority).await.unwrap());
        let (task, of_quiet) = async { priority() }.remote_handle();
        quiet.spawn(Box::pin(task));
        seen.push(of_quiet.await);
        *account.earned_at.lock() = std::time::Instant::now();
        tokio::task::yield_now().await;
        seen.push(priority());
        seen
    });
    assert_eq!(task.await, [usual, 19, 19, 19, usual, usual]);
}

#[tokio::test]
async fn a_computation_costs_its_processor_time_and_not_its_waiting() {
    let (_, [guest]) = fleet();
    let account = guest.0.as_ref().unwrap();
    let spend = async |work: fn()| {
        let far = std::time::Instant::now() + Duration::from_secs(1);
        *account.earned_at.lock() = far;
        guest.turn(Work::Other).await.run(work).await.unwrap();
        account.earned_at.lock().duration_since(far)
    };
    let spin = || {
        let used = || rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        while Duration::try_from(used()).unwrap() < Duration::from_millis(60) {}
    };
    assert!(spend(spin).await >= Duration::from_millis(50));
    assert!(
        spend(|| std::thread::sleep(Duration::from_millis(200))).await < Duration::from_millis(50)
    );
}

#[tokio::test]
async fn blocking_work_that_panics_is_an_error_and_frees_its_turn() {
    let (replica, [guest]) = fleet();
    for budget in [guest, Budget::of_sole_cluster(&replica, Degradations::default())] {
        budget.turn(Work::Bundle).await.run(|| -> u8 { panic!() }).await.unwrap_err();
        assert_eq!(budget.turn(Work::Bundle).await.run(|| 7).await.unwrap(), 7);
    }
    crate::spawn_blocking(|| -> u8 { panic!() }).await.unwrap_err();
}

#[tokio::test]
async fn endless_work_holds_up_only_its_own_guest_and_loses_its_priority() {
    let (replica, [loud, quiet]) = fleet();
    let free = replica.turns[0].available_permits();
    replica.turns[0].forget_permits(free - 2);
    let (mut releases, mut jobs) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        let (release, until) = mpsc::channel::<()>();
        releases.push(release);
        jobs.push(tokio::spawn(
            loud.turn(Work::Other).await.run(move || (until.recv().ok(), priority()).1),
        ));
    }
    assert!(timeout(Duration::from_millis(50), loud.turn(Work::Other)).await.is_err());
    // The quiet guest gets both turns, so by then both of the other's have run out.
    drop(replica.turns[0].acquire_many(2).await);
    assert_eq!(quiet.turn(Work::Bundle).await.run(|| 7).await.unwrap(), 7);
    drop(releases);
    for job in jobs {
        assert_eq!(job.await.unwrap().unwrap(), 19);
    }
    let _parsing = quiet.turn(Work::Bundle).await;
    assert!(timeout(Duration::from_millis(50), quiet.turn(Work::Bundle)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn large_manifests_are_parsed_a_few_at_a_time_and_small_ones_never_wait() {
    let (_, [guest, other]) = fleet();
    let held = guest.room_for_parsed(usize::MAX).await;
    assert!(timeout(Duration::from_secs(1), guest.room_for_parsed(1 << 20)).await.is_err());
    drop((guest.room_for_parsed(1000).await, other.room_for_parsed(1 << 20).await, held));
    assert!(guest.room_for_parsed(1 << 20).await.is_some());
}
