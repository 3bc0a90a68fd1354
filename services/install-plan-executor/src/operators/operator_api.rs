//! Labels the objects of one namespace's operators, and keeps the Operators that list them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube::core::ObjectMeta;
use serde_json::{Map, Value, json};
use towline_controller::{Controller, Failure, Keys, Outcome, Precondition, Reads, Scope};
use towline_kube_types::olm::{Operator, OperatorSpec};
use towline_operators::Kind;
use towline_operators::operator_api::{self, Member, PREFIX, Source};

use super::caches::Caches;
use super::writer::merge;

/// An install makes many objects in a short time. They share one write of the status, once none has changed for this long.
const QUIET: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Webhook configurations and copied CSVs are left out, as they are by OLM.
const KINDS: [Kind; 13] = [
    Kind::ApiService,
    Kind::ClusterRole,
    Kind::ClusterRoleBinding,
    Kind::ConfigMap,
    Kind::CustomResourceDefinition,
    Kind::Deployment,
    Kind::InstallPlan,
    Kind::Role,
    Kind::RoleBinding,
    Kind::Secret,
    Kind::Service,
    Kind::ServiceAccount,
    Kind::Subscription,
];

pub(super) struct Operators(pub(super) Arc<Caches>);

/// The namespace at the end of an Operator's name.
fn namespace_of(operator: &ObjectMeta) -> Option<String> {
    Some(operator.name.as_ref()?.rsplit_once('.')?.1.to_owned())
}

impl Controller for Operators {
    type Key = String;
    type Inputs = ();
    const NAME: &'static str = "operator";
    const WORKERS: usize = 16;

    fn keys(&self, keys: &mut Keys<String>) {
        keys.map(self.0.of(Kind::Subscription), |subscription| subscription.namespace.clone());
        keys.map(&self.0.csvs, |csv| csv.namespace.clone());
        keys.map(&self.0.operators, namespace_of);
    }

    fn inputs(&self, namespace: &String, read: &Reads) -> Option<()> {
        (!self.labels(namespace, read).is_empty()).then_some(())
    }

    async fn reconcile(
        &self,
        namespace: &String,
        (): (),
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        read.settled(QUIET, MAX_WAIT).await;
        let labels = Arc::new(self.labels(namespace, read));
        let crds = self.0.csvs.pick(read, Scope::Namespace(namespace), |csv| {
            Some(
                csv.spec
                    .customresourcedefinitions
                    .owned
                    .iter()
                    .map(|api| (csv.name().to_owned(), api.name.clone()))
                    .collect::<Vec<_>>(),
            )
        });
        let crds = crds.concat();
        let mut members = self.members(
            Some(namespace),
            &labels,
            crds.iter().map(|(_, crd)| crd.clone()).collect(),
            read,
        );
        let (wanted, mut outcome) = (
            operator_api::wanted_labels(&members, &self.sources(namespace, read), &crds),
            Ok(Outcome::Done),
        );
        for (member, wanted) in
            members.iter_mut().zip(wanted).filter(|(member, wanted)| member.labels != *wanted)
        {
            let change = |label: &String| {
                (label.clone(), if wanted.contains(label) { "".into() } else { Value::Null })
            };
            let change: Map<_, _> =
                member.labels.symmetric_difference(&wanted).map(change).collect();
            match merge(
                &self.0.api(),
                member.kind,
                &member.metadata,
                json!({"metadata": {"labels": change}}),
            )
            .await
            {
                Ok(_) => member.labels = wanted,
                Err(error) => outcome = Err(error.into()),
            }
        }
        for label in labels.iter().filter(|_| self.0.operators.served(read)) {
            // Every namespace that shares a label must arrive at the same status.
            let everywhere = operator_api::may_be_cut(label).then(|| {
                self.members(None, &Arc::new([label.clone()].into()), BTreeSet::new(), read)
            });
            let (status, is_wanted) =
                operator_api::status(label, everywhere.as_ref().unwrap_or(&members));
            let name = label.trim_start_matches(PREFIX);
            let operator = match self.0.operators.get(&read.children(), "", name) {
                Some(operator) => operator,
                None if is_wanted => {
                    self.0.operators.create(&json!(Operator::new(name, OperatorSpec {}))).await?
                }
                None => continue,
            };
            self.0.operators.set_status(read, &operator, &status, Precondition::Uid).await?;
        }
        outcome
    }
}

impl Operators {
    fn sources(&self, namespace: &str, read: &Reads) -> Vec<Source> {
        self.0.of(Kind::Subscription).pick(read, Scope::Namespace(namespace), |subscription| {
            let subscribed = subscription.subscribed()?;
            Some(Source {
                name: subscription.name().to_owned(),
                label: operator_api::label(&subscribed.package, subscription.home())?,
                csv: subscribed.installed.clone(),
                plan: subscribed.plan.clone(),
            })
        })
    }

    /// The labels of a namespace's operators, including those whose Subscription or CSV is gone.
    fn labels(&self, namespace: &str, read: &Reads) -> BTreeSet<String> {
        let of_csvs = self.0.csvs.pick(read, Scope::Namespace(namespace), |csv| {
            let labels = csv.metadata.labels.iter().flatten().map(|(key, _)| key);
            Some(
                labels
                    .filter(|key| operator_api::is_label_in(key, csv.home()))
                    .cloned()
                    .collect::<Vec<_>>(),
            )
        });
        let home = namespace.to_owned();
        let of_operators = self.0.operators.pick(read, Scope::All, move |operator| {
            (namespace_of(&operator.metadata)? == home).then(|| {
                format!("{PREFIX}{}", operator.metadata.name.as_deref().unwrap_or_default())
            })
        });
        self.sources(namespace, read)
            .into_iter()
            .map(|source| source.label)
            .chain(of_csvs.concat())
            .chain(of_operators)
            .collect()
    }

    /// The objects that have one of `labels` or may need one, in a namespace or else in all.
    fn members(
        &self,
        namespace: Option<&str>,
        labels: &Arc<BTreeSet<String>>,
        crds: BTreeSet<String>,
        read: &Reads,
    ) -> Vec<Member> {
        let (home, labels, crds, here) = (
            Arc::<str>::from(namespace.unwrap_or_default()),
            Arc::clone(labels),
            Arc::new(crds),
            namespace.map_or(Scope::All, Scope::Namespace),
        );
        let member = move |kind: Kind, object: &ObjectMeta, conditions: &[_]| {
            let member = Member::new(kind, object, conditions, &home, &labels);
            let is_named = match kind {
                Kind::CustomResourceDefinition => crds.contains(member.name()),
                _ => matches!(
                    kind,
                    Kind::ClusterServiceVersion | Kind::InstallPlan | Kind::Subscription
                ),
            };
            (is_named || !member.labels.is_empty() || !member.owners.is_empty()).then_some(member)
        };
        let (of_csv, of_condition) = (member.clone(), member.clone());
        let mut all = self.0.csvs.pick(read, here, move |csv| {
            of_csv(Kind::ClusterServiceVersion, &csv.metadata, &operator_api::csv_conditions(csv))
        });
        all.extend(self.0.conditions.pick(read, here, move |condition| {
            of_condition(Kind::OperatorCondition, &condition.metadata, &[])
        }));
        for kind in KINDS {
            let (member, scope) =
                (member.clone(), if kind.is_namespaced() { here } else { Scope::All });
            all.extend(self.0.of(kind).pick(read, scope, move |object| {
                member(kind, &object.metadata, &object.conditions)
            }));
        }
        all
    }
}
