//! Catalog metrics. OLM's own carry a catalog's name, so they cover only the local cluster.

use std::time::Duration;

use tonic::{Code, Status};
use towline_controller::ObjectKey;
use towline_oci::{ErrorKind, PullError};
use towline_proxy_dialer::Hop;
use towline_server::metrics;

pub(crate) fn loaded(took: Duration, succeeded: bool) {
    let outcome = if succeeded { "succeeded" } else { "failed" };
    metrics::CATALOG_LOAD_DURATION.record(took, &[("outcome", outcome)]);
}

pub(crate) fn dial_failed(hop: Hop) {
    let hop = match hop {
        Hop::Policy => "policy",
        Hop::Proxy => "proxy",
        Hop::Target => "target",
    };
    metrics::CATALOG_DIAL_FAILURES.increment(&[("hop", hop)]);
}

pub(crate) fn bundle_served(error: Option<&Status>) {
    let outcome = match error.map(Status::code) {
        None => "served",
        Some(Code::NotFound) => "gone",
        Some(Code::Aborted) => "pull_failed",
        Some(Code::FailedPrecondition) => "unreadable",
        Some(_) => "unavailable",
    };
    metrics::BUNDLE_REQUESTS.increment(&[("outcome", outcome)]);
}

pub(crate) fn pulled(kind: &'static str, error: Option<&PullError>) {
    let label = match error.map(PullError::kind) {
        None => "succeeded",
        Some(ErrorKind::Forbidden) => "forbidden",
        Some(ErrorKind::Denied) => "denied",
        Some(ErrorKind::NotFound) => "not_found",
        Some(ErrorKind::Unreachable | ErrorKind::Unavailable) => "unavailable",
        Some(ErrorKind::Storage) => "storage",
        Some(_) => "invalid",
    };
    metrics::IMAGE_PULLS.increment(&[("kind", kind), ("outcome", label)]);
}

pub(crate) fn labels(catalog: &ObjectKey) -> [(&'static str, &str); 2] {
    [("namespace", &catalog.namespace), ("name", &catalog.name)]
}
