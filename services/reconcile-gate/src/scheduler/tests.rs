use futures::FutureExt;
use towline_controller::Hold;
use towline_proto::v1::GateExplainRequest;

use super::*;

const LIMIT: Duration = Duration::from_secs(30);

fn ledger() -> SharedLedger {
    let limit = |concurrency: u32| Limit {
        concurrency: concurrency.try_into().unwrap(),
        rate: 10.try_into().unwrap(),
    };
    SharedLedger::start(limit(1), limit(9), LIMIT)
}

fn key(object: &str) -> ReconcileKey {
    ReconcileKey { guest: "g".into(), controller: "c".into(), object: object.into() }
}

fn report(hold: Hold) -> Report {
    Report { hold, breaker: Instant::now(), failures: 0, failure: String::new() }
}

fn reasons(ledger: &SharedLedger) -> Vec<String> {
    let states = ledger.lock().explain(&GateExplainRequest::default(), Instant::now()).states;
    states.into_iter().map(|state| state.reason).collect()
}

#[tokio::test(start_paused = true)]
async fn a_reported_hold_is_explained_while_it_lasts_and_never_enforced() {
    let (ledger, second) = (ledger(), Duration::from_secs(1));
    let (breaker, retry) = (Instant::now() + second, Instant::now() + 2 * second);
    ledger.report(&key("a"), Some(Report { breaker, ..report(Hold::Backoff(retry)) }), 0);
    for reason in ["Breaker", "Backoff", "Due"] {
        assert_eq!(reasons(&ledger), [reason]);
        tokio::time::sleep(second).await;
    }

    ledger.report(&key("a"), Some(report(Hold::Stalled)), 0);
    let (admission, runs) = ledger.admit(&key("a"));
    assert!(runs.now_or_never().is_some());
    drop(admission);
    assert_eq!(reasons(&ledger), ["Due"]);
    ledger.report(&key("a"), None, 0);
    assert!(reasons(&ledger).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_admission_ends_when_its_client_goes_or_it_expires() {
    let ledger = ledger();
    let (first, _) = ledger.admit(&key("a"));
    let (_second, mut second_runs) = ledger.admit(&key("b"));
    let (_third, third_runs) = ledger.admit(&key("c"));
    assert_eq!(reasons(&ledger), ["Running", "GuestConcurrency", "GuestConcurrency"]);
    assert!((&mut second_runs).now_or_never().is_none());
    drop(first);
    assert!(second_runs.now_or_never().is_some());
    let start = Instant::now();
    third_runs.await.unwrap();
    assert_eq!(start.elapsed(), LIMIT);
}

#[tokio::test(start_paused = true)]
async fn requests_over_the_rate_delay_the_next_reconcile() {
    let ledger = ledger();
    ledger.report(&key("a"), Some(report(Hold::Settled)), 80);
    let (_admission, runs) = ledger.admit(&key("b"));
    assert_eq!(reasons(&ledger), ["GuestRate"]);
    let start = Instant::now();
    runs.await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(3));
    ledger.forget_guest("g");
    assert!(reasons(&ledger).is_empty());
}
