//! The two `Gate` APIs: one for the services, and one for people.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;
use tonic::{Request, Response, Status};
use towline_access::Caller;
use towline_controller::{Hold, ObjectKey, Store, UNTRACKED};
use towline_fleet::{LOCAL, PerGuest};
use towline_kube_types::v1alpha1::Guest;
use towline_proto::internal::v1::{
    AdmitRequest, AdmitResponse, ReconcileOutcome, ReportGuestsRequest, ReportGuestsResponse,
    ReportRequest, ReportResponse,
};
use towline_proto::v1::{
    GateExplainRequest, GateExplainResponse, ListGuestsRequest, ListGuestsResponse, ReconcileKey,
};
use towline_proto::{internal, v1};

use crate::facts::Facts;
use crate::scheduler::Scheduler;
use crate::state::Report;

const MAX_KEY_BYTES: usize = 1024;
const MAX_FAILURE_BYTES: usize = 1024;
const MAX_DELAY: Duration = Duration::from_hours(24 * 366);

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) scheduler: Scheduler,
    pub(crate) facts: Arc<Facts>,
    /// The Guests of the management cluster, while this replica leads a fleet.
    pub(crate) guests: Arc<PerGuest<Store<Guest>>>,
}

impl Service {
    /// The Guests by their ids.
    fn guests(&self) -> Option<BTreeMap<String, Arc<Guest>>> {
        let guests = self.guests.get(LOCAL)?.list(UNTRACKED).into_iter();
        Some(guests.map(|guest| (ObjectKey::of(&guest.metadata).to_string(), guest)).collect())
    }
}

fn checked(key: Option<ReconcileKey>) -> Result<ReconcileKey, Status> {
    let key = key.unwrap_or_default();
    if key.guest.is_empty() || key.controller.is_empty() {
        return Err(Status::invalid_argument("the key needs a guest and a controller"));
    }
    if key.guest.len() + key.controller.len() + key.object.len() > MAX_KEY_BYTES {
        return Err(Status::invalid_argument(format!(
            "the key is longer than the limit of {MAX_KEY_BYTES} bytes"
        )));
    }
    Ok(key)
}

#[tonic::async_trait]
impl internal::v1::gate_server::Gate for Service {
    type AdmitStream = BoxStream<'static, Result<AdmitResponse, Status>>;

    async fn admit(
        &self,
        request: Request<AdmitRequest>,
    ) -> Result<Response<Self::AdmitStream>, Status> {
        let (admission, granted) = self.scheduler.admit(&checked(request.into_inner().key)?);
        let queued = granted.is_empty().then_some(AdmitResponse { granted: false });
        let run = granted.map(|_| AdmitResponse { granted: true });
        let hold_open = async move {
            let _admission = admission;
            std::future::pending().await
        };
        let replies = stream::iter(queued).chain(run.into_stream()).chain(hold_open.into_stream());
        Ok(Response::new(replies.map(Ok).boxed()))
    }

    async fn report(
        &self,
        request: Request<ReportRequest>,
    ) -> Result<Response<ReportResponse>, Status> {
        let (request, now) = (request.into_inner(), Instant::now());
        let after = |millis| now + Duration::from_millis(millis).min(MAX_DELAY);
        let hold = match request.outcome() {
            ReconcileOutcome::Unspecified => {
                return Err(Status::invalid_argument("the report needs an outcome"));
            }
            ReconcileOutcome::Done => Some(Hold::Settled),
            ReconcileOutcome::Again => Some(Hold::Scheduled(after(request.delay_millis))),
            ReconcileOutcome::Failed => Some(Hold::Backoff(after(request.delay_millis))),
            ReconcileOutcome::Stalled => Some(Hold::Stalled),
            ReconcileOutcome::Gone => None,
        };
        let failure = &request.failure[..request.failure.floor_char_boundary(MAX_FAILURE_BYTES)];
        let report = hold.map(|hold| Report {
            hold,
            breaker: after(request.breaker_millis),
            failures: request.failures,
            failure: failure.to_owned(),
        });
        let api_requests = request.api_requests.try_into().unwrap_or(u32::MAX);
        self.scheduler.report(&checked(request.key)?, report, api_requests);
        Ok(Response::new(ReportResponse {}))
    }

    async fn report_guests(
        &self,
        request: Request<ReportGuestsRequest>,
    ) -> Result<Response<ReportGuestsResponse>, Status> {
        Ok(Response::new(ReportGuestsResponse {
            epoch: self.facts.record(request.into_inner(), Instant::now()),
        }))
    }
}

#[tonic::async_trait]
impl v1::gate_server::Gate for Service {
    async fn explain(
        &self,
        request: Request<GateExplainRequest>,
    ) -> Result<Response<GateExplainResponse>, Status> {
        let mut ids: BTreeSet<_> = self.scheduler.lock().objects.keys().cloned().collect();
        ids.extend(self.guests().unwrap_or_default().into_keys());
        let visible = Caller::of(&request)?.visible(ids).await?;
        Ok(Response::new(self.scheduler.lock().explain(
            request.get_ref(),
            &visible,
            Instant::now(),
        )))
    }

    type ListGuestsStream = BoxStream<'static, Result<ListGuestsResponse, Status>>;

    async fn list_guests(
        &self,
        request: Request<ListGuestsRequest>,
    ) -> Result<Response<Self::ListGuestsStream>, Status> {
        let unread = || {
            Status::unavailable(
                "this replica does not lead a fleet, or has not read its Guests yet",
            )
        };
        let (mut guests, only) = (self.guests().ok_or_else(unread)?, &request.get_ref().guest);
        let visible = Caller::of(&request)?.visible(guests.keys().cloned().collect()).await?;
        guests.retain(|id, _| visible.contains(id) && (only.is_empty() || id == only));
        let reply = |(guest, object)| {
            Ok(ListGuestsResponse { guest, object: serde_json::json!(object).to_string() })
        };
        Ok(Response::new(stream::iter(guests).map(reply).boxed()))
    }
}
