//! The `Rollouts` API: one open stream for each guest that a policy selects, or that has windows.

mod leader;
mod metrics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status, Streaming};
use towline_fleet::Host;
use towline_proto::internal::v1::rollouts_server::{Rollouts, RolloutsServer};
use towline_proto::internal::v1::{
    CoveredOperator, CsvHealth, FollowRolloutsRequest, FollowRolloutsResponse, UpgradeHop,
    UpgradeStage,
};
use towline_upgrade_policy::{Health, Hop, Operator, Stage};

const MAX_OPERATORS: usize = 2000;

/// What the API and the leader's loop share.
#[derive(Default)]
struct RolloutStreams {
    /// By guest. `None` unless this replica leads.
    by_guest: Mutex<Option<HashMap<String, GuestStream>>>,
    changed: Notify,
    gauges: Mutex<metrics::Gauges>,
}

/// One guest's stream, which ends when this is dropped.
struct GuestStream {
    id: u64,
    report: Report,
    answer: watch::Sender<Option<FollowRolloutsResponse>>,
}

#[derive(Clone)]
struct Report {
    operators: Arc<BTreeMap<String, Vec<Operator>>>,
    offered: Arc<HashMap<String, bool>>,
    /// The hops that have a plan, each once.
    asked: Arc<[UpgradeHop]>,
}

struct Service(Arc<RolloutStreams>);

pub(crate) fn start(host: &mut Host) {
    let (streams, fleet) = (Arc::new(RolloutStreams::default()), host.settings.fleet);
    metrics::observe(&streams);
    host.serve(RolloutsServer::new(Service(Arc::clone(&streams))));
    host.as_leader(move |management| leader::run(management, Arc::clone(&streams), fleet));
}

#[tonic::async_trait]
impl Rollouts for Service {
    type FollowRolloutsStream = BoxStream<'static, Result<FollowRolloutsResponse, Status>>;

    async fn follow_rollouts(
        &self,
        request: Request<Streaming<FollowRolloutsRequest>>,
    ) -> Result<Response<Self::FollowRolloutsStream>, Status> {
        let mut reports = request.into_inner();
        let first = reports.message().await?.unwrap_or_default();
        let guest = first.guest.clone();
        if guest.is_empty() {
            return Err(Status::invalid_argument("the first message names no guest"));
        }
        let (streams, id, (answer, answers)) =
            (Arc::clone(&self.0), fastrand::u64(..), watch::channel(None));
        let stream = GuestStream { id, report: Report::new(first), answer };
        let follows = || Status::unavailable("this replica of reconcile-gate does not lead");
        streams.by_guest.lock().as_mut().ok_or_else(follows)?.insert(guest.clone(), stream);
        streams.changed.notify_one();
        tokio::spawn(async move {
            loop {
                let report = reports.message().await.ok().flatten().map(Report::new);
                let mut by_guest = streams.by_guest.lock();
                let Some(by_guest) = by_guest.as_mut() else { return };
                // Another replica may have taken the guest over.
                let Some(stream) = by_guest.get_mut(&guest).filter(|stream| stream.id == id) else {
                    return;
                };
                streams.changed.notify_one();
                let Some(report) = report else { return drop(by_guest.remove(&guest)) };
                stream.report = report;
            }
        });
        Ok(Response::new(WatchStream::new(answers).filter_map(std::future::ready).map(Ok).boxed()))
    }
}

impl Report {
    fn new(request: FollowRolloutsRequest) -> Self {
        let mut operators: BTreeMap<String, Vec<Operator>> = BTreeMap::new();
        let mut asked = Vec::new();
        for operator in request.operators.into_iter().take(MAX_OPERATORS) {
            let health = match operator.health() {
                CsvHealth::Unspecified => Health::Pending,
                CsvHealth::Succeeded => Health::Succeeded,
                CsvHealth::Failed => Health::Failed,
            };
            let stage = match operator.stage() {
                UpgradeStage::Unspecified => Stage::Unplanned,
                UpgradeStage::AwaitingApproval => Stage::AwaitingApproval,
                UpgradeStage::Ready => Stage::Ready,
                UpgradeStage::Started => Stage::Started,
            };
            let CoveredOperator { hop: Some(wire), detail, stranded, .. } = operator else {
                continue;
            };
            let operator = Operator { hop: hop(&wire), health, stage, detail, stranded };
            operators.entry(wire.package.clone()).or_default().push(operator);
            asked.extend((stage != Stage::Unplanned).then_some(wire));
        }
        asked.sort_by_cached_key(|hop| {
            (hop.package.clone(), hop.from.clone(), hop.to.clone(), hop.to_minimum)
        });
        asked.dedup();
        let offered = Arc::new(request.offered.into_iter().take(MAX_OPERATORS).collect());
        Self { operators: Arc::new(operators), offered, asked: asked.into() }
    }
}

fn hop(wire: &UpgradeHop) -> Hop {
    Hop { from: wire.from.parse().ok(), to: wire.to.parse().ok(), to_minimum: wire.to_minimum }
}
