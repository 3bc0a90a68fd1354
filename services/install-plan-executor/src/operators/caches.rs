//! The caches that the controllers of one guest's operators share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures::future::join_all;
use parking_lot::Mutex;
use strum::IntoEnumIterator;
use towline_controller::{Reads, Scope, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::{
    COPIED_FROM_LABEL, OlmConfig, Operator, OperatorCondition, OperatorGroup,
};
use towline_operators::deployment::Settings;
use towline_operators::ownership::labelled_owner;
use towline_operators::phase::State;
use towline_operators::requirements::Crd;
use towline_operators::{Chain, Component, Csv, Kind, Link, provided_apis};

use crate::guest::Cluster;
use crate::guest::api::Api;
use crate::guest::triggers::RetryTriggers;

/// The name of the one OLMConfig that counts, and of OpenShift's Proxy.
pub(super) const SINGLETON: &str = "cluster";

pub(super) struct Caches {
    pub(super) cluster: Arc<Cluster>,
    /// The originals. Their copies are [`Component`]s.
    pub(super) csvs: Store<Csv>,
    pub(super) groups: Store<OperatorGroup>,
    pub(super) conditions: Store<OperatorCondition>,
    pub(super) operators: Store<Operator>,
    pub(super) configs: Store<OlmConfig>,
    components: BTreeMap<Kind, Store<Component>>,
    /// The established CRDs that CSVs have asked for, since only the metadata of CRDs is watched.
    pub(super) crds: Arc<Mutex<HashMap<String, Crd>>>,
    /// The version of the API server, as it was last read.
    pub(super) server_version: Mutex<String>,
    pub(super) triggers: RetryTriggers,
    /// The namespaces that keep their copies when an OLMConfig disables them.
    pub(super) protected: Arc<[String]>,
    /// How many CSVs have been retired for a successor.
    pub(super) upgrades: AtomicU64,
}

impl Caches {
    pub(super) fn new(cluster: Arc<Cluster>, protected: Arc<[String]>) -> Self {
        let guest = &cluster.guest;
        let watch = |kind: Kind| {
            let mut watch = Watch::of(kind).shape(move |component: &mut Component| {
                component.summarise(kind);
                true
            });
            if let Some(label) = kind.watched_label() {
                watch = watch.labels(label);
            }
            (
                kind,
                guest.watch(if kind.is_metadata_enough() { watch.metadata_only() } else { watch }),
            )
        };
        let summarised = Kind::iter()
            .filter(|kind| !matches!(kind, Kind::OperatorCondition | Kind::OperatorGroup));
        let originals = Watch::all().labels(format!("!{COPIED_FROM_LABEL}"));
        let caches = Self {
            csvs: guest.watch(originals.shape(|csv: &mut Csv| !csv.is_copy())),
            groups: guest.watch(Watch::all().metadata_keys(&[provided_apis::ANNOTATION])),
            conditions: guest.watch(Watch::all()),
            operators: guest.watch(Watch::all().metadata_keys(&[])),
            configs: guest.watch(Watch::all().name(SINGLETON).metadata_keys(&[])),
            components: summarised.map(watch).collect(),
            crds: Arc::default(),
            server_version: Mutex::default(),
            triggers: RetryTriggers::default(),
            protected,
            upgrades: AtomicU64::default(),
            cluster,
        };
        let crds = Arc::clone(&caches.crds);
        caches.of(Kind::CustomResourceDefinition).on_transition(move |old, new| {
            if let (Some(deleted), None) = (old, new) {
                crds.lock().remove(deleted.name());
            }
        });
        caches
    }

    /// Waits until everything has been listed, since an object that is missing from a cache is taken to be absent.
    pub(super) async fn ready(&self) {
        tokio::join!(
            self.csvs.until_served(),
            self.groups.until_served(),
            self.conditions.ready(),
            self.operators.ready(),
            self.configs.ready(),
            join_all(self.components.values().map(Store::ready)),
        );
    }

    pub(super) fn guest(&self) -> &ManagedCluster {
        &self.cluster.guest
    }

    /// The API server, under Towline's own identity.
    pub(super) fn api(&self) -> Api {
        self.cluster.api()
    }

    /// The cache of any kind but those that have a field of their own.
    pub(super) fn of(&self, kind: Kind) -> &Store<Component> {
        &self.components[&kind]
    }

    pub(super) fn chain(&self, read: &Reads, csv: Arc<Csv>) -> Chain {
        let home = csv.home().to_owned();
        let links = self.csvs.pick(read, Scope::Namespace(&home), |csv| Some(Link::of(csv)));
        Chain::new(csv, &links, |name| self.csvs.get(&read.with_status(), &home, name))
    }

    pub(super) fn has_csv(&self, read: &Reads, namespace: &str, name: &str) -> bool {
        !self.csvs.pick(read, Scope::Object(namespace, name), |_| Some(())).is_empty()
    }

    /// The objects of a kind whose labels name a CSV as their owner. Namespaced ones are sought only in its namespace.
    pub(super) fn labelled_for(&self, read: &Reads, kind: Kind, csv: &Csv) -> Vec<Component> {
        let (home, name) = (csv.home().to_owned(), csv.name().to_owned());
        let scope = if kind.is_namespaced() { Scope::Namespace(csv.home()) } else { Scope::All };
        self.of(kind).pick(read, scope, move |object| {
            (labelled_owner(&object.metadata, Kind::ClusterServiceVersion) == Some((&home, &name)))
                .then(|| object.clone())
        })
    }

    /// What a CSV's Subscription and OpenShift's Proxy ask of its Deployments.
    pub(super) fn settings(&self, read: &Reads, csv: &Csv) -> Result<Settings, State> {
        let proxy = self.of(Kind::Proxy).get(read, "", SINGLETON);
        Settings::new(csv, self.subscription(read, csv).as_ref(), proxy.as_deref())
    }

    /// The Subscription whose config applies to a CSV. It is found by the package too, so that the first pods have it.
    pub(super) fn subscription(&self, read: &Reads, csv: &Csv) -> Option<Component> {
        let (name, package) = (csv.name().to_owned(), csv.package());
        let mut found = self.of(Kind::Subscription).pick(
            read,
            Scope::Namespace(csv.home()),
            move |subscription| {
                let subscribed = subscription.subscribed()?;
                let is_installed = subscribed.installed == name;
                (is_installed || Some(&subscribed.package) == package.as_ref())
                    .then(|| (is_installed, subscription.without_status()))
            },
        );
        found.sort_by_key(|(is_installed, _)| !is_installed);
        found.into_iter().next().map(|(_, subscription)| subscription)
    }

    /// The names of the namespaces that are not being deleted.
    pub(super) fn live_namespaces(&self, read: &Reads, scope: Scope<'_>) -> Vec<String> {
        self.of(Kind::Namespace).pick(read, scope, |namespace| {
            namespace.metadata.deletion_timestamp.is_none().then(|| namespace.name().to_owned())
        })
    }

    /// Whether objects can be made in a namespace.
    pub(super) fn is_live(&self, read: &Reads, namespace: &str) -> bool {
        !self.live_namespaces(read, Scope::Object("", namespace)).is_empty()
    }
}
