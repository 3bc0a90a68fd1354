//! The gauges, which are read from the NodeConfigs at each collection.

use std::collections::HashMap;
use std::sync::Arc;

use towline_controller::UNTRACKED;
use towline_fleet::{LOCAL, PerGuest};
use towline_kube_types::v1alpha1::NodeConfig;
use towline_node_config::Name;
use towline_server::metrics;

use crate::controller::Pools;
use crate::status::{READY, ROLLOUT_PENDING};

/// A condition's status and reason. The status is `None` if it is unknown.
fn condition<'a>(config: &'a NodeConfig, kind: &str) -> (Option<bool>, &'a str) {
    let mut conditions = config.status.iter().flat_map(|status| &status.conditions);
    let found = conditions.find(|condition| condition.type_ == kind);
    found.map_or((None, ""), |found| (found.status.to_lowercase().parse().ok(), &found.reason))
}

/// The NodeConfigs that this replica keeps, each with its number of Machines.
fn own_configs(running: &PerGuest<Pools>) -> Vec<(Arc<NodeConfig>, u64)> {
    let Some(pools) = running.get(LOCAL) else { return Vec::new() };
    let with_machines = |config: Arc<NodeConfig>| {
        let name = Name::of(&*config);
        let machines = pools.cache.objects.untracked().machines(&name);
        pools.holds(UNTRACKED, &name).then_some((config, machines.into()))
    };
    pools.configs().into_iter().filter_map(with_machines).collect()
}

/// Registers the gauges. Each replica counts the pools that it holds, so their sum is the fleet's.
pub(crate) fn observe(running: &Arc<PerGuest<Pools>>) {
    let pools = Arc::clone(running);
    metrics::NODEPOOLS.observe(move |observe| {
        let (configs, mut counts) = (own_configs(&pools), HashMap::new());
        for (config, _) in &configs {
            let labels = match (condition(config, READY), condition(config, ROLLOUT_PENDING)) {
                ((Some(false), reason), _) => ("failed", reason),
                (_, (Some(true), reason)) => ("rollout_pending", reason),
                (_, (Some(false), reason)) => ("settled", reason),
                (_, (None, reason)) => ("unknown", reason),
            };
            *counts.entry((format!("{:?}", config.spec.mode), labels)).or_default() += 1;
        }
        for ((mode, (state, reason)), count) in counts {
            observe(count, &[("mode", &mode), ("state", state), ("reason", reason)]);
        }
    });
    let pools = Arc::clone(running);
    metrics::NODEPOOL_MACHINES_PENDING.observe(move |observe| {
        let pending = own_configs(&pools).into_iter().map(|(config, machines)| {
            if condition(&config, ROLLOUT_PENDING).0 == Some(true) { machines } else { 0 }
        });
        if let Some(total) = pending.reduce(u64::saturating_add) {
            observe(total, &[]);
        }
    });
}
