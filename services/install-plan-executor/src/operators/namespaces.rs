//! Keeps the labels of namespaces: that of each group which targets one, and OpenShift's for one that holds a CSV.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use towline_controller::{Controller, Failure, Keys, Outcome, Reads, Scope};
use towline_operators::openshift::{LABEL_SYNC, needs_label_sync};
use towline_operators::{Kind, groups};

use super::caches::{Caches, SINGLETON};
use super::writer::merge;

pub(super) struct NamespaceLabels(pub(super) Arc<Caches>);

impl Controller for NamespaceLabels {
    type Key = &'static str;
    type Inputs = ();
    const NAME: &'static str = "namespacelabels";

    fn keys(&self, keys: &mut Keys<&'static str>) {
        keys.always(SINGLETON);
    }

    fn inputs(&self, _: &&'static str, _: &Reads) -> Option<()> {
        Some(())
    }

    async fn reconcile(&self, _: &&'static str, (): (), read: &Reads) -> Result<Outcome, Failure> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for (label, targets) in self.0.groups.pick(read, Scope::All, |group| {
            Some((groups::label(group), groups::targets(group).to_vec()))
        }) {
            for target in targets {
                wanted.entry(target).or_default().insert(label.clone());
            }
        }
        let with_csv = self.0.csvs.pick(read, Scope::All, |csv| {
            needs_label_sync(csv.home()).then(|| csv.home().to_owned())
        });
        // Only OpenShift has this kind.
        let is_openshift = self.0.of(Kind::Proxy).served(read);
        let mut outcome = Ok(Outcome::Done);
        for namespace in self.0.of(Kind::Namespace).list(read) {
            let wanted = wanted.remove(namespace.name()).unwrap_or_default();
            let own = namespace
                .metadata
                .labels
                .iter()
                .flatten()
                .map(|(key, _)| key)
                .filter(|key| key.starts_with(groups::LABEL_PREFIX));
            let mut labels: Map<_, _> = own
                .filter(|key| !wanted.contains(*key))
                .map(|key| (key.clone(), Value::Null))
                .collect();
            labels.extend(
                wanted
                    .into_iter()
                    .filter(|key| namespace.label(key).is_none())
                    .map(|key| (key, "".into())),
            );
            if is_openshift
                && namespace.label(LABEL_SYNC).is_none()
                && with_csv.iter().any(|home| home == namespace.name())
            {
                labels.insert(LABEL_SYNC.to_owned(), "true".into());
            }
            if !labels.is_empty() {
                match merge(
                    &self.0.api(),
                    Kind::Namespace,
                    &namespace.metadata,
                    json!({"metadata": {"labels": labels}}),
                )
                .await
                {
                    Ok(Some(written)) => self.0.observe(Kind::Namespace, &written),
                    Ok(None) => {}
                    Err(error) => outcome = Err(error.into()),
                }
            }
        }
        outcome
    }
}
