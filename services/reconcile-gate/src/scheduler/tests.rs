use futures::FutureExt;
use towline_controller::Hold;
use towline_proto::v1::GateExplainRequest;

use super::*;

const LIMIT: Duration = Duration::from_secs(30);

fn scheduler() -> Scheduler {
    let limit = |concurrency: u32| Limit {
        concurrency: concurrency.try_into().unwrap(),
        rate: 10.try_into().unwrap(),
    };
    Scheduler::start(limit(1), limit(9), LIMIT, &towline_server::Tasks::default())
}

fn key(object: &str) -> ReconcileKey {
    ReconcileKey { guest: "g".into(), controller: "c".into(), object: object.into() }
}

fn report(hold: Hold) -> Report {
    Report { hold, breaker: Instant::now(), failures: 0, failure: String::new() }
}

fn reasons(scheduler: &Scheduler) -> Vec<String> {
    let visible = scheduler.lock().objects.keys().cloned().collect();
    let states =
        scheduler.lock().explain(&GateExplainRequest::default(), &visible, Instant::now()).states;
    states.into_iter().map(|state| state.reason).collect()
}

#[tokio::test(start_paused = true)]
async fn a_reported_hold_is_explained_while_it_lasts_and_never_enforced() {
    let (scheduler, second) = (scheduler(), Duration::from_secs(1));
    let (breaker, retry) = (Instant::now() + second, Instant::now() + 2 * second);
    scheduler.report(&key("a"), Some(Report { breaker, ..report(Hold::Backoff(retry)) }), 0);
    for reason in ["Breaker", "Backoff", "Due"] {
        assert_eq!(reasons(&scheduler), [reason]);
        tokio::time::sleep(second).await;
    }

    scheduler.report(&key("a"), Some(report(Hold::Stalled)), 0);
    let (admission, runs) = scheduler.admit(&key("a"));
    assert!(runs.now_or_never().is_some());
    drop(admission);
    assert_eq!(reasons(&scheduler), ["Due"]);
    scheduler.report(&key("a"), None, 0);
    assert!(reasons(&scheduler).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_admission_ends_when_its_client_goes_or_it_expires() {
    let scheduler = scheduler();
    let (first, _) = scheduler.admit(&key("a"));
    let (_second, mut second_runs) = scheduler.admit(&key("b"));
    let (_third, third_runs) = scheduler.admit(&key("c"));
    assert_eq!(reasons(&scheduler), ["Running", "GuestConcurrency", "GuestConcurrency"]);
    assert!((&mut second_runs).now_or_never().is_none());
    drop(first);
    assert!(second_runs.now_or_never().is_some());
    let start = Instant::now();
    third_runs.await.unwrap();
    assert_eq!(start.elapsed(), LIMIT);
}

#[tokio::test(start_paused = true)]
async fn requests_over_the_rate_delay_the_next_reconcile() {
    let scheduler = scheduler();
    scheduler.report(&key("a"), Some(report(Hold::Settled)), 80);
    let (_admission, runs) = scheduler.admit(&key("b"));
    assert_eq!(reasons(&scheduler), ["GuestRate"]);
    let start = Instant::now();
    runs.await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(3));
    scheduler.forget_guest("g");
    assert!(reasons(&scheduler).is_empty());
}
