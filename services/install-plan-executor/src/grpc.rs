//! The gRPC APIs of this service.

pub(crate) mod approvals;
pub(crate) mod handovers;
pub(crate) mod installs;
mod inventory;
pub(crate) mod lifecycle;
pub(crate) mod orders;

use tonic::Status;

/// Runs a write on a task of its own, so that it is recorded even if its caller hangs up halfway.
async fn to_completion<T: Send + 'static>(
    write: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(write).await.map_err(|error| Status::internal(error.to_string()))?
}
