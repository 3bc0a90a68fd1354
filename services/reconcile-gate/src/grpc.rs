//! The `Gate` API.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;
use tonic::{Response, Status};
use towline_contracts::v1::gate_server::Gate;
use towline_contracts::v1::{
    AdmitRequest, AdmitResponse, GateExplainRequest, GateExplainResponse, ReconcileOutcome,
    ReportGuestsRequest, ReportGuestsResponse, ReportRequest, ReportResponse, Verdict,
};
use towline_gate::policy::Ending;

use crate::facts::Facts;
use crate::ledger::{Decision, Request, SharedLedger};

const MAX_KEY_BYTES: usize = 1024;
const MAX_FAILURE_BYTES: usize = 1024;

pub(crate) struct Service {
    pub(crate) ledger: SharedLedger,
    pub(crate) facts: Arc<Facts>,
}

fn checked(request: Option<AdmitRequest>) -> Result<Request, Status> {
    let AdmitRequest { key, session, runs, fingerprint } = request.unwrap_or_default();
    let key = key.unwrap_or_default();
    if key.guest.is_empty() || key.controller.is_empty() {
        return Err(Status::invalid_argument("the key needs a guest and a controller"));
    }
    if key.guest.len() + key.controller.len() + key.object.len() > MAX_KEY_BYTES {
        return Err(Status::invalid_argument(format!(
            "the key is longer than the limit of {MAX_KEY_BYTES} bytes"
        )));
    }
    Ok(Request { key, session, runs, fingerprint: fingerprint.unwrap_or_default().into() })
}

fn reply(verdict: Verdict, delay: Duration) -> AdmitResponse {
    AdmitResponse {
        verdict: verdict.into(),
        delay_millis: delay.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX),
    }
}

#[tonic::async_trait]
impl Gate for Service {
    type AdmitStream = BoxStream<'static, Result<AdmitResponse, Status>>;

    async fn admit(
        &self,
        request: tonic::Request<AdmitRequest>,
    ) -> Result<Response<Self::AdmitStream>, Status> {
        let replies = match self.ledger.admit(&checked(Some(request.into_inner()))?) {
            Decision::Held(hold) => {
                let delay = hold.until().map(|until| until - Instant::now());
                stream::iter([reply(
                    delay.map_or(Verdict::Skip, |_| Verdict::Wait),
                    delay.unwrap_or_default(),
                )])
                .boxed()
            }
            Decision::Admitted(admission, granted) => {
                let queued = granted.is_empty().then(|| reply(Verdict::Queued, Duration::ZERO));
                let run = granted.map(|_| reply(Verdict::Run, Duration::ZERO));
                let hold_open = async move {
                    let _admission = admission;
                    std::future::pending().await
                };
                stream::iter(queued).chain(run.into_stream()).chain(hold_open.into_stream()).boxed()
            }
        };
        Ok(Response::new(replies.map(Ok).boxed()))
    }

    async fn report(
        &self,
        request: tonic::Request<ReportRequest>,
    ) -> Result<Response<ReportResponse>, Status> {
        let report = request.into_inner();
        let ending = match report.outcome() {
            ReconcileOutcome::Unspecified => {
                return Err(Status::invalid_argument("the report needs an outcome"));
            }
            ReconcileOutcome::Done => Some(Ending::Done),
            ReconcileOutcome::Again => {
                Some(Ending::Again(Duration::from_millis(report.delay_millis)))
            }
            ReconcileOutcome::Failed => Some(Ending::Failed),
            ReconcileOutcome::Stalled => Some(Ending::Stalled),
            ReconcileOutcome::Gone => None,
        };
        let failure =
            report.failure[..report.failure.floor_char_boundary(MAX_FAILURE_BYTES)].to_owned();
        self.ledger.report(
            &checked(report.admission)?,
            ending,
            failure,
            report.api_requests.try_into().unwrap_or(u32::MAX),
        );
        Ok(Response::new(ReportResponse {}))
    }

    async fn explain(
        &self,
        request: tonic::Request<GateExplainRequest>,
    ) -> Result<Response<GateExplainResponse>, Status> {
        Ok(Response::new(self.ledger.lock().explain(request.get_ref(), Instant::now())))
    }

    async fn report_guests(
        &self,
        request: tonic::Request<ReportGuestsRequest>,
    ) -> Result<Response<ReportGuestsResponse>, Status> {
        Ok(Response::new(ReportGuestsResponse {
            epoch: self.facts.take(request.into_inner(), Instant::now()),
        }))
    }
}
