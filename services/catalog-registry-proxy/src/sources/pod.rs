//! Pod mode: the catalog's own server runs in the guest, with the objects that OLM would make for it.

mod objects;
mod rollout;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Pod, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_controller::{Failure, ObjectKey, Owner, Precondition, Reads, Scope, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::CatalogSource;

use self::objects::{CATALOG_LABEL, SECRETS_ANNOTATION, UPDATE_LABEL, User, is_owned, owner};
pub(super) use self::objects::{PORT, service_name};
pub(super) use self::rollout::PollResult;
use self::rollout::{Facts, Start};
use crate::pull::{ImageSettings, hash_of};
use crate::status::services::{LABEL, name_taken};

const READY_LIMIT: Duration = Duration::from_secs(20);
/// How many names are tried for a new pod, since terminating pods keep theirs.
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
    /// Whether another pod is behind the Service now.
    pub(super) promoted: bool,
    pub(super) problem: Option<String>,
}

pub(super) struct Workloads {
    client: kube::Client,
    pods: Owned<Pod>,
    services: Owned<Service>,
    accounts: Owned<ServiceAccount>,
    policies: Owned<NetworkPolicy>,
    restricted: Store<Namespace>,
}

impl Workloads {
    pub(super) fn start(guest: &ManagedCluster) -> Self {
        Self {
            client: guest.client.clone(),
            pods: Owned::start(guest, CATALOG_LABEL),
            services: Owned::start(guest, "olm.managed=true"),
            accounts: Owned::start(guest, "olm.managed=true"),
            policies: Owned::start(guest, CATALOG_LABEL),
            restricted: guest.watch(
                Watch::all()
                    .labels("pod-security.kubernetes.io/enforce=restricted")
                    .metadata_keys(&[objects::UID_RANGE]),
            ),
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

    pub(super) fn is_running(&self, read: &Reads, source: &CatalogSource) -> bool {
        self.facts(read, source).iter().any(|pod| pod.serving && !pod.image_id.is_empty())
    }

    fn facts(&self, read: &Reads, source: &CatalogSource) -> Vec<Facts> {
        let (namespace, source) =
            (source.namespace().unwrap_or_default(), Arc::new(source.clone()));
        let facts = move |pod: &Pod| {
            is_named_owner(&pod.metadata, &source).then(|| Facts::of(pod, &source))
        };
        self.pods.store.pick(&read.children(), Scope::Namespace(&namespace), facts)
    }

    pub(super) async fn converge(
        &self,
        read: &Reads,
        source: &CatalogSource,
        settings: &ImageSettings,
        memory: &mut Memory,
    ) -> Result<Report, Failure> {
        memory.may_exist = true;
        let (secrets, (), ()) = tokio::try_join!(
            self.account(read, source),
            self.services.ensure(read, source, objects::service(source)),
            self.policies.ensure(read, source, objects::network_policy(source)),
        )?;
        let namespace = source.namespace().unwrap_or_default();
        let restricted = self.restricted.get(read, "", &namespace);
        let spec_for = |user| objects::pod_spec(source, settings, restricted.is_some(), user);
        let spec = spec_for(User::of(settings, restricted.as_deref()));
        let version = objects::version(source, &spec);

        let mut facts = self.facts(read, source);
        if !settings.set_workload_user_id {
            let as_good = objects::version(source, &spec_for(User::NonRoot));
            rollout::keep_started(&mut facts, &as_good, &version);
        }
        if let Some(pod) =
            facts.iter_mut().find(|pod| pod.adoptable && pod.serving && !pod.terminating)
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
            if let Some(pod) = self.pods.find(read, source, &pod.uid) {
                self.pods.store.patch(&pod, json!({"metadata": {"labels": labels}})).await?;
            }
        }
        for pod in &steps.delete {
            if let Some(pod) = self.pods.find(read, source, &pod.uid) {
                self.pods.store.delete(&pod, Precondition::Uid).await?;
            }
        }
        if let Some(start) = steps.start {
            // The name is deterministic, so that retrying a create whose answer was lost makes no second pod.
            let hash = format!("{:016x}", hash_of(&(&version, &memory.poll_result)));
            let stem = format!("{:.48}-{hash:.8}", service_name(source));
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
            // A new pod gets the CatalogSource's annotations. Their change replaces no pod, so the cache does not keep them.
            let sources = Api::<CatalogSource>::namespaced(self.client.clone(), &namespace);
            let metadata = sources.get_metadata(&source.name_any()).await?.metadata;
            let (annotations, serving) =
                (metadata.annotations.unwrap_or_default(), start == Start::Serving);
            let mut pod = objects::pod(source, annotations, &name, serving, &version, digest, spec);
            pod["spec"]["imagePullSecrets"] = objects::references(&secrets);
            self.pods.store.create_for(&pod, &CatalogOwner(source)).await??;
        }
        // This counts as a failure, so that the backoff slows the replacement of pods that die at once.
        if let Some(dead) = steps.delete.iter().find(|pod| pod.dead) {
            let why = dead.problem.as_deref().unwrap_or("it ended");
            return Err(Failure::retry(
                "PodDied",
                format!("pod {} was replaced: {why}", dead.name),
            ));
        }
        Ok(Report { promoted: steps.promote.is_some(), problem: steps.problem })
    }

    /// Keeps the ServiceAccount, and returns the pull secrets for a pod: the catalog's, and those that others linked.
    async fn account(&self, read: &Reads, source: &CatalogSource) -> Result<Vec<String>, Failure> {
        let mut secrets: Vec<String> =
            source.spec.secrets.iter().filter(|name| !name.is_empty()).cloned().collect();
        let mut desired = objects::service_account(source, &secrets);
        let Some(live) = self.accounts.named(read, source, &source.name_any()) else {
            // If the name is taken, the pod runs as that account, as it would under OLM.
            let _ = self.accounts.store.create_for(&desired, &CatalogOwner(source)).await?;
            return Ok(secrets);
        };
        let linked: Vec<_> =
            live.image_pull_secrets.iter().flatten().map(|secret| secret.name.clone()).collect();
        let recorded = live.annotations().get(SECRETS_ANNOTATION);
        let ours_before: Vec<_> = recorded.iter().flat_map(|names| names.split(',')).collect();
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
            self.accounts.store.patch(&live, desired).await?;
        }
        Ok(secrets)
    }

    pub(super) async fn remove(&self, read: &Reads, source: &CatalogSource) -> Result<(), Failure> {
        self.pods.remove(read, source).await?;
        tokio::try_join!(
            self.services.remove(read, source),
            self.accounts.remove(read, source),
            self.policies.remove(read, source)
        )
        .map(drop)
    }
}

/// Whether the object is this CatalogSource's, or that of an earlier one of its name.
fn is_named_owner(metadata: &ObjectMeta, source: &CatalogSource) -> bool {
    owner(metadata).is_some_and(|owner| Some(&owner.name) == source.metadata.name.as_ref())
}

struct CatalogOwner<'a>(&'a CatalogSource);

impl Owner for CatalogOwner<'_> {
    fn owns(&self, object: &ObjectMeta) -> bool {
        is_owned(object, self.0)
    }

    fn conflict(&self, kind: &str, object: &ObjectKey) -> String {
        name_taken(kind, &object.name)
    }
}

/// Whether `live` has all that `desired` sets. The server adds defaults.
fn satisfies(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| satisfies(&live[name], value))
        }
        (Value::Array(live), Value::Array(items)) => {
            items.iter().all(|item| live.iter().any(|found| satisfies(found, item)))
        }
        _ => live == desired,
    }
}

/// The objects of one kind that CatalogSources own.
struct Owned<K> {
    store: Store<K>,
}

impl<K> Owned<K>
where
    K: Resource<DynamicType = ()>
        + Clone
        + PartialEq
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    fn start(guest: &ManagedCluster, labels: &str) -> Self {
        // The Services through which we serve packageserver are left out, because the status controller keeps them.
        let watch = Watch::all().labels(format!("{labels},!{LABEL}"));
        Self { store: guest.watch(watch.shape(|object: &mut K| owner(object.meta()).is_some())) }
    }

    fn of(&self, read: &Reads, source: &CatalogSource) -> Vec<Arc<K>> {
        let mut objects =
            self.store.in_namespace(&read.children(), &source.namespace().unwrap_or_default());
        objects.retain(|object| is_named_owner(object.meta(), source));
        objects
    }

    fn find(&self, read: &Reads, source: &CatalogSource, uid: &str) -> Option<Arc<K>> {
        self.of(read, source).into_iter().find(|object| object.meta().uid.as_deref() == Some(uid))
    }

    fn named(&self, read: &Reads, source: &CatalogSource, name: &str) -> Option<Arc<K>> {
        let object =
            self.store.get(&read.children(), &source.namespace().unwrap_or_default(), name);
        object.filter(|object| is_named_owner(object.meta(), source))
    }

    /// Creates or updates an object. It uses a merge patch, because an apply would keep the fields that OLM has set.
    async fn ensure(
        &self,
        read: &Reads,
        source: &CatalogSource,
        desired: Value,
    ) -> Result<(), Failure> {
        match self.named(read, source, desired["metadata"]["name"].as_str().unwrap_or_default()) {
            Some(live)
                if is_owned(live.meta(), source)
                    && satisfies(&json!(live)["spec"], &desired["spec"]) => {}
            Some(live) => drop(self.store.patch(&live, desired).await?),
            None => self.store.create_for(&desired, &CatalogOwner(source)).await??,
        }
        Ok(())
    }

    async fn remove(&self, read: &Reads, source: &CatalogSource) -> Result<(), Failure> {
        for object in self.of(read, source) {
            self.store.delete(&object, Precondition::Uid).await?;
        }
        Ok(())
    }
}
