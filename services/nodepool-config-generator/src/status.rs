//! A NodeConfig's status, from what one reconcile found.

use jiff::Timestamp;
use towline_kube_types::conditions::Conditions;
use towline_kube_types::v1alpha1::{NodeConfig, NodeConfigStatus, PublishedSecrets};
use towline_node_config::publish::{Plan, Role};
use towline_node_config::{Doubt, Error, Inputs, Resolved};

pub(crate) const READY: &str = "Ready";
pub(crate) const ROLLOUT_PENDING: &str = "RolloutPending";
const PUBLISHED: &str = "Published";
const PAYLOAD_GENERATED: &str = "PayloadGenerated";

/// A condition's reason and message.
#[derive(Clone)]
pub(crate) struct Problem {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// Whether it only waits for an image look-up, so that `Ready` is unknown and not false.
    is_pending: bool,
}

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl std::fmt::Display) -> Self {
        Self { reason, message: message.to_string(), is_pending: false }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self { is_pending: matches!(error, Error::Unknown(_)), ..Self::new(error.reason(), error) }
    }
}

/// The outcome of publishing a pool's Secrets.
pub(crate) enum Publication {
    Shadow,
    Current(Plan),
    /// The pool is paused or cannot be resolved, so the last pair of Secrets is kept.
    Held(Problem),
    Refused(Problem),
}

pub(crate) fn next(
    config: &NodeConfig,
    pool: Result<(&Inputs, &Resolved), Problem>,
    publication: &Publication,
    now: Timestamp,
) -> NodeConfigStatus {
    let old = config.status.clone().unwrap_or_default();
    let mut status = NodeConfigStatus {
        observed_generation: config.metadata.generation,
        verified_hash: old.verified_hash.clone(),
        published: old.published.clone().filter(|_| !matches!(publication, Publication::Shadow)),
        ..NodeConfigStatus::default()
    };
    let mut conditions = Conditions::after(&old.conditions, config.metadata.generation);
    let doubt = pool.as_ref().ok().and_then(|(inputs, resolved)| {
        describe(&mut status, resolved);
        Doubt::of(inputs, resolved, status.verified_hash.as_deref(), now)
    });
    // With a rollout hash the configuration is still ready. Only whether it would roll out is unknown.
    let problem = match (&pool, &doubt) {
        (Err(problem), _) => Some(problem.clone()),
        (_, Some(doubt @ Doubt::ForeignHash(_))) => Some(Problem::new(doubt.reason(), doubt)),
        (_, Some(Doubt::RolloutHash) | None) => None,
    };
    match (&problem, publication) {
        (Some(problem), _) | (_, Publication::Refused(problem)) => {
            let ready = (!problem.is_pending).then_some(false);
            conditions.set(READY, ready, problem.reason, &problem.message);
        }
        _ => conditions.set(READY, Some(true), "Resolved", "the pool's configuration is resolved"),
    }
    let live = pool.as_ref().ok().and_then(|(_, resolved)| resolved.live.as_ref());
    let (pending, reason, message) = match (problem, &doubt, live) {
        (Some(problem), ..) => (None, problem.reason, "see the condition Ready".to_owned()),
        (None, Some(doubt), _) => (None, doubt.reason(), doubt.to_string()),
        (None, None, None) => {
            (None, "NoLiveSecret", "the pool has no token Secret to compare with".to_owned())
        }
        (None, None, Some(live)) => {
            let messages: Vec<_> = live.changes.iter().map(|change| &*change.message).collect();
            match live.changes.first() {
                Some(first) => (Some(true), first.reason, messages.join("; ")),
                None => (Some(false), "UpToDate", format!("Secret {} is current", live.secret)),
            }
        }
    };
    conditions.set(ROLLOUT_PENDING, pending, reason, &message);

    match (publication, pool) {
        (Publication::Held(problem) | Publication::Refused(problem), _) => {
            conditions.set(PUBLISHED, Some(false), problem.reason, &problem.message);
        }
        (Publication::Current(plan), Ok((inputs, _))) => {
            let name = |role: Role| role.secret_name(&inputs.name().name, &plan.hash);
            let secrets = status.published.insert(PublishedSecrets {
                namespace: inputs.control_plane(),
                user_data_secret: name(Role::UserData),
                token_secret: name(Role::Token),
                config_version_hash: plan.hash.clone(),
            });
            let PublishedSecrets { namespace, user_data_secret, token_secret, .. } = secrets;
            let message = format!("provision machines from Secret {namespace}/{user_data_secret}");
            conditions.set(PUBLISHED, Some(true), "Published", &message);
            // Its message can quote the configuration, so it stays in the Secret.
            let see = format!("see the key message of Secret {namespace}/{token_secret}");
            let (generated, reason, message) = match plan.payload.as_deref() {
                None => (None, "Waiting", "ignition-server has not rendered this token yet"),
                Some("AsExpected") => {
                    (Some(true), "AsExpected", "ignition-server has rendered this token")
                }
                Some("CloudConfigPending") => (Some(false), "CloudConfigPending", see.as_str()),
                Some(_) => (Some(false), "InvalidConfig", see.as_str()),
            };
            conditions.set(PAYLOAD_GENERATED, generated, reason, message);
        }
        _ => {}
    }
    status.conditions = conditions.finish();
    status
}

fn describe(status: &mut NodeConfigStatus, resolved: &Resolved) {
    status.haproxy_image = Some(format!("{:.1024}", resolved.haproxy_image));
    status.haproxy_image_source = Some(resolved.haproxy_image_source.as_str().to_owned());
    status.variant = Some(resolved.variant().to_owned());
    status.version = Some(resolved.version.clone());
    status.config_hash = Some(resolved.rendering.config_hash.clone());
    status.config_version_hash = Some(resolved.rendering.config_version_hash.clone());
    status.live_hash = resolved.live.as_ref().map(|live| live.hash.clone());
    if resolved.live.as_ref().is_some_and(|live| live.reproduced) {
        status.verified_hash.clone_from(&status.live_hash);
    }
}
