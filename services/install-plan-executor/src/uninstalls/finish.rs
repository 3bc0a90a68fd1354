//! The end of an uninstall, once its CSVs are gone.

use std::time::Duration;

use kube::Resource;
use kube::core::ObjectMeta;
use kube::runtime::events::EventType;
use serde_json::json;
use towline_controller::{Scope, Watch};
use towline_kube_types::olm::{MANUAL_WHILE_ANNOTATION, Subscription};
use towline_operators::{Kind, operator_api};
use towline_subscriptions::uninstall::is_marked;
use towline_subscriptions::view::name;

use super::leftovers::Going;
use super::{Stop, Uninstall, set_finalizer};
use crate::guest::api::{ApiError, Mode, Path, metadata_of, resource};

/// The kinds whose objects can have an operator's label and outlast it.
const LABELLED: [Kind; 10] = [
    Kind::ClusterRole,
    Kind::ClusterRoleBinding,
    Kind::ConfigMap,
    Kind::CustomResourceDefinition,
    Kind::InstallPlan,
    Kind::Role,
    Kind::RoleBinding,
    Kind::Secret,
    Kind::Service,
    Kind::ServiceAccount,
];
/// A controller whose cache lags may make the Operator again, so it is looked for a few times.
const OPERATOR_TRIES: usize = 3;
const OPERATOR_PAUSE: Duration = Duration::from_millis(500);

impl Uninstall<'_> {
    pub(super) async fn finish(&self) -> Result<(), Stop> {
        for (other, csv) in &self.removal.gated {
            let change = json!({"metadata": {"annotations": {MANUAL_WHILE_ANNOTATION: csv.as_deref().unwrap_or("none")}}});
            self.cluster.subscriptions.patch(other, change).await?;
        }
        // A label that was cut to fit may be that of operators in other namespaces too.
        let label = operator_api::label(&self.subscription.spec.name, &self.view.namespace)
            .filter(|label| !operator_api::may_be_cut(label));
        if let Some(label) = &label {
            self.unlabel(label, &LABELLED).await?;
        }
        for object in self.unused_marked().await? {
            self.cluster.api().delete(&object.path, &object.metadata).await?;
        }
        set_finalizer(self.cluster, self.read, self.subscription, false).await?;
        let notes: Vec<_> = ["its operator is uninstalled".to_owned()]
            .into_iter()
            .chain(self.generated())
            .collect();
        self.cluster
            .event(
                &self.subscription.object_ref(&()),
                None,
                EventType::Normal,
                "Uninstalled",
                &notes.join("; "),
            )
            .await;
        if let Some(label) = &label
            && let Err(error) = self.delete_operator(label).await
        {
            tracing::warn!(label, %error, "cannot delete the Operator of an operator that is uninstalled");
        }
        Ok(())
    }

    /// The OperatorGroup and the CatalogSource, if Towline has made them and nothing else uses them.
    pub(super) async fn unused_marked(&self) -> Result<Vec<Going>, ApiError> {
        let (home, spec, mut going) = (&self.view.namespace, &self.subscription.spec, Vec::new());
        let is_alone =
            self.view.subscriptions.iter().all(|other| name(&**other) == name(self.subscription))
                && self.view.csvs.values().all(|csv| self.removal.includes(csv));
        for group in self.view.groups.iter().filter(|group| is_alone && is_marked(&group.metadata))
        {
            let path =
                Path::new("operators.coreos.com/v1", "operatorgroups", Some(home), name(&**group));
            going.push(Going {
                kind: "OperatorGroup",
                path,
                metadata: ObjectMeta { resource_version: None, ..group.metadata.clone() },
            });
        }
        let source = (spec.source_namespace.clone(), spec.source.clone());
        let uses = move |other: &Subscription| {
            ((&other.spec.source_namespace, &other.spec.source) == (&source.0, &source.1))
                .then_some(())
        };
        if spec.source_namespace == *home
            && self.cluster.subscriptions.pick(self.read, Scope::All, uses).len() <= 1
        {
            let path = Path::new(
                "operators.coreos.com/v1alpha1",
                "catalogsources",
                Some(home),
                &spec.source,
            );
            let metadata =
                metadata_of(&json!({"metadata": self.cluster.api().metadata(&path).await?}));
            going.extend(is_marked(&metadata).then_some(Going {
                kind: "CatalogSource",
                path,
                metadata: ObjectMeta { resource_version: None, ..metadata },
            }));
        }
        Ok(going)
    }

    /// The Operator comes back for as long as anything has its label.
    async fn unlabel(&self, label: &str, kinds: &[Kind]) -> Result<(), ApiError> {
        let api = self.cluster.api();
        for kind in kinds {
            let (namespace, plural) =
                (kind.is_namespaced().then_some(&*self.view.namespace), kind.plural());
            let selection = Watch::of(resource(kind.api_version(), &plural)).labels(label);
            let selection = if let Some(namespace) = namespace {
                selection.namespace(namespace)
            } else {
                selection
            };
            for object in api.list_metadata(selection).await? {
                let path = Path::new(
                    kind.api_version(),
                    &plural,
                    namespace,
                    object.name.as_deref().unwrap_or_default(),
                );
                match api
                    .target(&path, Mode::Write)
                    .merge(&json!({"metadata": {"labels": {label: null}}}))
                    .await
                {
                    Err(error) if error.code() != 404 && !error.is_rejection() => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn delete_operator(&self, label: &str) -> Result<(), ApiError> {
        let api = self.cluster.api();
        let path = Path::new(
            "operators.coreos.com/v1",
            "operators",
            None,
            label.trim_start_matches(operator_api::PREFIX),
        );
        for _ in 0..OPERATOR_TRIES {
            if api.metadata(&path).await?.is_none() {
                break;
            }
            self.unlabel(label, &[Kind::CustomResourceDefinition, Kind::InstallPlan]).await?;
            api.delete(&path, &ObjectMeta::default()).await?;
            tokio::time::sleep(OPERATOR_PAUSE).await;
        }
        Ok(())
    }
}
