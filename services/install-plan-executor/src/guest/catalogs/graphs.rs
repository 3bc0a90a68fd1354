//! Downloads the graphs of catalogs. Each is indexed once, however many guests and catalogs have it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};
use towline_budget::{Exceeded, Raised, Resource, Share};
use towline_catalog::Graph;
use towline_proto::v1::GetGraphRequest;
use towline_resolver::Index;

use super::Catalogs;

const MAX_GRAPH_BYTES: usize = 256 << 20;
const TIME_LIMIT: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(1);
/// The text of a graph, the graph and its index are all in memory while it is decoded.
const DECODING_FACTOR: u64 = 3;

/// An index, and about how much memory it takes with its graph.
pub(super) type SharedGraph = OnceCell<(Arc<Index>, u64)>;

/// A graph that counts towards one guest's budget.
pub(super) struct Loaded {
    pub(super) index: Arc<Index>,
    _held: (Arc<SharedGraph>, Arc<Share>),
}

/// Why a guest does not have a graph.
pub(super) struct Unusable {
    pub(super) message: String,
    /// Whether a budget has refused it, so that it may fit later.
    pub(super) is_over_budget: bool,
    _raised: Option<Raised>,
}

enum Error {
    Call(Status),
    Budget(Exceeded),
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Call(status)
    }
}

impl Catalogs {
    /// Gets a graph, from another guest if one has it. It keeps trying for as long as `wanted` lasts.
    pub(super) async fn load_graph(
        &self,
        digest: &str,
        wanted: Weak<()>,
    ) -> Option<Result<Loaded, Unusable>> {
        let unusable = |message: &str, is_over_budget, raised| {
            Some(Err(Unusable { message: message.to_owned(), is_over_budget, _raised: raised }))
        };
        while wanted.strong_count() > 0 {
            let shared = self.shared.graphs.get_or_insert_with(digest.to_owned(), SharedGraph::new);
            let load = async {
                let (index, bytes) = shared.get_or_try_init(|| self.download(digest)).await?;
                let share =
                    self.budget.share(Resource::Content, &format!("graph {digest}"), *bytes);
                Ok(Loaded {
                    index: Arc::clone(index),
                    _held: (Arc::clone(&shared), share.map_err(Error::Budget)?),
                })
            };
            match timeout(TIME_LIMIT, load).await {
                Ok(Ok(loaded)) => return Some(Ok(loaded)),
                Ok(Err(Error::Budget(refusal))) => {
                    return unusable(&refusal.to_string(), true, self.budget.raise(&refusal));
                }
                Ok(Err(Error::Call(status))) => match status.code() {
                    Code::DataLoss => return unusable(status.message(), false, None),
                    Code::ResourceExhausted => return unusable(status.message(), true, None),
                    _ => {
                        tracing::debug!(digest, error = status.message(), "cannot download a graph")
                    }
                },
                Err(_) => tracing::warn!(digest, "a graph did not arrive in time"),
            }
            drop(shared);
            sleep(RETRY).await;
        }
        None
    }

    async fn download(&self, digest: &str) -> Result<(Arc<Index>, u64), Error> {
        let request = GetGraphRequest { guest: self.guest.clone(), digest: digest.to_owned() };
        let mut stream = self.client.clone().get_graph(request).await?.into_inner();
        let (mut bytes, mut charge) = (Vec::new(), self.budget.open(Resource::Content));
        while let Some(piece) = stream.message().await? {
            if bytes.len() + piece.data.len() > MAX_GRAPH_BYTES {
                return Err(Status::data_loss(format!(
                    "its graph exceeds {} MiB",
                    MAX_GRAPH_BYTES >> 20
                ))
                .into());
            }
            charge.grow(DECODING_FACTOR * piece.data.len() as u64).map_err(Error::Budget)?;
            bytes.extend_from_slice(&piece.data);
        }
        let decode = move || {
            let graph =
                Graph::decode(&bytes).map_err(|error| Status::data_loss(error.to_string()))?;
            let bytes = graph.memory_bytes();
            Ok((Arc::new(Index::new(graph)), bytes + bytes / 2))
        };
        // Other guests may be waiting for this graph, so it does not wait for a turn behind this guest's resolutions.
        let decoded = towline_budget::spawn_blocking(decode).await;
        decoded.map_err(|error| Status::internal(error.to_string()))?
    }
}
