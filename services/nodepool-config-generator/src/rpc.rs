//! The `NodePools` API.

use std::fmt::Display;
use std::sync::Arc;

use tonic::{Request, Response, Status};
use towline_controller::UNTRACKED;
use towline_documents::Budget;
use towline_fleet::{LOCAL, PerGuest};
use towline_node_config::preview::{Options, Proposal};
use towline_node_config::{
    ImageInfo, Images, Inputs, Kind, Name, Objects, Overrides, REQUEST_LIMITS, read_request,
    resolve,
};
use towline_proto::v1::node_pools_server::NodePools;
use towline_proto::v1::render_request::Pool;
use towline_proto::v1::{
    PreviewRequest, PreviewResponse, RenderRequest, RenderResponse, UnpredictedPool,
};
use towline_server::blocking;

use crate::api::verified_hash;
use crate::controller::{Pools, Shared};
use crate::forecast::{forecast, reasons};

pub(crate) struct Service {
    pub(crate) shared: Arc<Shared>,
    pub(crate) running: Arc<PerGuest<Pools>>,
}

fn invalid<E: Display>(field: &'static str) -> impl Fn(E) -> Status {
    move |error| Status::invalid_argument(format!("{field}: {error}"))
}

fn overrides(list: Option<&str>) -> Result<Option<Overrides>, Status> {
    list.map(str::parse).transpose().map_err(invalid("registry_overrides"))
}

fn check_guest(guest: &str) -> Result<(), Status> {
    if guest.is_empty() || guest == LOCAL {
        return Ok(());
    }
    Err(Status::invalid_argument("guest: NodePools live in the management cluster; leave it empty"))
}

fn check_listed(pools: &Pools, pool: &Name) -> Result<(), Status> {
    pools.unlisted_namespace(UNTRACKED, pool).map_or(Ok(()), |namespace| {
        Err(Status::unavailable(format!(
            "the Secrets and ConfigMaps of namespace {namespace} have not been read yet; if this lasts, see the log of \
             nodepool-config-generator"
        )))
    })
}

impl Service {
    fn pools(&self) -> Result<Arc<Pools>, Status> {
        self.running
            .get(LOCAL)
            .ok_or_else(|| Status::unavailable("this replica stands by; ask the one that leads"))
    }

    fn pools_with_cache(&self) -> Result<Arc<Pools>, Status> {
        let pools = self.pools()?;
        match pools.cache.has_node_pools() {
            Some(false) => Err(Status::failed_precondition(
                "this cluster has no NodePool API; is HyperShift installed?",
            )),
            _ if !pools.cache.is_complete() => {
                Err(Status::unavailable("the cluster is still being read"))
            }
            _ => Ok(pools),
        }
    }

    async fn inputs(&self, pool: Option<Pool>) -> Result<Inputs, Status> {
        let operator = self.shared.operator.clone();
        match pool {
            None => Err(Status::invalid_argument("give name or objects")),
            Some(Pool::Name(name)) => {
                let (namespace, pool) =
                    name.split_once('/').ok_or("write namespace/name").map_err(invalid("name"))?;
                let (pools, pool) = (self.pools_with_cache()?, Name::new(namespace, pool));
                check_listed(&pools, &pool)?;
                let inputs = pools.cache.objects.untracked().inputs(&pool, &operator);
                inputs.ok_or_else(|| {
                    Status::not_found(format!("NodePool {name:.300} does not exist"))
                })
            }
            Some(Pool::Objects(text)) => {
                blocking(move || {
                    let mut objects = Objects::default();
                    objects.extend(read_request(&[text], "default").map_err(invalid("objects"))?);
                    objects.only_pool(&operator).map_err(invalid("objects"))
                })
                .await
            }
        }
    }
}

#[tonic::async_trait]
impl NodePools for Service {
    async fn render(
        &self,
        request: Request<RenderRequest>,
    ) -> Result<Response<RenderResponse>, Status> {
        let request = request.into_inner();
        check_guest(&request.guest)?;
        let live = matches!(request.pool, Some(Pool::Name(_)));
        let mut inputs = self.inputs(request.pool).await?;
        if let Some(overrides) = overrides(request.registry_overrides.as_deref())? {
            inputs.set_overrides(overrides);
        }
        let decide = |images: &dyn Images| {
            tokio::task::block_in_place(|| resolve(&inputs, images, &self.shared.parser))
        };
        let resolved = if request.image_info.is_empty() {
            self.pools()?.registries.answer(&inputs, decide).await
        } else {
            let info = &request.image_info;
            Budget::new(REQUEST_LIMITS).admit(info).map_err(invalid("image_info"))?;
            decide(&serde_json::from_str::<ImageInfo>(info).map_err(invalid("image_info"))?)
        };
        let resolved = resolved.map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(RenderResponse {
            rollout: resolved.rollout(),
            reasons: resolved.compared().map(|live| reasons(&live.changes)).unwrap_or_default(),
            haproxy_image: resolved.haproxy_image,
            haproxy_image_source: resolved.haproxy_image_source.as_str().to_owned(),
            config: if live { String::new() } else { resolved.rendering.config },
            config_hash: resolved.rendering.config_hash,
            config_version_hash: resolved.rendering.config_version_hash,
            version: resolved.version,
        }))
    }

    async fn preview(
        &self,
        request: Request<PreviewRequest>,
    ) -> Result<Response<PreviewResponse>, Status> {
        let request = request.into_inner();
        check_guest(&request.guest)?;
        let (pools, operator) = (self.pools_with_cache()?, self.shared.operator.clone());
        let registries = pools.registries.clone();
        let options = Options {
            now: jiff::Timestamp::now(),
            verified_hashes: pools
                .configs()
                .iter()
                .filter_map(|config| verified_hash(config))
                .collect(),
            show_contents: request.show_contents,
        };
        let scenario = blocking(move || {
            let namespace =
                if request.namespace.is_empty() { "default" } else { &request.namespace };
            let proposal = Proposal {
                objects: read_request(&request.files, namespace).map_err(invalid("files"))?,
                default_image: request.default_image,
                overrides: overrides(request.registry_overrides.as_deref())?,
            };
            if proposal.is_empty() {
                return Err(Status::invalid_argument(
                    "the request changes nothing that a NodePool depends on",
                ));
            }
            // The cache is copied, so that the watches do not wait for the preview.
            let mut live = pools.cache.objects.untracked().clone();
            let unlisted = |pool: &Name| Some((pool.clone(), check_listed(&pools, pool).err()?));
            let unlisted: Vec<_> = live.names(Kind::NodePool).filter_map(unlisted).collect();
            for (pool, _) in &unlisted {
                live.remove(Kind::NodePool, pool);
            }
            Ok((proposal.against(&live, &operator), unlisted))
        });
        let (scenario, unlisted) = scenario.await?;
        let response = forecast(scenario, &registries, None, &self.shared.parser, options).await;
        let mut response = response.map_err(|error| Status::internal(error.to_string()))?;
        response.failures.extend(unlisted.iter().map(|(pool, cause)| UnpredictedPool {
            namespace: pool.namespace.clone(),
            name: pool.name.clone(),
            reason: "NotRead".to_owned(),
            message: cause.message().to_owned(),
        }));
        Ok(Response::new(response))
    }
}
