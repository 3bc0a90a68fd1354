//! Applies the rules to each call.

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderMap, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;
use towline_server::http2::{accepted, holding};
use towline_server::metrics;
use towline_server::server::{Guard, Peer};

use crate::caller::{Caller, Kind, denied};
use crate::limit::Limit;
use crate::named_guest;
use crate::reviews::{Reviews, User};
use crate::rules::{Right, Rule, Scope, rule};

/// Checks the callers of one process.
#[derive(Clone)]
pub struct Access(Arc<Shared>);

/// The calls of services are not limited, so that users' calls cannot block them.
struct Shared {
    reviews: Arc<Reviews>,
    /// These two are by address, since no user is known. They are apart, because a watch of the health never ends.
    open_calls: Limit,
    unchecked_calls: Limit,
    calls: Limit,
    node_pool_calls: Limit,
}

impl Access {
    /// `client` leads to the management cluster.
    pub fn new(client: kube::Client) -> Self {
        Self(Arc::new(Shared {
            reviews: Arc::new(Reviews::new(client)),
            open_calls: Limit::new("calls for health and reflection", 512, 1024),
            unchecked_calls: Limit::new("calls that are being checked", 512, 1024),
            // This leaves room for several runs of `towline status`, which makes 64 calls at once.
            calls: Limit::new("calls", 256, 2048),
            // Each may carry 64 MiB, and copies every pool.
            node_pool_calls: Limit::new("calls about NodePools", 8, 8),
        }))
    }

    /// Checks that the bearer token in these headers may get `/metrics`.
    pub async fn may_scrape(&self, address: IpAddr, headers: &HeaderMap) -> Result<(), Status> {
        let user = self.0.reviews.authenticate(address, &[], headers).await?;
        let refusal =
            || Status::permission_denied(format!("user {:?} may not get /metrics", user.name));
        self.0.reviews.allows_path(&user, "/metrics").await?.then_some(()).ok_or_else(refusal)
    }
}

impl Guard for Access {
    async fn answer(
        &self,
        peer: &Peer,
        mut request: Request<Body>,
        routes: Routes,
    ) -> Result<Response<Body>, Status> {
        let permits = self.0.admit(peer, &mut request).await.inspect_err(|status| {
            metrics::GRPC_CALLS_REFUSED.increment(&[("code", &format!("{:?}", status.code()))]);
            tracing::debug!(from = %peer.address, error = status.message(), "refused a call");
        })?;
        if !peer.services.is_empty() || request.extensions().get::<Caller>().is_some() {
            accepted(&request);
        }
        let Ok(response) = routes.oneshot(request).await;
        Ok(holding(permits, response))
    }
}

impl Shared {
    /// Adds the caller to the request, and returns the permits that the call holds.
    async fn admit(
        &self,
        peer: &Peer,
        request: &mut Request<Body>,
    ) -> Result<Option<impl Send + use<>>, Status> {
        let path = request.uri().path();
        let refuse =
            |whom: &str| Status::permission_denied(format!("{path:.200} is not open to {whom}"));
        let (services, users) = match rule(path).ok_or_else(|| refuse("anyone"))? {
            Rule::Open => return self.open_calls.take(&peer.address.to_string()).map(Some),
            Rule::Closed { services, users } => (services, users),
        };
        if let Some(first) = peer.services.first() {
            let service = peer.services.iter().find(|service| services.contains(service));
            let service = *service.ok_or_else(|| refuse(first.as_str()))?;
            request.extensions_mut().insert(Caller(Kind::Service(service)));
            return Ok(None);
        }
        let unknown = self.unchecked_calls.take(&peer.address.to_string())?;
        let user =
            self.reviews.authenticate(peer.address, &peer.certificates, request.headers()).await?;
        let (right, scope) = users.ok_or_else(|| refuse("users"))?;
        let permits = self.calls.take(&user.name)?;
        drop(unknown);
        let caller = Caller(self.authorize(Arc::clone(&user), right, scope, request).await?);
        request.extensions_mut().insert(caller);
        if scope == Scope::Cluster {
            return self.node_pool_calls.take(&user.name).map(Some);
        }
        Ok(Some(permits))
    }

    async fn authorize(
        &self,
        user: Arc<User>,
        right: Right,
        scope: Scope,
        request: &mut Request<Body>,
    ) -> Result<Kind, Status> {
        if self.reviews.allows(&user, right, None).await? {
            return Ok(Kind::User(user));
        }
        if scope == Scope::Cluster {
            return Err(denied(&user, right, "in the whole cluster"));
        }
        let guest;
        (guest, *request.body_mut()) =
            named_guest::read(std::mem::take(request.body_mut())).await?;
        if guest.is_empty() && scope == Scope::GuestOrVisible {
            Ok(Kind::Restricted(user, right, Arc::clone(&self.reviews)))
        } else if self.reviews.allows(&user, right, Some(&guest)).await? {
            Ok(Kind::User(user))
        } else {
            Err(denied(&user, right, &format!("on the guest \"{guest:.320}\"")))
        }
    }
}
