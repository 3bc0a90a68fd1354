//! Answers a request in the replica that holds its guest.

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use http::HeaderValue;
use http::header::WARNING;
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use towline_access::{Decision, Delegation};
use towline_controller::{ObjectKey, Scope, Store, UNTRACKED, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::CatalogSource;
use towline_kube_types::package_manifest::CatalogReference;
use towline_packages::api::{self, Refusal, Request};
use towline_server::blocking;
use towline_server::http2::holding;

use super::dispatch::{Call, Response, streamed};
use crate::grpc::catalogs::not_held;
use crate::replica::GuestState;
use crate::state::Catalogs;

/// The limit for one guest. Each answer holds one part of a list in memory.
const ANSWERS_AT_ONCE: usize = 64;
/// How long a further answer waits for one of those to end.
const ROOM_WAIT: Duration = Duration::from_secs(3);
/// How long an answer waits for catalogs that are being read for the first time, as after a restart.
const LOADING_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);
const MAX_WARNINGS: usize = 10;

/// What a replica keeps to answer for one guest.
pub(crate) struct Holder {
    callers: Delegation,
    /// The labels of the CatalogSources, which the controllers' cache leaves out.
    labels: Store<PartialObjectMeta<CatalogSource>>,
    answers: Arc<Semaphore>,
}

impl Holder {
    pub(crate) fn start(guest: &ManagedCluster) -> Self {
        let labels =
            guest.watch(Watch::all().shape(|source: &mut PartialObjectMeta<CatalogSource>| {
                source.metadata.annotations = None;
                true
            }));
        let answers = Arc::new(Semaphore::new(ANSWERS_AT_ONCE));
        Self { callers: Delegation::start(&guest.informers), labels, answers }
    }

    /// The catalogs that a request sees and that have packages, and the names of those that have none yet.
    async fn catalogs(
        &self,
        catalogs: &Catalogs,
        request: &Request,
    ) -> (Vec<api::Catalog>, Vec<ObjectKey>) {
        tokio::join!(catalogs.ready(), self.labels.ready());
        let (global, deadline) =
            (&catalogs.guest.global_catalog_namespace, Instant::now() + LOADING_WAIT);
        let seen = || {
            let mut all = catalogs.all();
            all.retain(|catalog| request.sees(&catalog.key.namespace, global));
            all
        };
        while seen().iter().any(|catalog| catalog.awaits_packages()) && Instant::now() < deadline {
            sleep(POLL).await;
        }
        let (mut found, mut unread) = (Vec::new(), Vec::new());
        for catalog in seen() {
            let ObjectKey { namespace, name } = &catalog.key;
            let index = catalog.packages.pick(UNTRACKED, |packages| packages.index.clone());
            let Some((index, source)) = index.zip(catalogs.sources.get(UNTRACKED, namespace, name))
            else {
                unread.push(catalog.key.clone());
                continue;
            };
            let labels = |source: &PartialObjectMeta<_>| source.metadata.labels.clone();
            let labels = self.labels.pick(UNTRACKED, Scope::Object(namespace, name), labels).pop();
            found.push(api::Catalog {
                reference: CatalogReference {
                    catalog_source: name.clone(),
                    catalog_source_display_name: source.spec.display_name.clone(),
                    catalog_source_publisher: source.spec.publisher.clone(),
                    catalog_source_namespace: namespace.clone(),
                },
                labels: labels.unwrap_or_default(),
                created: source.creation_timestamp().map(|time| time.0).unwrap_or_default(),
                priority: source.spec.priority,
                index: Arc::clone(&index),
            });
        }
        (found, unread)
    }
}

/// An error means that there is no answer here and now.
pub(super) async fn answer(guest: &GuestState, call: &Call) -> Result<Response, Status> {
    let holder = guest.packages.as_ref().ok_or_else(|| {
        Status::unavailable("Towline has not been asked to serve this cluster's PackageManifests")
    })?;
    let request = Request::of(&call.head);
    let refuse = |refusal: Refusal| Ok(streamed(refusal.into_response()));
    let answer = async {
        let Call { head, certificates, address, .. } = call;
        match holder
            .callers
            .decide(*address, certificates, &head.headers, &request.attributes)
            .await?
        {
            Decision::Allowed => {}
            Decision::Unauthenticated => return refuse(Refusal::unauthorized()),
            Decision::Forbidden(user) => {
                return refuse(Refusal::forbidden(&user, &request.attributes));
            }
        }
        if head.headers.contains_key("impersonate-user") {
            return refuse(Refusal::bad_request(
                "to act as another user, ask through the API server",
            ));
        }
        if let Some(discovery) = api::answer_without_catalogs(&request) {
            return Ok(streamed(discovery));
        }
        let (catalogs, unread) = holder.catalogs(&guest.catalogs, &request).await;
        let Ok(Ok(permit)) = timeout(ROOM_WAIT, Arc::clone(&holder.answers).acquire_owned()).await
        else {
            return refuse(Refusal::too_many_requests(format!(
                "this cluster is at its limit of {ANSWERS_AT_ONCE} answers at once"
            )));
        };
        let request = request.clone();
        let made = blocking(move || Ok(api::answer(&request, catalogs))).map_ok(streamed);
        let mut response = guest.catalogs.guest.informers.tasks.budget.clone().run(made).await?;
        for key in unread.iter().take(MAX_WARNINGS) {
            let warning = format!(
                "299 - \"CatalogSource {key} has not been read, so its packages are missing\""
            );
            if let Ok(warning) = HeaderValue::try_from(warning) {
                response.headers_mut().append(WARNING, warning);
            }
        }
        Ok(holding(permit, response))
    };
    // Releasing a guest empties its list of catalogs, and a client must not take that for their deletion.
    let stopped = &guest.catalogs.stopped;
    let answer = stopped.run_until_cancelled(answer).await.filter(|_| !stopped.is_cancelled());
    answer.unwrap_or_else(|| Err(not_held(&call.guest)))
}
