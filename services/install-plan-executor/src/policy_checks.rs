//! The checks that an UpgradePolicy can ask for in a guest: health checks, and the permissions that a plan gains.

mod health_checks;
mod permissions;

use std::sync::Arc;

use towline_subscriptions::rules::Rules;

use crate::guest::Cluster;

/// Runs from when a policy first asks for one, until this future is dropped.
pub(crate) async fn run(cluster: &Arc<Cluster>) {
    if cluster.guest.observing() {
        return;
    }
    let has_checks = |rules: &Option<Arc<Rules>>| {
        rules.iter().flat_map(|rules| &rules.policies).any(|policy| {
            policy.packages().any(|package| {
                policy.holds_new_permissions(package) || !policy.health_checks(package).is_empty()
            })
        })
    };
    let mut rules = cluster.policy.rules.watch_untracked();
    drop(rules.wait_for(has_checks).await);
    tokio::join!(
        cluster.guest.run(Arc::new(health_checks::HealthChecks::new(Arc::clone(cluster)))),
        cluster.guest.run(Arc::new(permissions::NewPermissions(Arc::clone(cluster)))),
    );
}
