//! Works out a CatalogSource's status from its catalog.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{
    CatalogSource, CatalogSourceStatus, ConnectionState, RegistryService,
};
use towline_proto::v1::CatalogHealth;

use super::services::Exposure;
use crate::packages::indexes::Packages;
use crate::state::{Fault, Origin, Service, State, bounded};

/// True while something is wrong, and absent otherwise, so that taking over a healthy catalog writes nothing.
const DEGRADED: &str = "Degraded";
/// This condition is set on catalogs that have no server of their own, and on those with packages that are left out.
const PACKAGE_MANIFESTS: &str = "PackageManifestsAvailable";
const SERVED: &str = "ServedByTowline";

pub(super) struct Facts<'a> {
    pub(super) source: &'a CatalogSource,
    pub(super) origin: &'a Origin,
    pub(super) state: &'a State,
    pub(super) exposure: &'a Exposure,
    /// They are given if Towline serves the PackageManifests itself.
    pub(super) packages: Option<&'a Packages>,
    /// Whether the content changed since the last write. packageserver learns of that only by a write.
    pub(super) new_content: bool,
}

pub(super) fn desired(
    facts: &Facts<'_>,
    current: &CatalogSourceStatus,
    now: &Time,
) -> CatalogSourceStatus {
    let mut status = CatalogSourceStatus::default();
    let mut conditions =
        Conditions::after(&current.conditions, facts.source.metadata.generation).at(now);
    let fault = facts.fault();
    if let Some(setup) = &facts.state.setup {
        let service = facts.service(&setup.service);
        let address =
            facts.state.address.clone().or_else(|| facts.origin.address()).or_else(|| {
                let RegistryService { service_name, service_namespace, port, .. } =
                    service.as_ref()?;
                Some(format!("{service_name}.{service_namespace}.svc:{port}"))
            });
        let address = address.unwrap_or_default();
        let known = current.connection_state.as_ref().filter(|known| known.address == address);
        status.connection_state = Some(facts.connection(address, known, now));
        // After a restart, the earlier error stays in the status until the first attempt to load has ended.
        if facts.state.health == CatalogHealth::Loading && known.is_some() && fault.is_none() {
            (status.reason, status.message) = (current.reason.clone(), current.message.clone());
            conditions.keep(DEGRADED);
        }
        let created_at = current
            .registry_service
            .as_ref()
            .and_then(|service| service.created_at.clone())
            .or(Some(now.clone()));
        status.registry_service = service.map(|service| RegistryService { created_at, ..service });
        for condition in &setup.conditions {
            conditions.add(condition.clone());
        }
        match (facts.packages, setup.service == Service::Here) {
            (Some(packages), _) if let Some((reason, message)) = packages.problem(None) => {
                conditions.set(PACKAGE_MANIFESTS, Some(false), reason, &bounded(&message));
            }
            (Some(packages), _) if packages.index.is_none() => {
                _ = conditions.keep(PACKAGE_MANIFESTS)
            }
            (Some(_), true) => {
                conditions.set(PACKAGE_MANIFESTS, Some(true), SERVED, "Towline serves them")
            }
            (None, true) => {
                let (holds, reason, message) = package_manifests(facts.exposure);
                conditions.set(PACKAGE_MANIFESTS, Some(holds), reason, message);
            }
            (_, false) => {}
        }
        if !facts.source.spec.image.is_empty() {
            status.latest_image_registry_poll =
                setup.polled.clone().or(current.latest_image_registry_poll.clone());
        }
        status.config_map_reference = setup.config_map.clone().map(|mut reference| {
            let known = current.config_map_reference.as_ref();
            let same = known.filter(|known| {
                (&known.uid, &known.resource_version)
                    == (&reference.uid, &reference.resource_version)
            });
            reference.last_update_time =
                same.and_then(|same| same.last_update_time.clone()).or(Some(now.clone()));
            reference
        });
    } else if !matches!(facts.origin, Origin::Invalid(_)) {
        // The catalog's controller has not run yet. The status is kept, so that packageserver keeps the catalog.
        status = current.clone();
        for condition in &current.conditions {
            conditions.keep(&condition.type_);
        }
    }
    if let Some(Fault { reason, message }) = fault {
        conditions.set(DEGRADED, Some(true), reason, &message);
        (status.reason, status.message) = (reason.to_owned(), message);
    }
    CatalogSourceStatus { conditions: conditions.finish(), ..status }
}

impl Facts<'_> {
    fn fault(&self) -> Option<Fault> {
        let State { health, error, setup, snapshot, .. } = self.state;
        let reason = match self.origin {
            Origin::Invalid(_) => "SpecInvalidError",
            Origin::ConfigMap(_) => "ConfigMapError",
            Origin::Address(_) | Origin::Image | Origin::Default(_) => "RegistryServerError",
        };
        let serving = if *health == CatalogHealth::Ready {
            "; the last good catalog is still served"
        } else {
            ""
        };
        let own =
            (!error.is_empty()).then(|| Fault { reason, message: format!("{error}{serving}") });
        let partial =
            snapshot.as_ref().and_then(|snapshot| snapshot.omissions()).map(|omissions| {
                let message = format!(
                    "the catalog is served without its invalid parts: {}",
                    omissions.message
                );
                Fault { reason, message: bounded(&message) }
            });
        setup.as_ref().and_then(|setup| setup.fault.clone()).or(own).or(partial)
    }

    fn service(&self, service: &Service) -> Option<RegistryService> {
        let grpc = RegistryService { protocol: "grpc".to_owned(), ..RegistryService::default() };
        match (service, self.exposure) {
            (Service::Address, _) => Some(grpc),
            (Service::Pod { name, port }, _) | (Service::Here, Exposure::Served { name, port }) => {
                Some(RegistryService {
                    service_name: name.clone(),
                    service_namespace: self.source.metadata.namespace.clone().unwrap_or_default(),
                    port: port.to_string(),
                    ..grpc
                })
            }
            (Service::Here, Exposure::Outside | Exposure::Failed(_)) => None,
        }
    }

    fn connection(
        &self,
        address: String,
        known: Option<&ConnectionState>,
        now: &Time,
    ) -> ConnectionState {
        let state = match (self.state.health, known) {
            (CatalogHealth::Ready, _) => "READY",
            (CatalogHealth::Loading, Some(known)) => &known.last_observed_state,
            (CatalogHealth::Loading, None) => "CONNECTING",
            _ => "TRANSIENT_FAILURE",
        };
        let unchanged = known.filter(|known| known.last_observed_state == state);
        let last_connect = match unchanged.and_then(|known| known.last_connect.clone()) {
            // Two updates within one second must still be two writes.
            Some(Time(before)) if self.new_content => {
                let next = before.checked_add(SignedDuration::from_secs(1));
                Time(next.map_or(now.0, |next| next.max(now.0)))
            }
            Some(before) => before,
            None => now.clone(),
        };
        ConnectionState {
            address,
            last_observed_state: state.to_owned(),
            last_connect: Some(last_connect),
        }
    }
}

/// The status, reason and message of [`PACKAGE_MANIFESTS`].
fn package_manifests(exposure: &Exposure) -> (bool, &str, &str) {
    match exposure {
        Exposure::Served { .. } => (true, SERVED, "Towline serves packageserver"),
        Exposure::Failed(cause) => (false, "ServiceNotCreated", cause),
        Exposure::Outside => {
            let message = "this catalog has no PackageManifests, though Subscriptions work: it has no server of its own, \
                and packageserver can read it only from a Towline that runs in this cluster with catalog.registry_host set; or have Towline serve PackageManifests itself";
            (false, "NotInCluster", message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Setup;

    fn step(
        current: &CatalogSourceStatus,
        health: CatalogHealth,
        new_content: bool,
        second: i64,
    ) -> CatalogSourceStatus {
        let state = State {
            health,
            error: if health == CatalogHealth::Failing {
                "refused".to_owned()
            } else {
                String::new()
            },
            address: Some("c:1".to_owned()),
            setup: Some(Setup::new(Service::Address)),
            ..State::default()
        };
        let (source, origin) = (CatalogSource::default(), Origin::Address("c:1".to_owned()));
        let facts = Facts {
            source: &source,
            origin: &origin,
            state: &state,
            exposure: &Exposure::Outside,
            packages: None,
            new_content,
        };
        desired(&facts, current, &Time(jiff::Timestamp::from_second(second).unwrap()))
    }

    #[test]
    fn neither_time_nor_a_restart_changes_a_status() {
        for health in [CatalogHealth::Ready, CatalogHealth::Failing] {
            let first = step(&CatalogSourceStatus::default(), health, false, 1);
            assert_eq!(first.registry_service.as_ref().unwrap().protocol, "grpc");
            assert_eq!(step(&first, CatalogHealth::Loading, false, 2), first);
            assert_eq!(step(&first, health, false, 3), first);
        }
    }

    #[test]
    fn new_content_always_changes_it() {
        let first = step(&CatalogSourceStatus::default(), CatalogHealth::Ready, false, 1);
        assert_ne!(step(&first, CatalogHealth::Ready, true, 1), first);
    }

    #[test]
    fn a_failure_shows_until_it_ends() {
        let failed = step(&CatalogSourceStatus::default(), CatalogHealth::Failing, false, 1);
        assert_eq!(
            (&*failed.reason, &*failed.conditions[0].message),
            ("RegistryServerError", "refused")
        );
        let healed = step(&failed, CatalogHealth::Ready, false, 2);
        assert_eq!((&*healed.reason, &*healed.message, healed.conditions.len()), ("", "", 0));
    }
}
