//! The caller of a gRPC call, as its handler sees it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tonic::Status;
use towline_server::ServiceName;

use crate::reviews::{Reviews, User};
use crate::rules::Right;

const REVIEWS_AT_ONCE: usize = 16;

/// Who made a call. It displays as the name of the user or of the service.
#[derive(Clone)]
pub struct Caller(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Service(ServiceName),
    /// A user who has the right to everything that the request asks for.
    User(Arc<User>),
    /// A user who asks about every guest, and lacks this right in the whole cluster.
    Restricted(Arc<User>, Right, Arc<Reviews>),
}

impl Caller {
    /// The caller of a request that [`Access`](crate::Access) has let through.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        let caller = request.extensions().get().cloned();
        caller.ok_or_else(|| Status::unauthenticated("the caller is not known"))
    }

    /// The guests among `ids` that the answer may be about. It fails if the caller has the right to none of them, since
    /// an empty answer would read as good news.
    pub async fn visible(&self, ids: BTreeSet<String>) -> Result<BTreeSet<String>, Status> {
        let Kind::Restricted(user, right, reviews) = &self.0 else { return Ok(ids) };
        let review = |id: String| async move {
            Ok::<_, Status>(reviews.allows(user, *right, Some(&id)).await?.then_some(id))
        };
        let reviewed: Vec<_> =
            stream::iter(ids).map(review).buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
        let visible: BTreeSet<_> = reviewed.into_iter().flatten().collect();
        if visible.is_empty() {
            return Err(denied(user, *right, "on any guest of this replica"));
        }
        Ok(visible)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Service(service) => service.fmt(f),
            Kind::User(user) | Kind::Restricted(user, ..) => user.name.fmt(f),
        }
    }
}

pub(crate) fn denied(user: &User, right: Right, place: &str) -> Status {
    Status::permission_denied(format!(
        "user {:?} may not {right} {place}; ask for a role that grants this in the API group towline.dev",
        user.name
    ))
}
