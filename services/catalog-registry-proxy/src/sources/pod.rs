//! Pod mode: the catalog's own server runs in the guest, with the objects that OLM would make for it.

mod objects;
mod rollout;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{DeleteParams, PartialObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_controller::{Failure, Queue, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::CatalogSource;

use self::objects::{CATALOG_LABEL, SECRETS_ANNOTATION, UPDATE_LABEL, User};
pub(super) use self::objects::{PORT, PRIORITY_ANNOTATION, service_name};
pub(super) use self::rollout::PollResult;
use self::rollout::{Facts, Start};
use crate::pull::{ImageSettings, hash_of};
use crate::state::Key;

const READY_LIMIT: Duration = Duration::from_secs(20);
/// Pods that are slow to go keep their names.
const MAX_NAMES: usize = 8;

/// What is remembered of one catalog's pods.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) poll_result: PollResult,
    pub(super) may_exist: bool,
    /// The UID of a pod that OLM made, and the spec that we would have given it when we first saw it.
    adopted: Option<(String, String)>,
}

pub(super) struct Report {
    /// Another pod is behind the Service now.
    pub(super) promoted: bool,
    pub(super) trouble: Option<String>,
}

pub(super) struct Workloads {
    pods: Owned<Pod>,
    services: Owned<Service>,
    accounts: Owned<ServiceAccount>,
    policies: Owned<NetworkPolicy>,
    restricted: Store<PartialObjectMeta<Namespace>>,
}

impl Workloads {
    pub(super) fn start(guest: &ManagedCluster, queue: &Queue<Key>) -> Self {
        Self {
            pods: Owned::start(guest, CATALOG_LABEL, queue),
            services: Owned::start(guest, "olm.managed=true", queue),
            accounts: Owned::start(guest, "olm.managed=true", queue),
            policies: Owned::start(guest, CATALOG_LABEL, queue),
            restricted: guest
                .watch(Watch::all().labels("pod-security.kubernetes.io/enforce=restricted")),
        }
    }

    pub(super) async fn ready(&self) -> Result<(), Failure> {
        let all = async {
            self.pods.store.ready().await;
            self.services.store.ready().await;
            self.accounts.store.ready().await;
            self.policies.store.ready().await;
            self.restricted.ready().await;
        };
        let kinds = "Pods, Services, ServiceAccounts, NetworkPolicies and Namespaces";
        let late = |_| {
            Failure::retry(
                "ApiError",
                format!("cannot list {kinds}; Towline's log names the watch that fails"),
            )
        };
        tokio::time::timeout(READY_LIMIT, all).await.map_err(late)
    }

    pub(super) fn stamp(&self, source: &CatalogSource) -> u64 {
        hash_of(&(
            self.facts(source),
            self.services.versions(source),
            self.accounts.versions(source),
            self.policies.versions(source),
        ))
    }

    pub(super) fn is_running(&self, source: &CatalogSource) -> bool {
        self.facts(source).iter().any(|pod| pod.serving && !pod.image_id.is_empty())
    }

    fn facts(&self, source: &CatalogSource) -> Vec<Facts> {
        self.pods.of(source).iter().map(|pod| Facts::of(pod, source)).collect()
    }

    pub(super) async fn converge(
        &self,
        source: &CatalogSource,
        settings: &ImageSettings,
        memory: &mut Memory,
    ) -> Result<Report, Failure> {
        memory.may_exist = true;
        let (secrets, (), ()) = tokio::try_join!(
            self.account(source),
            self.services.ensure(source, objects::service(source)),
            self.policies.ensure(source, objects::network_policy(source)),
        )?;
        let restricted = self.restricted.get("", &source.namespace().unwrap_or_default());
        let spec_for = |user| objects::pod_spec(source, settings, restricted.is_some(), user);
        let spec = spec_for(User::of(settings, restricted.as_deref()));
        let version = objects::version(source, &spec);

        let mut facts = self.facts(source);
        if !settings.set_workload_user_id {
            let as_good = objects::version(source, &spec_for(User::NonRoot));
            rollout::keep_started(&mut facts, &as_good, &version);
        }
        if let Some(pod) = facts.iter_mut().find(|pod| pod.adoptable && pod.serving && !pod.leaving)
        {
            let known = memory.adopted.take().filter(|(uid, _)| *uid == pod.uid);
            pod.version.clone_from(
                &memory.adopted.insert(known.unwrap_or((pod.uid.clone(), version.clone()))).1,
            );
        }
        let steps = rollout::decide(&facts, &version, &memory.poll_result);
        if steps.probed {
            memory.poll_result = PollResult::Keep;
        }

        if let Some(pod) = steps.promote {
            let labels = json!({CATALOG_LABEL: source.name_any(), UPDATE_LABEL: null});
            self.pods
                .patch(source, &pod.name, json!({"metadata": {"uid": pod.uid, "labels": labels}}))
                .await?;
        }
        for pod in &steps.delete {
            self.pods.delete(source, &pod.name).await?;
        }
        if let Some(start) = steps.start {
            // The name follows from what exists, so a create whose answer is lost cannot be made twice.
            let stem = format!(
                "{:.48}-{:.8}",
                service_name(source),
                format!("{:016x}", hash_of(&(&version, &memory.poll_result)))
            );
            let mut names = (0..MAX_NAMES).map(|number| format!("{stem}{number}"));
            let name = names.find(|name| facts.iter().all(|pod| pod.name != *name));
            let name = name.ok_or_else(|| {
                Failure::retry(
                    "PodsTerminating",
                    format!("{MAX_NAMES} earlier pods are still terminating"),
                )
            })?;
            let digest =
                if let PollResult::Digest(digest) = &memory.poll_result { digest } else { "" };
            let mut pod =
                objects::pod(source, &name, start == Start::Serving, &version, digest, spec);
            pod["spec"]["imagePullSecrets"] = objects::references(&secrets);
            self.pods.create(source, pod).await?;
        }
        // As a failure, so that a pod which dies at once is replaced ever more slowly.
        if let Some(dead) = steps.delete.iter().find(|pod| pod.dead) {
            let why = dead.trouble.as_deref().unwrap_or("it ended");
            return Err(Failure::retry(
                "PodDied",
                format!("pod {} was replaced: {why}", dead.name),
            ));
        }
        Ok(Report { promoted: steps.promote.is_some(), trouble: steps.trouble })
    }

    /// Keeps the ServiceAccount, and returns the pull secrets for a pod: the catalog's, and those that others linked.
    async fn account(&self, source: &CatalogSource) -> Result<Vec<String>, Failure> {
        let mut secrets: Vec<String> =
            source.spec.secrets.iter().filter(|name| !name.is_empty()).cloned().collect();
        let mut desired = objects::service_account(source, &secrets);
        let Some(live) = self.accounts.named(source, &source.name_any()) else {
            self.accounts.create(source, desired).await?;
            return Ok(secrets);
        };
        let linked: Vec<_> =
            live.image_pull_secrets.iter().flatten().map(|secret| secret.name.clone()).collect();
        let ours_before: Vec<_> = live
            .annotations()
            .get(SECRETS_ANNOTATION)
            .iter()
            .flat_map(|it| it.split(','))
            .collect();
        for name in &linked {
            if !secrets.contains(name) && !ours_before.contains(&name.as_str()) {
                secrets.push(name.clone());
            }
        }
        let same = secrets.iter().all(|name| linked.contains(name))
            && linked.iter().all(|name| secrets.contains(name));
        if !same || !is_owned(live.meta(), source) {
            desired["imagePullSecrets"] = objects::references(&secrets);
            desired["metadata"]["resourceVersion"] = json!(live.resource_version());
            self.accounts.patch(source, &source.name_any(), desired).await?;
        }
        Ok(secrets)
    }

    pub(super) async fn remove(&self, source: &CatalogSource) -> Result<(), Failure> {
        self.pods.remove(source).await?;
        tokio::try_join!(
            self.services.remove(source),
            self.accounts.remove(source),
            self.policies.remove(source)
        )
        .map(drop)
    }
}

fn owner(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.kind == "CatalogSource")
}

fn is_owned(metadata: &ObjectMeta, source: &CatalogSource) -> bool {
    owner(metadata).is_some_and(|owner| Some(&owner.uid) == source.metadata.uid.as_ref())
}

/// Whether `live` has all that `desired` sets. The server adds defaults.
fn satisfies(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| satisfies(&live[name], value))
        }
        (Value::Array(live), Value::Array(items)) => {
            items.iter().all(|item| live.iter().any(|it| satisfies(it, item)))
        }
        _ => live == desired,
    }
}

/// The objects of one kind that CatalogSources own.
struct Owned<K> {
    client: kube::Client,
    store: Store<K>,
}

impl<K> Owned<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Send
        + Sync
        + 'static,
    K: Serialize + DeserializeOwned,
{
    fn start(guest: &ManagedCluster, labels: &str, queue: &Queue<Key>) -> Self {
        // The Service through which we serve packageserver is the status writer's.
        let labels = format!("{labels},!{}", crate::status::services::LABEL);
        let store = guest.watch(
            Watch::all().labels(labels).shape(|object: &mut K| owner(object.meta()).is_some()),
        );
        let queue = queue.clone();
        store.on_change(move |object| {
            if let (Some(namespace), Some(owner)) = (object.namespace(), owner(object.meta())) {
                queue.notify(Key { namespace, name: owner.name.clone() });
            }
        });
        Self { client: guest.client.clone(), store }
    }

    fn api(&self, source: &CatalogSource) -> Api<K> {
        Api::namespaced(self.client.clone(), &source.namespace().unwrap_or_default())
    }

    /// Those of this CatalogSource, and of an earlier one of its name.
    fn of(&self, source: &CatalogSource) -> Vec<Arc<K>> {
        let mut objects = self.store.in_namespace(&source.namespace().unwrap_or_default());
        objects.retain(|it| {
            owner(it.meta()).is_some_and(|owner| Some(&owner.name) == source.metadata.name.as_ref())
        });
        objects
    }

    fn named(&self, source: &CatalogSource, name: &str) -> Option<Arc<K>> {
        self.of(source).into_iter().find(|object| object.name_any() == name)
    }

    fn versions(&self, source: &CatalogSource) -> Vec<Option<String>> {
        self.of(source).iter().map(|object| object.resource_version()).collect()
    }

    async fn ensure(&self, source: &CatalogSource, desired: Value) -> Result<(), Failure> {
        let name = desired["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        match self.named(source, &name) {
            Some(live)
                if is_owned(live.meta(), source)
                    && satisfies(&json!(live)["spec"], &desired["spec"]) =>
            {
                Ok(())
            }
            Some(_) => self.patch(source, &name, desired).await,
            None => self.create(source, desired).await,
        }
    }

    async fn create(&self, source: &CatalogSource, object: Value) -> Result<(), Failure> {
        let object: K = serde_json::from_value(object)
            .map_err(|error| Failure::stalled("SpecInvalid", error))?;
        let (api, kind, name) = (self.api(source), K::kind(&()), object.name_any());
        let live = match api.create(&PostParams::default(), &object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => api.get(&name).await?,
            created => created?,
        };
        if is_owned(live.meta(), source) {
            self.store.observe(live);
        } else if kind != "ServiceAccount" {
            let message = format!(
                "the {kind} {name} exists and is not this catalog's: delete it, or rename the CatalogSource"
            );
            return Err(Failure::retry("NameTaken", message));
        }
        Ok(())
    }

    async fn patch(&self, source: &CatalogSource, name: &str, patch: Value) -> Result<(), Failure> {
        self.store.observe(
            self.api(source).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?,
        );
        Ok(())
    }

    async fn delete(&self, source: &CatalogSource, name: &str) -> Result<(), Failure> {
        let Some(object) = self.named(source, name) else { return Ok(()) };
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: object.uid(), resource_version: None });
        let remains =
            self.api(source).delete(name, &params).await.map(|it| it.either(Some, |_| None));
        match remains {
            Ok(Some(terminating)) if terminating.meta().deletion_timestamp.is_some() => {
                self.store.observe(terminating)
            }
            Err(error) if !matches!(&error, kube::Error::Api(status) if status.is_not_found()) => {
                return Err(error.into());
            }
            _ => self.store.forget(&object),
        }
        Ok(())
    }

    async fn remove(&self, source: &CatalogSource) -> Result<(), Failure> {
        for object in
            self.of(source).iter().filter(|object| object.meta().deletion_timestamp.is_none())
        {
            self.delete(source, &object.name_any()).await?;
        }
        Ok(())
    }
}
