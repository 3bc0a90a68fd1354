//! Decides when Towline's own Secrets expire or are deleted. It never judges any other Secret.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::publish::{Published, Role};
use crate::token::EXPIRY;
use crate::{Inputs, Kind, Resolved};

/// How long a retired token goes on serving the machines that are already booting from it.
const TOKEN_LIFE: SignedDuration = SignedDuration::from_hours(2);

/// The state of the NodePool that a Secret was written for.
#[derive(Clone, Copy)]
pub enum Pool<'a> {
    /// There is no such NodePool.
    Missing,
    /// The NodePool exists.
    Present {
        /// Its inputs.
        inputs: &'a Inputs,
        /// `None` when it cannot be resolved or is refused, so that what it needs is not known.
        resolved: Option<&'a Resolved>,
        /// The hash that it publishes; `None` in `Shadow`.
        published: Option<&'a str>,
    },
}

/// What to do with one Secret.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Leave it as it is.
    Keep,
    /// Apply this merge patch, which sets or lifts a token's expiry.
    Patch(Value),
    /// Delete it, once this has been the verdict for the grace period and uncached reads agree.
    Delete,
}

/// Judges a Secret. `bootstraps` are the user-data names that Machines and their templates in its namespace hold.
pub fn judge<'a>(
    secret: &Published,
    pool: Pool<'_>,
    bootstraps: impl IntoIterator<Item = (Kind, &'a str)>,
    now: Timestamp,
) -> Verdict {
    let expiring = secret.annotations.contains_key(EXPIRY);
    let set_expiry = |time: Value| {
        Verdict::Patch(json!({"metadata": {"uid": secret.uid, "annotations": {EXPIRY: time}}}))
    };
    let retire = || match secret.role {
        Role::UserData => Verdict::Delete,
        // The expiry is set once, and never extended.
        Role::Token if expiring => Verdict::Keep,
        Role::Token => {
            set_expiry(format!("{:.0}", now.saturating_add(TOKEN_LIFE).unwrap_or(now)).into())
        }
    };
    if matches!(pool, Pool::Present { inputs, .. } if inputs.paused_until(now).is_some()) {
        return Verdict::Keep;
    }

    let user_data = Role::UserData.secret_name(&secret.pool.name, &secret.hash);
    let users: Vec<_> = bootstraps.into_iter().filter(|(_, named)| *named == user_data).collect();
    // A template goes on making machines, and they need a token that lasts.
    if users.iter().any(|(kind, _)| *kind != Kind::Machine) {
        return if expiring { set_expiry(Value::Null) } else { Verdict::Keep };
    }
    let verdict = match pool {
        Pool::Missing if secret.karpenter => Verdict::Keep,
        Pool::Missing => Verdict::Delete,
        Pool::Present { inputs, resolved, published } => {
            match (inputs.cluster.as_deref(), resolved) {
                (None, _) => retire(),
                (Some(cluster), _) if cluster.metadata.deletion_timestamp.is_some() => retire(),
                (_, None) => Verdict::Keep,
                (Some(cluster), Some(resolved)) => {
                    let version = (resolved.cluster_version.major, resolved.cluster_version.minor);
                    // These providers read user data again long after a machine has booted.
                    let rereads = match cluster.spec.platform.r#type.as_str() {
                        "KubeVirt" => true,
                        "AWS" => version < (4, 16),
                        _ => false,
                    };
                    let current = published == Some(&secret.hash)
                        && secret.name.namespace == inputs.control_plane();
                    if rereads || current { Verdict::Keep } else { retire() }
                }
            }
        }
    };
    if verdict == Verdict::Delete && !users.is_empty() { Verdict::Keep } else { verdict }
}
