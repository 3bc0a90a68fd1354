//! A watch without a cache, for a service that keeps its own, smaller form of each object.

use serde_json::value::RawValue;

use super::list::ListError as Error;
use super::reflect::Sink;

/// Receives what [`ManagedCluster::follow`](crate::ManagedCluster::follow) lists and watches. Its methods must not block for long.
pub trait Observer: Send + Sync + 'static {
    /// A full list begins. Whatever it does not show is gone.
    fn begin_list(&self);
    /// An object, or its last state if it was deleted.
    fn put(&self, object: &RawValue, deleted: bool);
    /// The list is complete. It is empty if the cluster does not serve the API.
    fn end_list(&self, served: bool);
}

pub(crate) struct Observed<O>(pub(crate) O);

impl<O: Observer> Sink for Observed<O> {
    fn begin_list(&self) {
        self.0.begin_list();
    }

    fn put(&self, object: &RawValue, deleted: bool) -> Result<(), Error> {
        self.0.put(object, deleted);
        Ok(())
    }

    fn end_list(&self, version: Option<&str>) {
        self.0.end_list(version.is_some());
    }
}
