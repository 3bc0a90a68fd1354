//! Keeps the copies of one CSV in its target namespaces, and the operator's roles there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::Resource;
use kube::runtime::events::EventType;
use serde_json::Value;
use tokio::sync::OnceCell;
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Scope, replace_status,
};
use towline_kube_types::conditions::now;
use towline_kube_types::olm::COPIED_FROM_LABEL;
use towline_operators::copies::{Copying, Prototype, copying};
use towline_operators::ownership::Owners;
use towline_operators::roles::Grant;
use towline_operators::{Component, Csv, Kind, groups};

use super::caches::Caches;
use super::olm_config::disables_copies;
use super::writer::{Writer, path, path_of, run_all, target};

const CSV: Kind = Kind::ClusterServiceVersion;
/// There are as many copies as operators times namespaces, so few are written at a time.
const WRITES_AT_ONCE: usize = 4;

pub(super) struct Copies(pub(super) Arc<Caches>);

/// The copies of one original, as they should be.
struct Copier<'a> {
    caches: &'a Caches,
    csv: &'a Csv,
    prototype: Prototype,
    /// The whole spec, which is read only if a copy has to be written.
    spec: OnceCell<Value>,
}

impl Controller for Copies {
    type Key = ObjectKey;
    /// The original, and every copy of that name by its namespace. Some may be those of another original.
    type Inputs = (Option<Arc<Csv>>, BTreeMap<String, Component>);
    const NAME: &'static str = "copiedcsv";
    const WORKERS: usize = 4;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.csvs);
        keys.map(self.0.of(CSV), |copy| {
            Some(ObjectKey {
                namespace: copy.labels.as_ref()?.get(COPIED_FROM_LABEL)?.clone(),
                name: copy.name.clone()?,
            })
        });
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        let (name, original) =
            (key.name.clone(), self.0.csvs.get(&read.with_status(), &key.namespace, &key.name));
        let copies = self.0.of(CSV).pick(&read.children(), Scope::All, move |copy| {
            (copy.name() == name).then(|| (copy.home().to_owned(), copy.clone()))
        });
        (original.is_some() || copies.iter().any(|(_, copy)| is_of(copy, key)))
            .then(|| (original, copies.into_iter().collect()))
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        (original, copies): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let (own, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            copies.into_iter().partition(|(_, copy)| is_of(copy, key));
        let Some(csv) = original else { return self.delete(own.values()).await };
        let groups = self.0.groups.pick(read, Scope::Namespace(&key.namespace), |group| {
            Some(group.status.as_ref().map(|status| status.namespaces.clone()))
        });
        // Without one settled group, the operator keeps the rights that it has.
        let [Some(targets)] = &groups[..] else { return Ok(Outcome::Done) };
        let is_global = groups::is_global(targets);
        let (copying, is_disabled) =
            (copying(&csv, is_global, &now()), is_global && disables_copies(&self.0, read));
        let listed: BTreeSet<_> =
            if is_disabled { self.0.protected.iter() } else { targets.iter() }.collect();
        let is_target = |namespace: &String| {
            *namespace != key.namespace
                && copying != Copying::Never
                && (is_global && !is_disabled || listed.contains(namespace))
        };

        let unwanted: Vec<_> = own
            .iter()
            .filter(|(namespace, _)| !is_target(namespace))
            .map(|(_, copy)| copy)
            .collect();
        if is_disabled && !unwanted.is_empty() {
            let message = "the OLMConfig disables the copies of this CSV in other namespaces";
            self.0
                .cluster
                .event(
                    &csv.object_ref(&()),
                    None,
                    EventType::Warning,
                    "DisabledCopiedCSVs",
                    message,
                )
                .await;
        }
        self.delete(unwanted).await?;
        match copying {
            Copying::Now if targets.iter().any(|target| *target != key.namespace) => {}
            Copying::Later(Some(delay)) => return Ok(Outcome::Again(delay)),
            _ => return Ok(Outcome::Done),
        }
        let name = key.name.clone();
        let taken = self.0.csvs.pick(read, Scope::All, move |other| {
            (other.name() == name).then(|| other.home().to_owned())
        });
        let mut namespaces = self.0.live_namespaces(read, Scope::All);
        namespaces.retain(|namespace| {
            is_target(namespace) && !others.contains_key(namespace) && !taken.contains(namespace)
        });
        self.write(read, csv, &namespaces, &own, is_global).await
    }
}

fn is_of(copy: &Component, original: &ObjectKey) -> bool {
    copy.label(COPIED_FROM_LABEL) == Some(&original.namespace)
}

impl Copies {
    async fn delete(
        &self,
        copies: impl IntoIterator<Item = &Component>,
    ) -> Result<Outcome, Failure> {
        let delete =
            async |copy: &Component| Ok(self.0.of(CSV).delete(copy, Precondition::Uid).await?);
        let work: Vec<_> = copies.into_iter().map(delete).collect();
        run_all(work, WRITES_AT_ONCE).await
    }

    async fn write(
        &self,
        read: &Reads,
        csv: Arc<Csv>,
        namespaces: &[String],
        own: &BTreeMap<String, Component>,
        is_global: bool,
    ) -> Result<Outcome, Failure> {
        let [roles, bindings] =
            [Kind::Role, Kind::RoleBinding].map(|kind| self.0.labelled_for(read, kind, &csv));
        let (chain, writer) = (self.0.chain(read, csv), Writer::own(&self.0, read));
        // In all namespaces, the operator has its rights through ClusterRoles.
        let grants =
            if is_global { Vec::new() } else { Grant::to_extend(&chain.csv, &roles, &bindings) };
        let copier = Copier {
            caches: &self.0,
            csv: &chain.csv,
            prototype: Prototype::of(&chain.csv),
            spec: OnceCell::new(),
        };
        let exists = |namespace: &str, name: &str| self.0.has_csv(read, namespace, name);
        let write = async |namespace: &String| {
            let copy = copier.put(namespace, own.get(namespace)).await?;
            let manifests: Vec<_> =
                grants.iter().flat_map(|grant| grant.in_target(&copy)).collect();
            for manifest in &manifests {
                writer.put(manifest, &Owners::new(&chain, namespace, &exists)).await?;
            }
            Ok(())
        };
        let work: Vec<_> = namespaces.iter().map(write).collect();
        run_all(work, WRITES_AT_ONCE).await
    }
}

impl Copier<'_> {
    async fn put(&self, namespace: &str, live: Option<&Component>) -> Result<Component, Failure> {
        let (api, path) = (self.caches.api(), path(CSV, namespace, self.csv.name()));
        let copy = match live {
            Some(copy) if self.prototype.matches(copy).0 => copy.clone(),
            Some(copy) => self.observe(
                &target(&api, &path)
                    .json_patch(&self.prototype.patch(copy, self.spec().await?))
                    .await?
                    .object,
            ),
            None => self.observe(
                &target(&api, &path)
                    .create(&self.prototype.object(self.spec().await?))
                    .await?
                    .object,
            ),
        };
        if !self.prototype.matches(&copy).1 {
            let written = replace_status(
                &api.0,
                &path.collection,
                &copy.metadata,
                &self.prototype.status,
                Precondition::Uid,
            )
            .await?;
            if let Some(written) = written.and_then(|written| serde_json::from_slice(&written).ok())
            {
                self.caches.observe(CSV, &written);
            }
        }
        Ok(copy)
    }

    fn observe(&self, copy: &Value) -> Component {
        self.caches.observe(CSV, copy);
        Component::of(CSV, copy)
    }

    async fn spec(&self) -> Result<&Value, Failure> {
        let read =
            async || match self.caches.api().get(&path_of(CSV, &self.csv.metadata).object).await? {
                Some(mut original) => Ok(original["spec"].take()),
                None => {
                    Err(Failure::retry("Conflict", "the CSV was deleted while it was being copied"))
                }
            };
        self.spec.get_or_try_init(read).await
    }
}
