use futures::FutureExt;
use towline_contracts::v1::GateExplainRequest;

use super::*;

const LIMIT: Duration = Duration::from_secs(30);

fn ledger() -> SharedLedger {
    let limit = |concurrency: u32| Limit {
        concurrency: concurrency.try_into().unwrap(),
        rate: 10.try_into().unwrap(),
    };
    SharedLedger::start(limit(1), limit(9), LIMIT)
}

fn request(object: &str, session: u64, runs: u64) -> Request {
    let key = ReconcileKey { guest: "g".into(), controller: "c".into(), object: object.into() };
    Request { key, session, runs, fingerprint: Fingerprint::default() }
}

fn admitted(ledger: &SharedLedger, request: &Request) -> (Admission, oneshot::Receiver<()>) {
    match ledger.admit(request) {
        Decision::Admitted(admission, granted) => (admission, granted),
        Decision::Held(hold) => panic!("held: {hold:?}"),
    }
}

fn reasons(ledger: &SharedLedger) -> Vec<String> {
    let states = ledger.lock().explain(&GateExplainRequest::default(), Instant::now()).states;
    states.into_iter().map(|state| state.reason).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_holds_its_own_session_but_not_a_restarted_or_unheard_client() {
    for (session, runs) in [(2, 1), (1, 2)] {
        let ledger = ledger();
        ledger.report(&request("a", 1, 0), Some(Ending::Failed), "Broken".into(), 0);
        assert!(matches!(ledger.admit(&request("a", 1, 1)), Decision::Held(Hold::Backoff(_))));
        assert_eq!(reasons(&ledger), ["Backoff"]);
        admitted(&ledger, &request("a", session, runs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_freed_when_its_client_goes_or_it_expires() {
    let ledger = ledger();
    let (first, _) = admitted(&ledger, &request("a", 1, 0));
    let (_second, mut second_runs) = admitted(&ledger, &request("b", 1, 0));
    let (_third, third_runs) = admitted(&ledger, &request("c", 1, 0));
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
    ledger.report(&request("a", 1, 0), Some(Ending::Done), String::new(), 80);
    let (_admission, runs) = admitted(&ledger, &request("b", 1, 0));
    assert_eq!(reasons(&ledger), ["GuestRate"]);
    let start = Instant::now();
    runs.await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(3));
    ledger.forget_guest("g");
    assert!(reasons(&ledger).is_empty());
}
