//! Keeps each image catalog running in its mode, and polls its tag.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use towline_catalog::Snapshot;
use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Reads};
use towline_kube_types::conditions::now;
use towline_kube_types::olm::{CatalogSource, IMAGE_TEMPLATE_ANNOTATION};
use towline_oci::{ErrorKind, Reference};

use super::pod::{self, PollResult, Workload, Workloads};
use super::polling::{MIN_INTERVAL, interval};
use super::template;
use crate::metrics;
use crate::pull::direct::{CatalogPull, LoadFailure, Loaded, catalog_dir};
use crate::pull::{CatalogMode, Images, Puller, hash_of};
use crate::state::{Catalog, Fault, Origin, Service, Setup, State, check_update};

const MODE_ANNOTATION: &str = "towline.dev/catalog-mode";
const SERVER_ERROR: &str = "RegistryServerError";
/// How often the cluster's version is read, since it cannot be watched.
const VERSION_INTERVAL: Duration = Duration::from_mins(15);

/// Runs the controller until this future is dropped.
pub(crate) async fn run(images: &Arc<Images>) {
    let (workloads, memories, version) = Default::default();
    let controller = ImageCatalogs { images: Arc::clone(images), workloads, memories, version };
    images.catalogs.guest.run(Arc::new(controller)).await;
}

struct ImageCatalogs {
    images: Arc<Images>,
    workloads: OnceLock<Workloads>,
    memories: Mutex<HashMap<ObjectKey, Memory>>,
    version: Mutex<Option<(Instant, String)>>,
}

/// What one reconcile keeps for the next. If it is lost, the image is only polled once more.
#[derive(Default)]
struct Memory {
    /// A hash of the inputs for which the other fields are valid. It is 0 before the first reconcile.
    inputs_hash: u64,
    last_poll: Option<Instant>,
    poll_error: Option<String>,
    moved_at: Option<Time>,
    loaded: Option<Loaded>,
    pods: pod::Memory,
}

impl Memory {
    fn is_due(&self, interval: Option<Duration>) -> bool {
        self.last_poll
            .is_none_or(|last| interval.is_some_and(|interval| last.elapsed() >= interval))
    }
}

impl Controller for ImageCatalogs {
    type Key = ObjectKey;
    type Inputs = (Arc<CatalogSource>, Arc<Catalog>);

    const NAME: &'static str = "image-catalog";
    const WORKERS: usize = 8;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.images.catalogs.sources);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        self.images.catalogs.get(read, key).filter(|(source, catalog)| {
            has_image(source)
                || matches!(catalog.origin, Origin::Default(_))
                || source.annotations().contains_key(IMAGE_TEMPLATE_ANNOTATION)
                || self.memories.lock().contains_key(key)
        })
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        (source, catalog): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        if source.metadata.deletion_timestamp.is_some() {
            return Ok(Outcome::Done);
        }
        let mut memory = std::mem::take(self.memories.lock().entry(key.clone()).or_default());
        let (interval, bad_interval) = interval(&source);
        let mut reconcile = Reconcile {
            controller: self,
            images: &self.images,
            read,
            source: &source,
            catalog: &catalog,
            interval,
            memory: &mut memory,
            setup: Setup::new(Service::Address),
        };
        let outcome = reconcile.converge(bad_interval).await;
        self.memories.lock().insert(key.clone(), memory);
        outcome
    }

    fn forget(&self, key: &ObjectKey) {
        self.memories.lock().remove(key);
    }
}

impl ImageCatalogs {
    async fn cluster_version(&self) -> kube::Result<String> {
        let known = self.version.lock().clone();
        if let Some((_, version)) = known.filter(|(at, _)| at.elapsed() < VERSION_INTERVAL / 2) {
            return Ok(version);
        }
        let version = self.images.catalogs.guest.client.apiserver_version().await?.git_version;
        *self.version.lock() = Some((Instant::now(), version.clone()));
        Ok(version)
    }
}

fn has_image(source: &CatalogSource) -> bool {
    source.spec.source_type == "grpc" && !source.spec.image.is_empty()
}

/// The reconcile of one catalog that is in progress.
struct Reconcile<'a> {
    controller: &'a ImageCatalogs,
    images: &'a Images,
    read: &'a Reads,
    source: &'a CatalogSource,
    catalog: &'a Arc<Catalog>,
    interval: Option<Duration>,
    memory: &'a mut Memory,
    setup: Setup,
}

impl<'a> Reconcile<'a> {
    async fn converge(&mut self, bad_interval: Option<Fault>) -> Result<Outcome, Failure> {
        let Self { read, source, catalog, .. } = *self;
        let mut wait = None;
        let mut failure = None;
        if let Some(template) = source.annotations().get(IMAGE_TEMPLATE_ANNOTATION) {
            wait = Some(VERSION_INTERVAL);
            match self.apply_template(template).await {
                // The change of `spec.image` wakes this key again.
                Ok(true) => return Ok(Outcome::Done),
                Ok(false) => {}
                Err(error) => failure = Some(error),
            }
        }

        let outcome = match (&catalog.origin, has_image(source)) {
            (Origin::Image | Origin::Address(_), true) => self.serve().await,
            (Origin::Default(name), _) => self.serve_default(name).await,
            (Origin::Invalid(_), _) => Ok(()),
            _ => self.remove_workload().await,
        };
        let failure = outcome.err().or(failure);
        if matches!(catalog.origin, Origin::Image | Origin::Address(_) | Origin::Default(_)) {
            // A fault would hide the catalog's own error, which is more specific.
            if self.setup.fault.is_none() && !catalog.has_error(read) {
                let fault = |message| Fault { reason: SERVER_ERROR, message };
                let failed =
                    failure.as_ref().map(ToString::to_string).or(self.memory.poll_error.clone());
                self.setup.fault = failed.map(fault).or(bad_interval);
            }
            self.setup.polled.clone_from(&self.memory.moved_at);
            catalog.record_setup(self.setup.clone());
        }
        let poll = self
            .interval
            .zip(self.memory.last_poll)
            .filter(|_| matches!(catalog.origin, Origin::Image | Origin::Default(_)))
            .map(|(interval, last)| interval.saturating_sub(last.elapsed()).max(MIN_INTERVAL / 10));
        let outcome = wait.into_iter().chain(poll).min().map_or(Outcome::Done, Outcome::Again);
        failure.map_or(Ok(outcome), Err)
    }

    /// Returns whether it changed `spec.image`.
    async fn apply_template(&mut self, template: &str) -> Result<bool, Failure> {
        let catalogs = &self.images.catalogs;
        let resolved = template::resolve(template, &self.controller.cluster_version().await?);
        self.setup.conditions = template::conditions(&resolved);
        let is_due =
            |image: &String| *image != self.source.spec.image && !catalogs.guest.observing();
        let Some(image) = resolved.ok().filter(is_due) else { return Ok(false) };
        catalogs.sources.patch(self.source, json!({"spec": {"image": image}})).await?;
        Ok(true)
    }

    fn mode(&self, image: &Reference) -> Result<CatalogMode, String> {
        let settings = &self.images.shared.settings;
        let config = self.source.spec.grpc_pod_config.as_ref();
        let extracts = config.is_some_and(|config| config.extract_content.is_some());
        let no_server = extracts && (settings.opm_image.is_none() || settings.util_image.is_none());
        let is_restricted = !self.images.shared.admits_pod(image);
        match self.source.annotations().get(MODE_ANNOTATION).map(|mode| mode.trim()) {
            Some("pod") if is_restricted => Err(format!(
                "the image policy in catalog.registries refuses {image} or demands its signature, which a node would not check: remove the annotation {MODE_ANNOTATION}"
            )),
            Some("pod") if no_server => Err(format!(
                "a pod for extractContent needs the settings catalog.images.opm_image and util_image: set them, or set {MODE_ANNOTATION} to direct"
            )),
            Some("pod") => Ok(CatalogMode::Pod),
            Some("direct") => Ok(CatalogMode::Direct),
            // The image is plain data, which we can read ourselves.
            None | Some("") if no_server => Ok(CatalogMode::Direct),
            None | Some("") if is_restricted => Ok(CatalogMode::Direct),
            None | Some("") => Ok(settings.mode),
            Some(other) => {
                Err(format!("the annotation {MODE_ANNOTATION} is {other:?}: use pod or direct"))
            }
        }
    }

    async fn serve(&mut self) -> Result<(), Failure> {
        let Self { read, source, catalog, .. } = *self;
        // An earlier run, or OLM, may have left a pod.
        self.memory.pods.may_exist |= self.memory.inputs_hash == 0;
        let own_server = catalog.origin == Origin::Image;
        let in_pod = Service::Pod { name: pod::service_name(source), port: pod::PORT };
        let reference = source.spec.image.parse::<Reference>();
        let reference = reference.map_err(|error| format!("spec.image: {error}"));
        match reference.and_then(|reference| Ok((self.mode(&reference)?, reference))) {
            Err(message) => {
                // An invalid spec leaves an existing pod or snapshot in service.
                if own_server {
                    self.setup.service =
                        catalog.setup(read).map_or(in_pod, |before| before.service);
                    catalog.refuse(&message);
                }
                self.setup.fault =
                    Some(Fault { reason: "SpecInvalidError", message: message.clone() });
                self.memory.inputs_hash = 0;
                Err(Failure::stalled("SpecInvalid", message))
            }
            Ok((CatalogMode::Direct, reference)) => {
                if own_server {
                    // packageserver goes on using an existing pod until the catalog has been loaded here.
                    self.setup.service =
                        catalog.setup(read).map_or(Service::Here, |before| before.service);
                    catalog.unfollow();
                    if catalog.setup(read).is_none() {
                        catalog.record_setup(self.setup.clone());
                    }
                    let puller = self.images.pullers().puller(read, source).await;
                    self.serve_directly(puller.map(|puller| (reference, puller))).await?;
                    if self.memory.loaded.as_ref().is_some_and(|loaded| loaded.outcome.is_ok()) {
                        self.setup.service = Service::Here;
                    }
                }
                self.remove_workload().await
            }
            Ok((CatalogMode::Pod, reference)) => {
                self.setup.service = in_pod;
                self.memory.loaded = None;
                let outcome = self.serve_in_pod(&reference).await;
                let problem = outcome.clone().unwrap_or_else(|failure| {
                    Some(format!("cannot run the catalog's pod: {failure}"))
                });
                self.setup.fault = problem.map(|message| Fault { reason: SERVER_ERROR, message });
                outcome.map(drop)
            }
        }
    }

    /// Pulls a default catalog. Until that has worked once, its pod is asked instead, if that still runs.
    async fn serve_default(&mut self, name: &'static str) -> Result<(), Failure> {
        let Self { images, read, catalog, .. } = *self;
        let Some(defaults) = &images.catalogs.defaults else { return Ok(()) };
        let image = defaults.source(read, name, &images.shared).await;
        if image.as_ref().is_ok_and(|(reference, _)| reference.to_string().contains('@')) {
            self.interval = None;
        }
        let State { snapshot, loaded_from, .. } = catalog.state(&read.children());
        let asks_pod =
            (snapshot.is_none() || loaded_from.is_some()) && defaults.has_pod(read, name);
        match catalog.origin.address().filter(|_| asks_pod) {
            Some(address) => catalog.follow(&address),
            None => catalog.unfollow(),
        }
        let outcome = self.serve_directly(image).await;
        let State { error, loaded_from, .. } = catalog.state(&read.children());
        // A load from the pod clears the catalog's error, so that is asked last.
        let refusal = self.memory.loaded.as_ref().and_then(|loaded| loaded.outcome.as_ref().err());
        let pulled = match (&outcome, refusal) {
            (Err(failure), _) => Err(failure.to_string()),
            (Ok(()), Some(refusal)) => Err(refusal.clone()),
            (Ok(()), None) if error.is_empty() && loaded_from.is_none() => Ok(()),
            (Ok(()), None) => Err(error),
        };
        if asks_pod && let Err(message) = pulled.clone() {
            self.setup.fault = Some(Fault { reason: SERVER_ERROR, message });
        }
        catalog.record_pull(pulled);
        outcome
    }

    /// `image` is what to pull and how, or why that is not known.
    async fn serve_directly(
        &mut self,
        image: Result<(Reference, Puller), String>,
    ) -> Result<(), Failure> {
        let Self { images, read, source, catalog, interval, ref mut memory, .. } = *self;
        let failed = |message: String| {
            catalog.refuse(&message);
            Failure::retry("PullFailed", message)
        };
        let (ref reference, puller) = image.map_err(failed)?;
        let inputs_hash =
            hash_of(&(&catalog.uid, reference, catalog_dir(source), puller.settings_hash));
        if std::mem::replace(&mut memory.inputs_hash, inputs_hash) != inputs_hash {
            (memory.loaded, memory.last_poll, memory.poll_error) = (None, None, None);
        }
        let pull = CatalogPull { images, source, catalog, reference, puller };
        if memory.is_due(interval) {
            let loaded = match pull.load(memory.loaded.as_ref()).await {
                Ok(loaded) => loaded,
                Err(LoadFailure { message, is_refusal }) => {
                    if !is_refusal {
                        let cause = |_: &Snapshot| Some(message.clone());
                        pull.restore(read, cause).await;
                    }
                    return Err(failed(message));
                }
            };
            // An update that was refused before a restart must be refused after it too.
            if !loaded.outcome.as_ref().is_ok_and(|update| update.omissions().is_none()) {
                let cause = |last_good: &Snapshot| match &loaded.outcome {
                    Ok(update) => check_update(last_good, update).err(),
                    Err(message) => Some(message.clone()),
                };
                pull.restore(read, cause).await;
            }
            if memory.loaded.as_ref().is_some_and(|before| before.digest != loaded.digest) {
                memory.moved_at = Some(now());
            }
            (memory.loaded, memory.last_poll) = (Some(loaded), Some(Instant::now()));
        }
        let Some(loaded) = &mut memory.loaded else { return Ok(()) };
        let update = loaded.outcome.clone();
        match update.and_then(|update| catalog.check_update(read, &update).map(|()| update)) {
            Ok(snapshot) => {
                if let Some(files) = loaded.unrecorded.take() {
                    pull.remember(files).await;
                }
                catalog.unfollow();
                catalog.publish(snapshot);
            }
            Err(why) => catalog.refuse(why),
        }
        Ok(())
    }

    /// Returns what is wrong with the pods, if anything.
    async fn serve_in_pod(&mut self, reference: &Reference) -> Result<Option<String>, Failure> {
        let Self { images, read, source, catalog, .. } = *self;
        let interval = self.interval.filter(|_| catalog.origin == Origin::Image);
        let inputs_hash = hash_of(&(&catalog.uid, reference, interval.is_some()));
        if std::mem::replace(&mut self.memory.inputs_hash, inputs_hash) != inputs_hash {
            (self.memory.last_poll, self.memory.poll_error, self.memory.pods.poll_result) =
                (None, None, PollResult::Keep);
            // The error of a spec that has since been corrected is cleared only by a new load.
            if catalog.has_error(read) {
                catalog.reconnect();
            }
        }
        let (service, namespace) = (pod::service_name(source), &catalog.key.namespace);
        catalog.follow(&format!("{service}.{namespace}.svc:{}", pod::PORT));
        if images.catalogs.guest.observing() {
            return Ok(None);
        }
        let workload = self.workload().await?;
        if interval.is_some() && self.memory.is_due(interval) {
            // A pod that is yet to start will pull what the tag names then.
            if workload.is_running() {
                self.poll(reference).await;
            }
            self.memory.last_poll = Some(Instant::now());
        }
        let report = workload.converge(&images.shared.settings, &mut self.memory.pods).await?;
        if report.promoted {
            self.memory.moved_at = interval.map(|_| now());
            catalog.reconnect();
        }
        Ok(report.problem)
    }

    async fn poll(&mut self, reference: &Reference) {
        let Self { images, read, source, ref mut memory, .. } = *self;
        let digest = match images.pullers().puller(read, source).await {
            Ok(puller) => {
                let digest = puller.client.resolve(reference, &puller.access).await;
                metrics::pulled("poll", digest.as_ref().err());
                Some(digest)
            }
            Err(_) => None,
        };
        memory.poll_error = None;
        match digest {
            Some(Ok(digest)) => memory.pods.poll_result = PollResult::Digest(digest.to_string()),
            // A node would get the same error, so no pod is started.
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Forbidden) =>
            {
                memory.poll_error =
                    Some(format!("the poll failed, and the last catalog is still served: {error}"));
            }
            // The first poll after our own restart starts no pod.
            _ if memory.last_poll.is_none() => {}
            // The nodes may have a route or a login that we lack.
            _ => memory.pods.poll_result = PollResult::Probe,
        }
    }

    async fn workload(&self) -> Result<Workload<'a>, Failure> {
        let workloads =
            self.controller.workloads.get_or_init(|| Workloads::start(&self.images.catalogs.guest));
        workloads.of(self.read, self.source).await
    }

    /// Removes what pod mode made, once the catalog is served without it.
    async fn remove_workload(&mut self) -> Result<(), Failure> {
        let replaced = self.memory.loaded.as_ref().is_none_or(|loaded| loaded.outcome.is_ok());
        if self.memory.pods.may_exist && replaced && !self.images.catalogs.guest.observing() {
            self.workload().await?.remove().await?;
            self.memory.pods = pod::Memory::default();
        }
        Ok(())
    }
}
