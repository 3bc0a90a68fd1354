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
use tokio::time::timeout;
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

/// A kind of object that a catalog owns.
trait Kind:
    Resource<DynamicType = ()> + Clone + PartialEq + DeserializeOwned + Send + Sync + 'static
{
}

impl Kind for Pod {}
impl Kind for Service {}
impl Kind for ServiceAccount {}
impl Kind for NetworkPolicy {}

/// The caches of what pod mode reads and writes in one guest.
pub(super) struct Workloads {
    client: kube::Client,
    pods: Store<Pod>,
    services: Store<Service>,
    accounts: Store<ServiceAccount>,
    policies: Store<NetworkPolicy>,
    restricted: Store<Namespace>,
}

impl Workloads {
    pub(super) fn start(guest: &ManagedCluster) -> Self {
        Self {
            client: guest.client.clone(),
            pods: watch_owned(guest, CATALOG_LABEL),
            services: watch_owned(guest, "olm.managed=true"),
            accounts: watch_owned(guest, "olm.managed=true"),
            policies: watch_owned(guest, CATALOG_LABEL),
            restricted: guest.watch(
                Watch::all()
                    .labels("pod-security.kubernetes.io/enforce=restricted")
                    .metadata_keys(&[objects::UID_RANGE]),
            ),
        }
    }

    /// The objects of one catalog, once every cache has been listed.
    pub(super) async fn of<'a>(
        &'a self,
        read: &'a Reads,
        source: &'a CatalogSource,
    ) -> Result<Workload<'a>, Failure> {
        let all = async {
            self.pods.ready().await;
            self.services.ready().await;
            self.accounts.ready().await;
            self.policies.ready().await;
            self.restricted.ready().await;
        };
        let kinds = "Pods, Services, ServiceAccounts, NetworkPolicies and Namespaces";
        let late = format!("cannot list {kinds}; Towline's log names the watch that fails");
        timeout(READY_LIMIT, all).await.map_err(|_| Failure::retry("ApiError", late))?;
        Ok(Workload { all: self, read, source, namespace: source.namespace().unwrap_or_default() })
    }
}

/// Caches the objects of one kind that CatalogSources own.
fn watch_owned<K: Kind + serde::Serialize>(guest: &ManagedCluster, labels: &str) -> Store<K> {
    // The Services through which we serve packageserver are left out, because the status controller keeps them.
    let watch = Watch::all().labels(format!("{labels},!{LABEL}"));
    guest.watch(watch.shape(|object: &mut K| owner(object.meta()).is_some()))
}

/// The objects of one catalog, during one reconcile.
pub(super) struct Workload<'a> {
    all: &'a Workloads,
    read: &'a Reads,
    source: &'a CatalogSource,
    namespace: String,
}

impl Workload<'_> {
    pub(super) fn is_running(&self) -> bool {
        self.facts().iter().any(|pod| pod.serving && !pod.image_id.is_empty())
    }

    fn facts(&self) -> Vec<Facts> {
        let source = Arc::new(self.source.clone());
        let facts = move |pod: &Pod| {
            is_named_owner(&pod.metadata, &source).then(|| Facts::of(pod, &source))
        };
        self.all.pods.pick(&self.read.children(), Scope::Namespace(&self.namespace), facts)
    }

    pub(super) async fn converge(
        &self,
        settings: &ImageSettings,
        memory: &mut Memory,
    ) -> Result<Report, Failure> {
        let Self { all, read, source, ref namespace } = *self;
        memory.may_exist = true;
        let (secrets, (), ()) = tokio::try_join!(
            self.account(),
            self.ensure(&all.services, objects::service(source)),
            self.ensure(&all.policies, objects::network_policy(source)),
        )?;
        let restricted = all.restricted.get(read, "", namespace);
        let spec_for = |user| objects::pod_spec(source, settings, restricted.is_some(), user);
        let spec = spec_for(User::of(settings, restricted.as_deref()));
        let version = objects::version(source, &spec);

        let mut facts = self.facts();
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
            // If it has just gone, the pod that serves must stay. Its deletion wakes this key again.
            let Some(pod) = self.pod(&pod.uid) else {
                return Ok(Report { promoted: false, problem: None });
            };
            all.pods.patch(&pod, json!({"metadata": {"labels": labels}})).await?;
        }
        for pod in &steps.delete {
            if let Some(pod) = self.pod(&pod.uid) {
                all.pods.delete(&pod, Precondition::Uid).await?;
            }
        }
        if let Some(start) = steps.start {
            // The name is deterministic, so that retrying a create whose answer was lost makes no second pod.
            let hash = format!("{:016x}", hash_of(&(&version, &memory.poll_result)));
            let stem = format!("{:.48}-{hash:.8}", service_name(source));
            let mut names = (0..MAX_NAMES).map(|number| format!("{stem}{number}"));
            let name = names.find(|name| facts.iter().all(|pod| pod.name != *name));
            let Some(name) = name else {
                let message = format!("{MAX_NAMES} earlier pods are still terminating");
                return Err(Failure::retry("PodsTerminating", message));
            };
            let digest =
                if let PollResult::Digest(digest) = &memory.poll_result { digest } else { "" };
            // A new pod gets the CatalogSource's annotations. Their change replaces no pod, so the cache does not keep them.
            let sources = Api::<CatalogSource>::namespaced(all.client.clone(), namespace);
            let metadata = sources.get_metadata(&source.name_any()).await?.metadata;
            let (annotations, serving) =
                (metadata.annotations.unwrap_or_default(), start == Start::Serving);
            let mut pod = objects::pod(source, annotations, &name, serving, &version, digest, spec);
            pod["spec"]["imagePullSecrets"] = objects::references(&secrets);
            all.pods.create_for(&pod, self).await??;
        }
        // This counts as a failure, so that the backoff slows the replacement of pods that die at once.
        if let Some(dead) = steps.delete.iter().find(|pod| pod.dead) {
            let why = dead.problem.as_deref().unwrap_or("it ended");
            let message = format!("pod {} was replaced: {why}", dead.name);
            return Err(Failure::retry("PodDied", message));
        }
        Ok(Report { promoted: steps.promote.is_some(), problem: steps.problem })
    }

    /// Keeps the ServiceAccount, and returns the pull secrets for a pod: the catalog's, and those that others linked.
    async fn account(&self) -> Result<Vec<String>, Failure> {
        let Self { all: Workloads { accounts, .. }, source, .. } = self;
        let mut secrets: Vec<String> =
            source.spec.secrets.iter().filter(|name| !name.is_empty()).cloned().collect();
        let mut desired = objects::service_account(source, &secrets);
        let Some(live) = self.named(accounts, &source.name_any()) else {
            // If the name is taken, the pod runs as that account, as it would under OLM.
            let _ = accounts.create_for(&desired, self).await?;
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
        if !same || !self.owns(live.meta()) {
            desired["imagePullSecrets"] = objects::references(&secrets);
            desired["metadata"]["resourceVersion"] = json!(live.resource_version());
            accounts.patch(&live, desired).await?;
        }
        Ok(secrets)
    }

    pub(super) async fn remove(&self) -> Result<(), Failure> {
        let Workloads { pods, services, accounts, policies, .. } = self.all;
        self.delete(pods).await?;
        tokio::try_join!(self.delete(services), self.delete(accounts), self.delete(policies))
            .map(drop)
    }

    fn owned<K: Kind>(&self, store: &Store<K>) -> Vec<Arc<K>> {
        let mut objects = store.in_namespace(&self.read.children(), &self.namespace);
        objects.retain(|object| is_named_owner(object.meta(), self.source));
        objects
    }

    fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        self.owned(&self.all.pods).into_iter().find(|pod| pod.metadata.uid.as_deref() == Some(uid))
    }

    fn named<K: Kind>(&self, store: &Store<K>, name: &str) -> Option<Arc<K>> {
        let object = store.get(&self.read.children(), &self.namespace, name);
        object.filter(|object| is_named_owner(object.meta(), self.source))
    }

    /// Creates or updates an object. It uses a merge patch, because an apply would keep the fields that OLM has set.
    async fn ensure(
        &self,
        store: &Store<impl Kind + Serialize>,
        desired: Value,
    ) -> Result<(), Failure> {
        match self.named(store, desired["metadata"]["name"].as_str().unwrap_or_default()) {
            Some(live)
                if self.owns(live.meta()) && satisfies(&json!(live)["spec"], &desired["spec"]) => {}
            Some(live) => drop(store.patch(&live, desired).await?),
            None => store.create_for(&desired, self).await??,
        }
        Ok(())
    }

    async fn delete<K: Kind>(&self, store: &Store<K>) -> Result<(), Failure> {
        for object in self.owned(store) {
            store.delete(&object, Precondition::Uid).await?;
        }
        Ok(())
    }
}

/// Whether the object is this CatalogSource's, or that of an earlier one of its name.
fn is_named_owner(metadata: &ObjectMeta, source: &CatalogSource) -> bool {
    owner(metadata).is_some_and(|owner| Some(&owner.name) == source.metadata.name.as_ref())
}

impl Owner for Workload<'_> {
    fn owns(&self, object: &ObjectMeta) -> bool {
        is_owned(object, self.source)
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
