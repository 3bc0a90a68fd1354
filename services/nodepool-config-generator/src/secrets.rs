//! One pool's Secrets: publishing the current pair, and retiring the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use tokio::time::Instant;
use towline_controller::Failure;
use towline_kube_types::v1alpha1::NodeConfig;
use towline_node_config::janitor::{self, Pool, Verdict};
use towline_node_config::publish::{
    self, LastPublished, PUBLISHED, Published, Refusal, State, Write,
};
use towline_node_config::{Inputs, Kind, Name, Objects, Parser, Resolved};

use crate::api::{ReadError, Reader};
use crate::status::{Problem, Publication};

/// When the janitor first wanted to delete each Secret, by UID. A restart starts the wait again.
pub(crate) type PendingDeletions = HashMap<String, Instant>;

pub(crate) struct Secrets<'a> {
    pub(crate) client: &'a Client,
    pub(crate) parser: &'a Parser,
    pub(crate) pool: &'a Name,
    pub(crate) now: Timestamp,
    /// The Secrets that we have published for this pool. They come from the cache, and are listed again before a write.
    pub(crate) known: Vec<Arc<Published>>,
    /// The user data that Machines and their templates name, where the pool has Secrets.
    pub(crate) bootstraps: Vec<(Kind, Name)>,
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        Self::new("ApiError", error)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::retry(problem.reason, problem.message)
    }
}

impl Secrets<'_> {
    /// Writes what is missing. An error is one that trying again may mend.
    pub(crate) async fn publish(
        &mut self,
        inputs: &Inputs,
        resolved: Result<&Resolved, Problem>,
        recorded: Option<&str>,
        memory: Option<&LastPublished>,
    ) -> Result<Publication, Problem> {
        if inputs.paused_until(self.now).is_some() {
            return Ok(Publication::Held(Problem::new(
                "Paused",
                "the NodePool's spec.pausedUntil holds all writes",
            )));
        }
        let token = uuid::Uuid::new_v4().to_string();
        let (parser, now) = (self.parser, self.now);
        let decide = |secrets: &[Arc<Published>]| {
            let state = State { secrets, recorded, memory };
            let plan = resolved
                .clone()
                .map(|resolved| publish::plan(inputs, resolved, state, parser, &token, now));
            let doubtful = matches!(plan, Ok(Err(Refusal::Lost(_))));
            let (writes, publication) = match plan {
                Ok(Ok(mut plan)) => (std::mem::take(&mut plan.writes), Publication::Current(plan)),
                Ok(Err(refusal)) => (
                    publish::follow_rotation(inputs, state),
                    Publication::Refused(Problem::new(refusal.reason(), refusal)),
                ),
                Err(problem) => {
                    (publish::follow_rotation(inputs, state), Publication::Held(problem))
                }
            };
            (writes, publication, doubtful)
        };
        let (writes, publication, doubtful) = decide(&self.known);
        if writes.is_empty() && !doubtful {
            return Ok(publication);
        }
        self.refresh(&inputs.control_plane()).await?;
        let (writes, publication, _) = decide(&self.known);
        for write in writes {
            self.write(write).await?;
        }
        Ok(publication)
    }

    /// Carries out the janitor's verdicts, and says how soon a grace period ends.
    pub(crate) async fn sweep(
        &self,
        pool: Pool<'_>,
        config: Option<&NodeConfig>,
        pending_deletions: &mut PendingDeletions,
        grace: Duration,
    ) -> Result<Option<Duration>, Problem> {
        let judge = |secret: &Published| {
            let here = self
                .bootstraps
                .iter()
                .filter(|(_, named)| named.namespace == secret.name.namespace);
            janitor::judge(secret, pool, here.map(|(kind, named)| (*kind, &*named.name)), self.now)
        };
        let verdicts: Vec<_> = self.known.iter().map(|secret| (secret, judge(secret))).collect();
        pending_deletions.retain(|uid, _| {
            verdicts
                .iter()
                .any(|(secret, verdict)| secret.uid == *uid && *verdict == Verdict::Delete)
        });
        let mut waits = Vec::new();
        for (secret, verdict) in verdicts {
            match verdict {
                Verdict::Keep => {}
                Verdict::Patch(_) => {
                    // The Secret is read again, because a cache that lacks our last patch could make us move its
                    // expiry.
                    let fresh = Reader::assuming(self.client.clone())
                        .get(Kind::Secret, &secret.name)
                        .await?;
                    if let Some(Verdict::Patch(patch)) =
                        fresh.and_then(|(object, _)| Some(judge(object.published()?)))
                    {
                        self.write(Write::Patch(secret.name.clone(), patch)).await?;
                    }
                }
                Verdict::Delete => {
                    let since =
                        pending_deletions.entry(secret.uid.clone()).or_insert_with(Instant::now);
                    let left = grace.saturating_sub(since.elapsed());
                    if !left.is_zero() {
                        waits.push(left);
                    } else if self.confirmed(secret, pool, config).await? {
                        self.delete(secret).await?;
                    } else {
                        pending_deletions.remove(&secret.uid);
                        waits.push(grace.max(Duration::from_secs(1)));
                    }
                }
            }
        }
        Ok(waits.into_iter().min())
    }

    /// Whether the API server still shows all that the verdict on `secret` rests on.
    async fn confirmed(
        &self,
        secret: &Published,
        pool: Pool<'_>,
        config: Option<&NodeConfig>,
    ) -> Result<bool, Problem> {
        let reader = Reader::new(self.client.clone()).await?;
        let kinds = [Kind::MachineDeployment, Kind::MachineSet, Kind::Machine];
        let wanted = kinds.map(|kind| (kind, Some(secret.name.namespace.clone())));
        let mut fresh = Objects::default();
        fresh.extend(reader.list(wanted.into()).await?);
        fresh.extend(reader.get(Kind::NodePool, self.pool).await?.map(|(object, _)| object));
        let unchanged = match pool {
            Pool::Missing => fresh.names(Kind::NodePool).next().is_none(),
            Pool::Present { inputs, .. } => {
                let cluster = Name::new(&self.pool.namespace, &inputs.pool().spec.cluster_name);
                fresh.extend(
                    reader.get(Kind::HostedCluster, &cluster).await?.map(|(object, _)| object),
                );
                let configs: Api<NodeConfig> =
                    Api::namespaced(self.client.clone(), &self.pool.namespace);
                let live = configs
                    .get_opt(&self.pool.name)
                    .await
                    .map_err(|error| Problem::new("ApiError", crate::api::describe(&error)))?;
                let view = |config: &NodeConfig| {
                    (config.spec.clone(), config.status.clone().and_then(|status| status.published))
                };
                fresh.agrees_with(inputs) && live.as_ref().map(view) == config.map(view)
            }
        };
        Ok(unchanged
            && janitor::judge(secret, pool, fresh.bootstraps(&secret.name.namespace), self.now)
                == Verdict::Delete)
    }

    async fn refresh(&mut self, namespace: &str) -> Result<(), ReadError> {
        let reader = Reader::assuming(self.client.clone());
        let listed =
            reader.select(Kind::Secret, Some(namespace), &format!("{PUBLISHED}=true")).await?;
        self.known.retain(|secret| secret.name.namespace != namespace);
        let published = listed.iter().filter_map(|object| object.published());
        self.known.extend(published.filter(|secret| secret.pool == *self.pool).cloned());
        Ok(())
    }

    fn api(&self, name: &Name) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &name.namespace)
    }

    async fn write(&self, write: Write) -> Result<(), Problem> {
        let (name, operation, outcome) = match &write {
            Write::Create(name, object) => {
                let secret = serde_json::from_value(object.clone())
                    .map_err(|_| Problem::new("WriteFailed", name))?;
                (name, "create", self.api(name).create(&PostParams::default(), &secret).await)
            }
            Write::Patch(name, patch) => {
                let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
                (name, "patch", self.api(name).patch(&name.name, &params, &patch).await)
            }
        };
        record(name, operation, outcome.map(drop))
    }

    async fn delete(&self, secret: &Published) -> Result<(), Problem> {
        let preconditions = Preconditions { uid: Some(secret.uid.clone()), resource_version: None };
        let params = DeleteParams::default().preconditions(preconditions);
        match self.api(&secret.name).delete(&secret.name.name, &params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => record(&secret.name, "delete", outcome.map(drop)),
        }
    }
}

fn record(
    secret: &Name,
    operation: &'static str,
    outcome: Result<(), kube::Error>,
) -> Result<(), Problem> {
    match outcome {
        Ok(()) => {
            towline_server::metrics::NODEPOOL_SECRET_WRITES.increment(&[("operation", operation)]);
            tracing::info!(%secret, operation, "wrote a Secret");
            Ok(())
        }
        Err(kube::Error::Api(status)) if status.is_already_exists() => Err(Problem::new(
            "NameTaken",
            format!(
                "Secret {secret} exists and is not marked as Towline's for this pool; delete it if nothing uses it"
            ),
        )),
        Err(error) => Err(Problem::new(
            "WriteFailed",
            format!("cannot {operation} Secret {secret}: {}", crate::api::describe(&error)),
        )),
    }
}
