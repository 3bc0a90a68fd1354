//! Writes what the FleetSubscriptions of one package declare for one guest.
//!
//! They are taken one after another, so that two of them never both install the package.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use towline_controller::{self as controller, Controller, Failure, Keys, Reads};
use towline_documents::json::text;
use towline_fleet_subscription::{Desired, Found, Outcome, decide};
use towline_kube_types::olm::{OperatorGroup, Subscription, TOWLINE_PREFIX};
use towline_kube_types::v1alpha1::DesiredState;
use towline_subscriptions::catalog::Health;

use super::{Claim, Claims, Shared, objects, restart};
use crate::guest::Cluster;
use crate::guest::api::{ApiError, Mode};
use crate::guest::triggers::{Notice, RetryTrigger};

const OLM: &str = "operators.coreos.com/v1alpha1";
/// For objects that cannot be watched.
const POLL: Duration = Duration::from_mins(1);

pub(super) struct Installer {
    cluster: Arc<Cluster>,
    shared: Arc<Shared>,
    /// The revision that the guest has had or begun, by UID. Restoring that one needs no turn, even with its Subscription deleted.
    begun: Mutex<HashMap<String, String>>,
}

/// An outcome, and how the reconcile goes on after it.
type Step = (Outcome, Result<Option<Duration>, Failure>);

impl Installer {
    pub(super) fn new(cluster: Arc<Cluster>, shared: Arc<Shared>) -> Self {
        Self { cluster, shared, begun: Mutex::default() }
    }

    async fn install(&self, claim: &Claim, read: &Reads) -> Step {
        let (cluster, desired) = (&*self.cluster, &*claim.desired);
        let poll = (!self.follow_declared(desired, read).await).then_some(POLL);
        let found = match objects::find(cluster, read, desired).await {
            Ok(found) => found,
            Err(error) => return (Outcome::Unread(error.to_string()), Err(error.into())),
        };
        let mut change = match decide(desired, &found) {
            Ok(change) => change,
            Err(conflict) => {
                if !found.namespace["metadata"]["deletionTimestamp"].is_null() {
                    cluster.triggers.subscribe(&cluster.guest, read, &namespace_trigger(desired));
                    return (Outcome::Conflict(conflict), Ok(Some(POLL)));
                }
                return (Outcome::Conflict(conflict), Ok(poll));
            }
        };
        let (uid, generation) = (claim.template.uid.clone(), claim.template.generation);
        let has_begun = self.begun.lock().get(&uid) == Some(&desired.revision);
        let is_admitted =
            move |admitted: &HashMap<String, i64>| admitted.get(&uid) == Some(&generation);
        if change.is_new_revision && !has_begun && !self.shared.admitted.pick(read, is_admitted) {
            return (Outcome::Pending, Ok(poll));
        }
        self.begun.lock().insert(claim.template.uid.clone(), desired.revision.clone());
        let written = async {
            restart::record(cluster, &mut change, &found.subscription).await?;
            let mut subscription = found.subscription.clone();
            for write in &change.writes {
                let object = objects::send(&cluster.api(), write, Mode::Write).await?;
                self.observe(&object);
                subscription = if object["kind"] == "Subscription" { object } else { subscription };
            }
            restart::awaited(cluster, &subscription).await
        };
        match written.await {
            Ok(_) if desired.state == DesiredState::Absent => (
                if is_gone(desired, &found) { Outcome::Removed } else { Outcome::Uninstalling },
                Ok(None),
            ),
            Ok(Some((cause, pause))) => (Outcome::Changing(cause), Ok(Some(pause))),
            Ok(None) => (
                self.catalog_fault(desired, read).map_or(Outcome::Written, Outcome::Changing),
                Ok(poll),
            ),
            Err(error) => failed(&error),
        }
    }

    /// Why the declared catalog does not serve what its spec names, although older content may keep the operator current.
    fn catalog_fault(&self, desired: &Desired, read: &Reads) -> Option<String> {
        let name = desired.catalog_name()?;
        match self.cluster.catalogs.find(read, &desired.namespace.name, name) {
            Some(source) if !source.error.is_empty() => {
                Some(format!("CatalogSource {name}: {}", source.error))
            }
            Some(source) if source.health == Health::Ready => None,
            _ => Some(format!("CatalogSource {name} has not been read yet")),
        }
    }

    /// Watches the declared objects and fields that no cache has. Returns whether it can.
    async fn follow_declared(&self, desired: &Desired, read: &Reads) -> bool {
        let (cluster, home) = (&*self.cluster, Some(&*desired.namespace.name));
        let triggers = [
            desired
                .catalog_name()
                .map(|name| RetryTrigger::object(OLM, "catalogsources", home, name)),
            (!desired.namespace.labels.is_empty()).then(|| namespace_trigger(desired)),
            desired
                .annotations()
                .any(|key| !key.starts_with(TOWLINE_PREFIX))
                .then(|| RetryTrigger::all(OLM, "subscriptions", home)),
        ];
        let mut is_watched = true;
        for trigger in triggers.iter().flatten().filter(|_| desired.state == DesiredState::Present)
        {
            is_watched &=
                cluster.triggers.follow(&cluster.guest, read, trigger, Notice::Metadata).await;
        }
        is_watched
    }

    /// Forgets the FleetSubscriptions of a package that no longer select the guest.
    fn retain(&self, package: &str, claims: &[Claim]) {
        self.shared.outcomes.send_if_modified(|outcomes| {
            let is_gone = |uid: &String, (claim, _): &mut (Claim, Outcome)| {
                claim.desired.package == package
                    && !claims.iter().any(|own| own.template.uid == *uid)
            };
            let mut begun = self.begun.lock();
            outcomes.extract_if(is_gone).map(|(uid, _)| begun.remove(&uid)).count() > 0
        });
    }

    /// Puts a written object into its cache, so that the next FleetSubscription sees it.
    fn observe(&self, object: &Value) {
        match text(&object["kind"]) {
            "Subscription" => Subscription::deserialize(object)
                .into_iter()
                .for_each(|written| self.cluster.subscriptions.observe(written)),
            "OperatorGroup" => OperatorGroup::deserialize(object)
                .into_iter()
                .for_each(|written| self.cluster.groups.observe(written)),
            _ => {}
        }
    }
}

impl Controller for Installer {
    type Key = String;
    type Inputs = Vec<Claim>;
    const NAME: &'static str = "fleetsubscription";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.scopes(
            &self.cluster.claims,
            |claims| claims.keys().cloned().collect(),
            Claims::contains_key,
        );
    }

    fn inputs(&self, package: &String, read: &Reads) -> Option<Vec<Claim>> {
        let key = package.clone();
        self.cluster.claims.pick_in(read, package, move |claims| claims.get(&key).cloned())
    }

    async fn reconcile(
        &self,
        package: &String,
        claims: Vec<Claim>,
        read: &Reads,
    ) -> Result<controller::Outcome, Failure> {
        self.retain(package, &claims);
        let (mut failure, mut pause) = (None, None);
        for claim in claims.into_iter().filter(|claim| claim.template.error.is_none()) {
            let (outcome, next) = Box::pin(self.install(&claim, read)).await;
            match next {
                Ok(own) => pause = pause.into_iter().chain(own).min(),
                Err(error) => failure = Some(error),
            }
            self.shared.outcomes.send_modify(|outcomes| {
                drop(outcomes.insert(claim.template.uid.clone(), (claim, outcome)))
            });
        }
        failure.map_or(Ok(pause.map_or(controller::Outcome::Done, controller::Outcome::Again)), Err)
    }

    fn forget(&self, package: &String) {
        self.retain(package, &[]);
    }
}

fn namespace_trigger(desired: &Desired) -> RetryTrigger {
    RetryTrigger::object("v1", "namespaces", None, &desired.namespace.name)
}

fn is_gone(desired: &Desired, found: &Found) -> bool {
    found.subscription["spec"]["name"] != desired.package
}

fn failed(error: &ApiError) -> Step {
    // A failed validation may quote a value of the config. The refusal of an unknown field quotes only its name.
    let cause = if error.code() == 422 { error.without_values() } else { error.to_string() };
    (
        if error.may_be_applys_fault() {
            Outcome::Rejected(cause.clone())
        } else {
            Outcome::Changing(cause.clone())
        },
        Err(Failure::retry("ApiError", cause)),
    )
}
