//! Keeps one stream open to the gate, over which a guest's latest report goes and its answers come.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_stream::wrappers::WatchStream;
use tonic::{Response, Status, Streaming};
use towline_backoff::Backoff;

const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(250), Duration::from_secs(3)).with_jitter(0.5);

/// What the gate has last said.
#[derive(Clone, Default)]
pub(crate) enum GateState<A> {
    #[default]
    Awaited,
    Answer(A),
    Down,
}

/// Runs until this future is dropped. It calls only once the report `is_made`. `held` names what waits while the gate is down.
pub(crate) async fn exchange<R, A, F>(
    guest: &str,
    held: &str,
    report: &watch::Sender<R>,
    is_made: fn(&R) -> bool,
    gate_state: &watch::Sender<GateState<A>>,
    call: impl Fn(WatchStream<R>) -> F,
) where
    R: Clone + Send + Sync + 'static,
    F: Future<Output = Result<Response<Streaming<A>>, Status>>,
{
    drop(report.subscribe().wait_for(is_made).await);
    let mut backoff = BACKOFF;
    loop {
        let follow = async {
            let mut answers = call(WatchStream::new(report.subscribe())).await?.into_inner();
            while let Some(answer) = answers.message().await? {
                backoff.reset();
                gate_state.send_replace(GateState::Answer(answer));
            }
            Ok::<_, Status>(())
        };
        let error = follow.await.err().map(|status| status.message().to_owned());
        let was_down = matches!(*gate_state.borrow(), GateState::Down);
        if !was_down {
            tracing::warn!(guest, error, "the gate does not answer, so {held} hold");
            gate_state.send_replace(GateState::Down);
        }
        sleep(backoff.fail()).await;
    }
}
