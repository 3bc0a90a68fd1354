//! End-to-end suites: the built binaries against real servers, all in one test program so that
//! they can share a cluster.
//!
//! A test named `corpus_*` needs `$TOWLINE_CORPUS`, and one named `cluster_*` needs a kubelet,
//! Docker or HAProxy 3. Both kinds are ignored unless `make test-corpus` or `make test-cluster` asks.

#![cfg(test)]

mod catalog;
mod files;
mod fleet;
mod grpc;
mod images;
mod inputs;
mod interposer;
mod lifecycle;
mod limits;
mod nodepool;
mod operate;
mod operators;
mod packages;
mod plans;
mod policy;
mod process;
mod proxies;
mod resolve;
mod shipping;
mod soak;
mod stored;
mod subscriptions;
mod testbed;
