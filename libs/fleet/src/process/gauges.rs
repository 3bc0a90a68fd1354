//! The gauges that describe a replica as a whole.

use std::sync::Arc;

use tokio::sync::watch;
use towline_server::metrics;

use crate::lease::membership::{MemberState, is_valid};
use crate::worker::Context;

pub(super) fn observe(context: &Context, member_state: watch::Receiver<Option<MemberState>>) {
    let unmanaged = context.unmanaged.subscribe();
    metrics::CLUSTER_UNMANAGED.observe(move |observe| {
        if let Some(verdict) = &*unmanaged.borrow() {
            observe(1, &[("reason", verdict.reason.into())]);
        }
    });
    let degradations = context.degradations.clone();
    metrics::REPLICA_DEGRADED.observe(move |observe| {
        if let Some(degradation) = degradations.first() {
            observe(1, &[("reason", &degradation.reason)]);
        }
    });
    metrics::LEASE_VALID.observe(move |observe| observe(is_valid(&member_state).into(), &[]));
    let totals = Arc::clone(&context.totals);
    metrics::REPLICA_BUDGET_BYTES.observe(move |observe| {
        for (resource, used, limit) in totals.usage() {
            observe(used, &[("resource", resource), ("amount", "used")]);
            observe(limit, &[("resource", resource), ("amount", "limit")]);
        }
    });
    let budgets = Arc::clone(&context.budgets);
    metrics::GUEST_BUDGET_USED.observe(move |observe| {
        for (guest, budget) in budgets.entries() {
            for (resource, used) in budget.usage() {
                observe(used, &[("guest", &guest), ("resource", resource)]);
            }
        }
    });
}
