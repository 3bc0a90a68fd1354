//! Predicts the rollouts of many pools, using every core and looking each image up once.

use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::task::JoinError;
use tokio::time::Instant;
use towline_node_config::preview::{Case, Options, Rollout, Scenario};
use towline_node_config::{Change, Error, ImageInfo, Parser};
use towline_proto::v1;

use crate::registries::{LookupKey, Registries};

enum Prediction {
    Made(Result<Option<Rollout>, Error>),
    Awaits(Vec<LookupKey>),
}

/// Predicts every case of a scenario. `info`, if given, stands in for the registries.
pub async fn forecast(
    scenario: Scenario,
    registries: &Arc<Registries>,
    info: Option<Arc<ImageInfo>>,
    parser: &Arc<Parser>,
    options: Options,
) -> Result<v1::PreviewResponse, JoinError> {
    let since = Instant::now();
    let cases: Arc<[Case]> = scenario.cases.into();
    let predict = {
        let (cases, registries, parser) = (cases.clone(), registries.clone(), parser.clone());
        Arc::new(move |index: usize| {
            let case = &cases[index];
            if let Some(info) = info.as_deref() {
                return Prediction::Made(case.predict(info, &parser, &options));
            }
            let view = registries.view(&case.after, since);
            let outcome = case.predict(&view, &parser, &options);
            let due: Vec<_> = view.into_due().into_iter().map(|(key, _)| key).collect();
            if due.is_empty() { Prediction::Made(outcome) } else { Prediction::Awaits(due) }
        })
    };
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let mut pending: Vec<_> = (0..cases.len()).collect();
    let (mut made, mut tried) = (Vec::new(), HashSet::new());
    while !pending.is_empty() {
        let tasks = pending.chunks(pending.len().div_ceil(cores)).map(|chunk| {
            let (chunk, predict) = (chunk.to_vec(), Arc::clone(&predict));
            tokio::task::spawn_blocking(move || {
                chunk.into_iter().map(|index| (index, predict(index))).collect::<Vec<_>>()
            })
        });
        let predictions = try_join_all(tasks).await?;
        pending.clear();
        let mut keys = HashSet::new();
        for (index, prediction) in predictions.into_iter().flatten() {
            match prediction {
                Prediction::Made(outcome) => made.push((index, outcome)),
                Prediction::Awaits(due) => {
                    pending.push(index);
                    keys.extend(due);
                }
            }
        }
        if registries.shares_logins() {
            // One login is tried first, and all the others only if it fails.
            let mut fresh = HashSet::new();
            keys.retain(|(lookup, _)| tried.contains(lookup) || fresh.insert(lookup.clone()));
            tried.extend(fresh);
        }
        join_all(keys.iter().map(|key| registries.fetch(key, since))).await;
    }
    made.sort_by_key(|(index, _)| *index);

    let mut response = report(made.into_iter().map(|(index, outcome)| (&cases[index], outcome)));
    response.checked = cases.len().try_into().unwrap_or(u32::MAX);
    response.unused =
        scenario.unused.iter().map(|(kind, name)| format!("{} {name}", kind.as_str())).collect();
    Ok(response)
}

fn report<'a>(
    outcomes: impl Iterator<Item = (&'a Case, Result<Option<Rollout>, Error>)>,
) -> v1::PreviewResponse {
    let now = Timestamp::now();
    let mut response = v1::PreviewResponse::default();
    let mut groups = HashMap::new();
    for (case, outcome) in outcomes {
        let (towline_node_config::Name { namespace, name }, spec) =
            (case.after.name(), &case.after.pool().spec);
        match outcome {
            Ok(None) => {}
            Ok(Some(Rollout { changes, diff })) => {
                let group = *groups.entry((changes, diff)).or_insert_with_key(
                    |(changes, diff): &(Vec<_>, String)| {
                        response.rollouts.push(v1::Rollout {
                            reasons: reasons(changes),
                            diff: diff.clone(),
                            pools: Vec::new(),
                        });
                        response.rollouts.len() - 1
                    },
                );
                response.rollouts[group].pools.push(v1::RollingPool {
                    namespace,
                    name,
                    cluster: spec.cluster_name.clone(),
                    machines: case.after.machines(),
                    upgrade_type: spec.management.upgrade_type.clone(),
                    paused: case.after.paused_until(now).is_some(),
                });
            }
            Err(error) => {
                let (reason, message) = (error.reason().to_owned(), error.to_string());
                response.failures.push(v1::UnpredictedPool { namespace, name, reason, message });
            }
        }
    }
    response
}

pub(crate) fn reasons(changes: &[Change]) -> Vec<v1::RolloutReason> {
    let reason = |change: &Change| v1::RolloutReason {
        reason: change.reason.into(),
        message: change.message.clone(),
    };
    changes.iter().map(reason).collect()
}
