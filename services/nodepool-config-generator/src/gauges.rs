//! The gauges, which are read from the NodeConfigs at each collection.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::metrics::AsyncInstrument;
use opentelemetry::{KeyValue, global};
use towline_controller::UNTRACKED;
use towline_fleet::{LOCAL, PerGuest};
use towline_kube_types::v1alpha1::NodeConfig;
use towline_node_config::Name;

use crate::controller::Pools;
use crate::status::{READY, ROLLOUT_PENDING};

/// A condition's status and reason.
fn state<'a>(config: &'a NodeConfig, kind: &str) -> (&'a str, &'a str) {
    let mut conditions = config.status.iter().flat_map(|status| &status.conditions);
    conditions
        .find(|condition| condition.type_ == kind)
        .map_or(("Unknown", ""), |found| (&found.status, &found.reason))
}

/// Registers the gauges. Each replica counts the pools that it holds, so their sum is the fleet's.
pub(crate) fn observe(running: &Arc<PerGuest<Pools>>) {
    type Labels = Vec<(&'static str, String)>;
    let gauge = |name, description, measure: fn(&NodeConfig, u32) -> Option<(Labels, u32)>| {
        let running = Arc::clone(running);
        let callback = move |gauge: &dyn AsyncInstrument<u64>| {
            let Some(pools) = running.get(LOCAL) else {
                return;
            };
            let mut totals: HashMap<Labels, u64> = HashMap::new();
            for config in pools.configs() {
                let name = Name::of(&*config);
                let machines = pools.mirror.objects.untracked().machines(&name);
                if let Some((labels, count)) =
                    measure(&config, machines).filter(|_| pools.holds(UNTRACKED, &name))
                {
                    *totals.entry(labels).or_default() += u64::from(count);
                }
            }
            for (labels, total) in totals {
                gauge.observe(
                    total,
                    &labels
                        .into_iter()
                        .map(|(key, value)| KeyValue::new(key, value))
                        .collect::<Vec<_>>(),
                );
            }
        };
        global::meter("towline")
            .u64_observable_gauge(name)
            .with_description(description)
            .with_callback(callback)
            .build();
    };
    gauge("towline_nodepools", "NodePools by mode, state and reason", |config, _| {
        let (name, reason) = match (state(config, READY), state(config, ROLLOUT_PENDING)) {
            (("False", reason), _) => ("failed", reason),
            (_, ("True", reason)) => ("rollout_pending", reason),
            (_, ("False", reason)) => ("settled", reason),
            (_, (_, reason)) => ("unknown", reason),
        };
        Some((
            vec![
                ("mode", format!("{:?}", config.spec.mode)),
                ("state", name.into()),
                ("reason", reason.into()),
            ],
            1,
        ))
    });
    gauge(
        "towline_nodepool_machines_pending",
        "Machines in NodePools whose rollout is pending",
        |config, machines| {
            Some((
                Vec::new(),
                if state(config, ROLLOUT_PENDING).0 == "True" { machines } else { 0 },
            ))
        },
    );
}
