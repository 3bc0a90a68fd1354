//! The `Installs` API. It runs the pass's own decisions on the caches, and writes nothing.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::ResourceExt;
use tonic::{Request, Response, Status};
use towline_access::Caller;
use towline_catalog::VersionFilter;
use towline_catalog::platform::Release;
use towline_controller::UNTRACKED;
use towline_kube_types::olm::{Subscription, SubscriptionSpec, VERSION_ANNOTATION};
use towline_kube_types::reasons::SubscriptionReason::{BundleUnpackFailed, BundleUnpacking};
use towline_proto::v1::installs_server::Installs;
use towline_proto::v1::{
    ExplainSubscriptionRequest, ExplainSubscriptionResponse, ImaginedSubscription,
    InventoryRequest, InventoryResponse, Operator, PreviewInstallsRequest, PreviewInstallsResponse,
    VisibleCatalog,
};
use towline_subscriptions::catalog::Health;
use towline_subscriptions::decision::Decision;
use towline_subscriptions::summary;
use towline_subscriptions::view::{View, name};

use super::inventory::{self, Filter};
use crate::guest::{Cluster, Clusters, cluster_of, view};

const MAX_IMAGINED: usize = 100;

pub(crate) struct Service(pub(crate) Arc<Clusters>);

async fn decide<'v>(cluster: &Cluster, view: &'v Arc<View>) -> Result<Decision<'v>, Status> {
    let _permit = cluster.resolutions_on_request.acquire().await;
    view::decide(view, cluster.guest.budget())
        .await
        .map_err(|error| Status::internal(error.to_string()))
}

#[tonic::async_trait]
impl Installs for Service {
    async fn preview(
        &self,
        request: Request<PreviewInstallsRequest>,
    ) -> Result<Response<PreviewInstallsResponse>, Status> {
        let PreviewInstallsRequest { guest, namespace, subscriptions } = request.into_inner();
        if subscriptions.len() > MAX_IMAGINED {
            return Err(Status::invalid_argument(format!(
                "a preview takes at most {MAX_IMAGINED} Subscriptions"
            )));
        }
        let cluster = cluster_of(&self.0, &guest)?;
        let mut view = view(&cluster, &namespace)?;
        for imagined in subscriptions {
            imagine(&mut view, imagined, &cluster.guest.global_catalog_namespace)?;
        }
        let view = Arc::new(view);
        let decision = decide(&cluster, &view).await?;
        Ok(Response::new(PreviewInstallsResponse {
            install: decision
                .resolution
                .install
                .iter()
                .map(|selection| summary::planned(&decision, selection))
                .collect(),
            subscriptions: summary::preview(&decision, cluster.guest.observing()),
            warnings: decision.resolution.warnings.clone(),
        }))
    }

    async fn explain(
        &self,
        request: Request<ExplainSubscriptionRequest>,
    ) -> Result<Response<ExplainSubscriptionResponse>, Status> {
        let ExplainSubscriptionRequest { guest, namespace, name } = request.into_inner();
        let cluster = cluster_of(&self.0, &guest)?;
        let view = Arc::new(view(&cluster, &namespace)?);
        let decision = decide(&cluster, &view).await?;
        let is_asked_for =
            |operator: &Operator| operator.namespace == namespace && operator.subscription == name;
        let mut subscription =
            (summary::preview(&decision, cluster.guest.observing()).into_iter().find(is_asked_for))
                .ok_or_else(|| {
                    Status::not_found(format!("namespace {namespace} has no Subscription {name:?}"))
                })?;
        // Only a pass reads bundles, so only it knows that one cannot be read.
        cluster.summaries.for_each(|summary| {
            let unpacking = |operator: &&Operator| {
                operator.next_csv == subscription.next_csv
                    && matches!(
                        operator.reason.as_str().into(),
                        BundleUnpacking | BundleUnpackFailed
                    )
            };
            if let Some(recorded) =
                summary.operators.iter().filter(|operator| is_asked_for(operator)).find(unpacking)
            {
                subscription = recorded.clone();
            }
        });
        let group = decision.next(&name).map(|next| next.group);
        let together =
            decision.resolution.install.iter().filter(|selection| Some(selection.group) == group);
        let catalogs = view.catalogs.iter().map(|source| VisibleCatalog {
            namespace: source.name.namespace.clone(),
            name: source.name.name.clone(),
            priority: source.priority,
            healthy: source.health == Health::Ready,
            digest: source.digest.clone(),
            error: source.error.clone(),
        });
        Ok(Response::new(ExplainSubscriptionResponse {
            approved_with: summary::approved_with(&decision, &subscription),
            subscription: Some(subscription),
            install: together.map(|selection| summary::planned(&decision, selection)).collect(),
            catalogs: catalogs.collect(),
        }))
    }

    type InventoryStream = BoxStream<'static, Result<InventoryResponse, Status>>;

    async fn inventory(
        &self,
        request: Request<InventoryRequest>,
    ) -> Result<Response<Self::InventoryStream>, Status> {
        let caller = Caller::of(&request)?;
        let InventoryRequest { guest, package, version_range, namespace, blocks } =
            request.into_inner();
        let range = Some(version_range)
            .filter(|text| !text.is_empty())
            .map(|text| text.parse::<VersionFilter>());
        let range =
            range.transpose().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let blocks =
            Some(blocks).filter(|text| !text.is_empty()).map(|text| text.parse::<Release>());
        let blocks =
            blocks.transpose().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let clusters = if guest.is_empty() {
            let mut all = self.0.all();
            let visible = caller
                .visible(all.iter().map(|cluster| cluster.guest.id.clone()).collect())
                .await?;
            all.retain(|cluster| visible.contains(&cluster.guest.id));
            all
        } else {
            vec![cluster_of(&self.0, &guest)?]
        };
        // Asking every guest's API server would let one that is down hold up the answer.
        let namespace_missing = match &clusters[..] {
            [cluster] if !guest.is_empty() && !namespace.is_empty() => {
                inventory::lacks_namespace(cluster, &namespace).await
            }
            _ => false,
        };
        let filter = Filter { package, range, namespace };
        let responses = stream::iter(clusters).then(move |cluster| {
            let mut response = inventory::list(&cluster, &filter);
            async move {
                if let Some(target) = blocks {
                    response.operators =
                        inventory::blockers(&cluster, response.operators, target).await?;
                }
                Ok(InventoryResponse { namespace_missing, ..response })
            }
        });
        Ok(Response::new(responses.boxed()))
    }
}

pub(super) fn view(cluster: &Cluster, namespace: &str) -> Result<View, Status> {
    if namespace.is_empty() {
        return Err(Status::invalid_argument("a namespace is required"));
    }
    view::view(cluster, UNTRACKED, namespace)
        .ok_or_else(|| Status::unavailable("the guest's catalogs have not been listed yet"))
}

fn imagine(view: &mut View, imagined: ImaginedSubscription, global: &str) -> Result<(), Status> {
    let ImaginedSubscription {
        name: given,
        package,
        channel,
        catalog_namespace,
        catalog_name,
        starting_csv,
        version_range,
    } = imagined;
    if package.is_empty() || catalog_name.is_empty() {
        return Err(Status::invalid_argument(
            "each Subscription needs a package and a catalog_name",
        ));
    }
    let given = if given.is_empty() { package.clone() } else { given };
    let place = view.subscriptions.binary_search_by(|other| name(&**other).cmp(&given));
    let (place, mut subscription) = match place {
        Ok(place) => (place, Arc::unwrap_or_clone(view.subscriptions.remove(place))),
        Err(place) => (place, Subscription::new(&given, SubscriptionSpec::default())),
    };
    let source_namespace =
        if catalog_namespace.is_empty() { global.to_owned() } else { catalog_namespace };
    subscription.spec = SubscriptionSpec {
        source: catalog_name,
        source_namespace,
        name: package,
        channel,
        starting_csv,
        ..subscription.spec
    };
    subscription.annotations_mut().insert(VERSION_ANNOTATION.to_owned(), version_range);
    view.subscriptions.insert(place, Arc::new(subscription));
    Ok(())
}
