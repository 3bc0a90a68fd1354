//! The `Rollouts` API: one open stream for each guest that a policy selects, or that has windows.

mod followed;
mod leader;
mod metrics;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};
use towline_fleet::Host;
use towline_proto::internal::v1::rollouts_server::{Rollouts, RolloutsServer};
use towline_proto::internal::v1::{
    CoveredOperator, CsvHealth, FollowRolloutsRequest, FollowRolloutsResponse, UpgradeHop,
    UpgradeStage,
};
use towline_upgrade_policy::{Health, Hop, Operator, Stage};

use crate::guest_streams::GuestStreams;

const MAX_OPERATORS: usize = 2000;

type RolloutStreams = GuestStreams<Report, FollowRolloutsResponse>;

#[derive(Clone)]
struct Report {
    operators: Arc<BTreeMap<String, Vec<Operator>>>,
    offered: Arc<HashMap<String, bool>>,
    /// The hops that have a plan, each once.
    asked: Arc<[UpgradeHop]>,
}

struct Service(Arc<RolloutStreams>);

pub(crate) fn start(host: &mut Host, followed_clusters: Option<PathBuf>) {
    let (streams, fleet) = (Arc::new(RolloutStreams::default()), host.settings.fleet);
    let gauges = metrics::observe(&streams);
    host.serve(RolloutsServer::new(Service(Arc::clone(&streams))));
    host.as_leader(move |management| {
        leader::run(
            management,
            Arc::clone(&streams),
            Arc::clone(&gauges),
            fleet,
            followed_clusters.clone(),
        )
    });
}

#[tonic::async_trait]
impl Rollouts for Service {
    type FollowRolloutsStream = BoxStream<'static, Result<FollowRolloutsResponse, Status>>;

    async fn follow_rollouts(
        &self,
        request: Request<Streaming<FollowRolloutsRequest>>,
    ) -> Result<Response<Self::FollowRolloutsStream>, Status> {
        let read = |request: FollowRolloutsRequest| (request.guest.clone(), Report::new(request));
        Arc::clone(&self.0).accept(request.into_inner(), read).await.map(Response::new)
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
