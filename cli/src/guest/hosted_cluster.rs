//! Edits a HostedCluster, and waits for what Towline and HyperShift make of that.

use std::time::Duration;

use anyhow::{anyhow, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use towline_kube_types::adoption::PACKAGES_SLICE;
use towline_kube_types::hypershift::control_plane_namespace;
use towline_kube_types::v1alpha1::{Guest, GuestStatus};

use super::Args;
use super::parts::{self, Parts};
use crate::cluster::{HOSTED_CLUSTER, object_names};
use crate::output::suggestion;
use crate::progress::{self, Awaited};
use crate::services::api_error;

const CONFLICT_DELAY: Duration = Duration::from_millis(250);

pub(super) struct HostedCluster {
    pub(super) args: Args,
    /// The object as it was when the command began.
    pub(super) before: DynamicObject,
    pub(super) guest_id: String,
    clusters: Api<DynamicObject>,
    guests: Api<Guest>,
    deployments: Api<Deployment>,
    slices: Api<EndpointSlice>,
}

impl HostedCluster {
    pub(super) async fn of(args: Args) -> anyhow::Result<Self> {
        let client = args.services.cluster.client().await?;
        let (namespace, name) = (client.default_namespace().to_owned(), &args.name);
        let (group, version, kind) = HOSTED_CLUSTER;
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let clusters: Api<DynamicObject> = Api::namespaced_with(client.clone(), &namespace, &kind);
        let Some(before) = clusters.get_opt(name).await? else {
            let known = object_names(&client, HOSTED_CLUSTER, Some(&namespace)).await;
            let nearest = suggestion(name, known.unwrap_or_default());
            let mend = if nearest.is_empty() { "; name its namespace with -n" } else { &nearest };
            bail!("there is no HostedCluster {namespace}/{name}{mend}");
        };
        let control_plane = control_plane_namespace(&namespace, name);
        Ok(Self {
            before,
            guest_id: format!("{control_plane}/{name}"),
            guests: Api::namespaced(client.clone(), &control_plane),
            slices: Api::namespaced(client.clone(), &control_plane),
            deployments: Api::namespaced(client, &control_plane),
            args,
            clusters,
        })
    }

    /// Sends the patch of metadata that `edit` makes of the current object.
    pub(super) async fn patch(&self, edit: impl Fn(&DynamicObject) -> Value) -> anyhow::Result<()> {
        for _ in 0..10 {
            let cluster = self.clusters.get(&self.args.name).await?;
            let mut metadata = edit(&cluster);
            metadata["resourceVersion"] = cluster.resource_version().into();
            let patch = Patch::Merge(json!({"metadata": metadata}));
            match self.clusters.patch(&self.args.name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    tokio::time::sleep(CONFLICT_DELAY).await
                }
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        bail!("HostedCluster {} keeps changing; try again", self.args.name)
    }

    pub(super) async fn guest_status(&self) -> anyhow::Result<Option<GuestStatus>> {
        Ok(self.guests.get_opt(&self.args.name).await?.and_then(|guest| guest.status))
    }

    /// Waits until the Guest asks for `parts`, and `pending` finds nothing more to wait for in its status.
    pub(super) async fn wait_guest(
        &self,
        parts: &Parts,
        what: &str,
        pending: impl Fn(&GuestStatus) -> Option<String>,
    ) -> anyhow::Result<GuestStatus> {
        self.wait(what, async || {
            let guest = self.guests.get_opt(&self.args.name).await?;
            let guest = guest.filter(|guest| parts::of_guest(&guest.spec) == *parts);
            let status = guest.and_then(|guest| {
                guest
                    .status
                    .filter(|status| Some(status.observed_generation) == guest.metadata.generation)
            });
            Ok(match status {
                Some(status) => pending(&status).map_or(Ok(status), Err),
                None => {
                    Err("its Guest's status is not up to date; a Towline with --fleet writes that"
                        .to_owned())
                }
            })
        })
        .await
    }

    /// How many of Towline's replicas the Service `packageserver` leads to, if that can be read.
    pub(super) async fn packageserver_replicas(&self) -> Option<usize> {
        Some(self.slices.get(PACKAGES_SLICE).await.ok()?.endpoints.len())
    }

    /// Those Deployments of `parts` that the control plane has.
    pub(super) async fn deployments(&self, parts: &Parts) -> anyhow::Result<Vec<Deployment>> {
        let mut found = Vec::new();
        for name in parts.iter().flat_map(|part| part.deployments()) {
            found.extend(self.deployments.get_opt(&name).await.map_err(api_error)?);
        }
        Ok(found)
    }

    /// Waits until each Deployment of `parts` has a ready pod, or else until none has any.
    pub(super) async fn wait_pods(&self, parts: &Parts, are_wanted: bool) -> anyhow::Result<()> {
        let (verb, state) =
            if are_wanted { ("start", "has no ready pod") } else { ("stop", "still has pods") };
        self.wait(&format!("HyperShift to {verb} {}", parts::named(parts)), async || {
            let is_done = |deployment: &Deployment| {
                let asked = deployment.spec.as_ref().and_then(|spec| spec.replicas) != Some(0);
                let status = deployment.status.clone().unwrap_or_default();
                let pods = if are_wanted { status.ready_replicas } else { status.replicas };
                asked == are_wanted && (pods.unwrap_or_default() > 0) == are_wanted
            };
            let late = self.deployments(parts).await?.into_iter().find(|found| !is_done(found));
            Ok(late.map_or(Ok(()), |late| Err(format!("Deployment {} {state}", late.name_any()))))
        })
        .await
    }

    async fn wait<T>(
        &self,
        what: &str,
        look: impl AsyncFn() -> anyhow::Result<Awaited<T>>,
    ) -> anyhow::Result<T> {
        let ended = progress::wait(&format!("Waiting for {what}"), self.args.timeout, look).await?;
        ended.map_err(|cause| anyhow!("timed out waiting for {what}: {cause}"))
    }
}
