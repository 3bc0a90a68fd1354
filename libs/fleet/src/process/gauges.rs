//! The gauges that describe a replica as a whole.

use std::sync::Arc;

use tokio::sync::watch;
use towline_server::metrics::gauge;

use crate::lease::membership::{MemberState, is_valid};
use crate::worker::Context;

pub(super) fn observe(context: &Context, member_state: watch::Receiver<Option<MemberState>>) {
    let unmanaged = context.unmanaged.subscribe();
    let help = "1 while an installation for one cluster does not manage it, by reason.";
    gauge("towline_cluster_unmanaged", help, move |observe| {
        if let Some(verdict) = &*unmanaged.borrow() {
            observe(1, &[("reason", verdict.reason.into())]);
        }
    });
    let degradations = context.degradations.clone();
    let help = "1 while this replica does not do all of its work on its own cluster, by reason.";
    gauge("towline_replica_degraded", help, move |observe| {
        if let Some(degradation) = degradations.first() {
            observe(1, &[("reason", &degradation.reason)]);
        }
    });
    gauge(
        "towline_lease_valid",
        "1 while this replica's Lease is valid, and else 0.",
        move |observe| observe(is_valid(&member_state).into(), &[]),
    );
    let totals = Arc::clone(&context.totals);
    let help =
        "The memory and disk space that all guests use of this replica, and the limit of each.";
    gauge("towline_replica_budget_bytes", help, move |observe| {
        for (resource, used, limit) in totals.usage() {
            observe(used, &[("resource", resource), ("amount", "used")]);
            observe(limit, &[("resource", resource), ("amount", "limit")]);
        }
    });
    let budgets = Arc::clone(&context.budgets);
    let help =
        "The bytes of memory and disk space, and the streams, that a guest uses of its budget.";
    gauge("towline_guest_budget_used", help, move |observe| {
        for (guest, budget) in budgets.entries() {
            for (resource, used) in budget.usage() {
                observe(used, &[("guest", &guest), ("resource", resource)]);
            }
        }
    });
}
