//! Uninstalls the operator of a Subscription that is deleted with `towline.dev/on-delete: uninstall`.
//!
//! ```text
//! plans ─▶ dependents ─▶ operands ─▶ CSVs, oldest first ─▶ what the bundle has left ─▶ the Subscription
//! ```
//!
//! - Nothing is deleted until every check has passed.
//! - The Subscription goes last, because the operator would restart without its config.
//! - A finalizer holds the deleted CSVs until all that they name has been removed. So every step can be found again from
//!   the cluster, and no record is needed that a tenant could forge.

mod finish;
mod leftovers;
mod operands;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use kube::core::ObjectMeta;
use towline_controller::{Controller, Failure, Keys, Outcome, Reads, Scope};
use towline_kube_types::olm::{
    ON_DELETE_ANNOTATION, Subscription, has_uninstall_finalizer, uninstall_finalizer_patch,
};
use towline_kube_types::reasons::UninstallReason;
use towline_subscriptions::observations::UninstallState;
use towline_subscriptions::options::uninstalls_on_delete;
use towline_subscriptions::view::{name, package_of};

pub(crate) use self::steps::Uninstall;
use crate::guest::Cluster;
use crate::guest::api::{Api, ApiError, Mode, Path};
use crate::guest::view::view;

/// Operands are not watched. An uninstall looks again after a quarter of the time that it has taken, within these bounds.
const MIN_POLL: Duration = Duration::from_millis(500);
const MAX_POLL: Duration = Duration::from_secs(30);

struct Uninstalls(Arc<Cluster>);

/// Why an uninstall has not finished.
pub(crate) struct Stop(pub(crate) UninstallState);

/// What one namespace needs.
struct Work {
    /// The Subscriptions whose finalizer does not follow their annotation.
    misfits: Vec<Subscription>,
    uninstalling: Vec<Subscription>,
    /// The CSVs that are held for an uninstall which has been called off.
    orphans: Vec<ObjectMeta>,
}

/// Runs until this future is dropped.
pub(crate) async fn run(cluster: &Arc<Cluster>) {
    if !cluster.guest.observing() {
        cluster.guest.run(Arc::new(Uninstalls(Arc::clone(cluster)))).await;
    }
}

/// Lets a Subscription or a CSV go without an uninstall. `plural` names its resource.
pub async fn release_finalizer(
    client: &kube::Client,
    plural: &str,
    object: &ObjectMeta,
) -> Result<(), Failure> {
    let (namespace, name) =
        (object.namespace.as_deref(), object.name.as_deref().unwrap_or_default());
    let (api, path) =
        (Api(client.clone()), Path::new("operators.coreos.com/v1alpha1", plural, namespace, name));
    match api.target(&path, Mode::Write).merge(&uninstall_finalizer_patch(object, false)).await {
        Err(error) if error.code() != 404 => Err(error.into()),
        _ => Ok(()),
    }
}

impl Controller for Uninstalls {
    type Key = String;
    type Inputs = Work;
    const NAME: &'static str = "uninstall";

    fn keys(&self, keys: &mut Keys<String>) {
        let namespace = |object: &ObjectMeta| {
            let is_annotated = object
                .annotations
                .as_ref()
                .is_some_and(|all| all.contains_key(ON_DELETE_ANNOTATION));
            object.namespace.clone().filter(|_| is_annotated || has_uninstall_finalizer(object))
        };
        keys.map(&self.0.subscriptions, namespace);
        keys.map(&self.0.csvs, namespace);
    }

    fn inputs(&self, namespace: &String, read: &Reads) -> Option<Work> {
        let (mut misfits, mut uninstalling, scope) =
            (Vec::new(), Vec::new(), Scope::Namespace(namespace));
        for subscription in self.0.subscriptions.specs(read, scope) {
            let is_deleted = subscription.metadata.deletion_timestamp.is_some();
            match (
                uninstalls_on_delete(&subscription),
                has_uninstall_finalizer(&subscription.metadata),
            ) {
                (Ok(false), true) => misfits.push(subscription),
                (Ok(true), false) if !is_deleted => misfits.push(subscription),
                (_, true) if is_deleted => uninstalling.push(subscription),
                _ => {}
            }
        }
        let held = self.0.csvs.pick(read, scope, |csv| {
            has_uninstall_finalizer(&csv.metadata).then(|| (package_of(csv), csv.metadata.clone()))
        });
        let is_going = |package: &Option<String>| {
            uninstalling
                .iter()
                .any(|own| package.as_ref().is_none_or(|package| own.spec.name == *package))
        };
        let orphans: Vec<_> = held
            .into_iter()
            .filter(|(package, _)| !is_going(package))
            .map(|(_, csv)| csv)
            .collect();
        (!(misfits.is_empty() && uninstalling.is_empty() && orphans.is_empty())).then_some(Work {
            misfits,
            uninstalling,
            orphans,
        })
    }

    async fn reconcile(
        &self,
        namespace: &String,
        work: Work,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let (cluster, mut failure, mut poll) = (&*self.0, None, None::<Duration>);
        for subscription in &work.misfits {
            let is_wanted = !has_uninstall_finalizer(&subscription.metadata);
            failure = failure.or(set_finalizer(cluster, read, subscription, is_wanted)
                .await
                .err()
                .map(Failure::from));
        }
        for csv in &work.orphans {
            failure =
                failure.or(release_finalizer(&cluster.guest.client, "clusterserviceversions", csv)
                    .await
                    .err());
        }
        let mut states = Vec::new();
        for subscription in &work.uninstalling {
            let Err(Stop((reason, message))) =
                Box::pin(self.advance(namespace, subscription, read)).await
            else {
                continue;
            };
            if reason == UninstallReason::RequestFailed {
                failure = Some(Failure::retry(reason.as_str(), &message));
            } else if !matches!(reason, UninstallReason::InUse | UninstallReason::InvalidAnnotation)
            {
                let since = subscription
                    .metadata
                    .deletion_timestamp
                    .as_ref()
                    .map(|time| time.0)
                    .unwrap_or_default();
                let taken: Duration =
                    jiff::Timestamp::now().duration_since(since).try_into().unwrap_or_default();
                poll = poll.into_iter().chain([(taken / 4).clamp(MIN_POLL, MAX_POLL)]).min();
            }
            states.push((name(subscription).to_owned(), (reason, message)));
        }
        cluster.observe(namespace, |seen| seen.uninstalls = states.into_iter().collect());
        failure.map_or(Ok(poll.map_or(Outcome::Done, Outcome::Again)), Err)
    }

    fn forget(&self, namespace: &String) {
        self.0.observe(namespace, |seen| seen.uninstalls.clear());
    }
}

impl Uninstalls {
    async fn advance(
        &self,
        namespace: &str,
        subscription: &Subscription,
        read: &Reads,
    ) -> Result<(), Stop> {
        let cluster = &*self.0;
        // Kubernetes is deleting the operator, which can therefore clean up after no operand elsewhere.
        let home = cluster.api().metadata(&Path::new("v1", "namespaces", None, namespace)).await?;
        if home.is_none_or(|home| !home["deletionTimestamp"].is_null()) {
            return Ok(set_finalizer(cluster, read, subscription, false).await?);
        }
        let waiting = || {
            Stop((UninstallReason::Checking, "the catalogs have not been listed yet".to_owned()))
        };
        let view = view(cluster, read, namespace).ok_or_else(waiting)?;
        Uninstall::new(cluster, read, &view, subscription)?.advance().await
    }
}

async fn set_finalizer(
    cluster: &Cluster,
    read: &Reads,
    subscription: &Subscription,
    is_wanted: bool,
) -> Result<(), ApiError> {
    // The patch needs the latest resource version, and must be about the annotations that were decided on.
    let namespace = subscription.metadata.namespace.as_deref().unwrap_or_default();
    let current = cluster.subscriptions.get(&read.children(), namespace, name(subscription));
    let is_same = |current: &Arc<Subscription>| {
        (&current.metadata.uid, &current.metadata.annotations)
            == (&subscription.metadata.uid, &subscription.metadata.annotations)
    };
    let Some(current) = current.filter(is_same) else { return Ok(()) };
    let path = Path::new(
        "operators.coreos.com/v1alpha1",
        "subscriptions",
        Some(namespace),
        name(subscription),
    );
    match cluster
        .api()
        .target(&path, Mode::Write)
        .merge(&uninstall_finalizer_patch(&current.metadata, is_wanted))
        .await
    {
        Err(error) if error.code() != 404 => Err(error),
        _ => Ok(()),
    }
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        match error.code() {
            409 => Self((UninstallReason::Checking, "an object has changed meanwhile".to_owned())),
            _ => Self((UninstallReason::RequestFailed, error.to_string())),
        }
    }
}

impl From<kube::Error> for Stop {
    fn from(error: kube::Error) -> Self {
        ApiError::from(error).into()
    }
}
