//! A replica, as its Lease describes it. The annotations are a stored format: add to them, never change them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::ResourceExt;
use towline_budget::Degradation;
use towline_server::ServiceName;

use crate::Verdict;

/// Its value is `fleet` or `cluster`, since replicas in different modes share no work.
pub(crate) const LABEL: &str = "towline.dev/replica-of";
const SERVICES: &str = "towline.dev/services";
const ADDRESS: &str = "towline.dev/address";
const JOINED: &str = "towline.dev/joined";
const YIELDED: &str = "towline.dev/yielded-to";
const NETWORK: &str = "towline.dev/network";
const PACKAGES_ADDRESS: &str = "towline.dev/packages-address";
const DEGRADED_REASON: &str = "towline.dev/degraded-reason";
const DEGRADED_MESSAGE: &str = "towline.dev/degraded-message";
const UNMANAGED_REASON: &str = "towline.dev/unmanaged-reason";
const UNMANAGED_MESSAGE: &str = "towline.dev/unmanaged-message";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    /// The name of its Lease, which is new each time that it joins.
    pub(crate) name: String,
    pub(crate) services: BTreeSet<ServiceName>,
    pub(crate) address: String,
    /// The resource version at which its Lease was created, which orders members by age.
    pub(crate) joined: Option<u64>,
    /// The members whose keys it has stopped working on.
    pub(crate) yielded: BTreeSet<String>,
    /// The id of its network namespace, from [`super::presence::network`].
    pub(crate) network: String,
    pub(crate) duration: Duration,
    /// Where it serves the guests' PackageManifests, while it is ready to.
    pub(crate) packages_address: Option<IpAddr>,
    /// Without a fleet, why it does not write to its cluster. A fleet says that in each Guest's status.
    pub(crate) unmanaged: Option<Verdict>,
    /// Why it does not do all of its work on its own cluster.
    pub(crate) degraded: Option<Degradation>,
}

impl Member {
    pub(crate) fn read(lease: &Lease) -> Self {
        let text = |key: &str| lease.annotations().get(key).map_or("", String::as_str);
        let items = |key: &str| text(key).split(',').filter(|item| !item.is_empty());
        let seconds =
            lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or_default();
        Self {
            name: lease.name_any(),
            services: ServiceName::ALL
                .into_iter()
                .filter(|service| items(SERVICES).any(|name| name == service.as_str()))
                .collect(),
            address: text(ADDRESS).to_owned(),
            // Until its first renewal, a Lease is still at the version of its creation.
            joined: text(JOINED).parse().ok().or_else(|| lease.resource_version()?.parse().ok()),
            yielded: items(YIELDED).map(str::to_owned).collect(),
            network: text(NETWORK).to_owned(),
            duration: Duration::from_secs(seconds.clamp(1, 3600).unsigned_abs().into()),
            packages_address: text(PACKAGES_ADDRESS).parse().ok(),
            unmanaged: text(UNMANAGED_REASON)
                .parse()
                .ok()
                .map(|reason| Verdict::new(reason, text(UNMANAGED_MESSAGE))),
            degraded: Some(text(DEGRADED_REASON)).filter(|reason| !reason.is_empty()).map(
                |reason| Degradation {
                    reason: reason.to_owned(),
                    message: text(DEGRADED_MESSAGE).to_owned(),
                },
            ),
        }
    }

    pub(crate) fn lease(&self, mode: &str) -> Lease {
        // A renewal is a merge patch, so an annotation is cleared by writing an empty value.
        let (unmanaged, degraded) = (self.unmanaged.as_ref(), self.degraded.as_ref());
        let services: Vec<_> = self.services.iter().map(|service| service.as_str()).collect();
        let yielded: Vec<_> = self.yielded.iter().map(String::as_str).collect();
        let packages_address = self.packages_address.map(|ip| ip.to_string()).unwrap_or_default();
        let annotations = [
            (UNMANAGED_REASON, unmanaged.map_or("", |verdict| verdict.reason.into())),
            (UNMANAGED_MESSAGE, unmanaged.map_or("", |verdict| &verdict.message)),
            (DEGRADED_REASON, degraded.map_or("", |degraded| &degraded.reason)),
            (DEGRADED_MESSAGE, degraded.map_or("", |degraded| &degraded.message)),
            (SERVICES, &services.join(",")),
            (ADDRESS, &self.address),
            (YIELDED, &yielded.join(",")),
            (NETWORK, &self.network),
            (PACKAGES_ADDRESS, &packages_address),
        ];
        let mut annotations =
            BTreeMap::from(annotations.map(|(key, value)| (key.to_owned(), value.to_owned())));
        annotations.extend(self.joined.map(|joined| (JOINED.to_owned(), joined.to_string())));
        Lease {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                labels: Some(BTreeMap::from([(LABEL.to_owned(), mode.to_owned())])),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(self.name.clone()),
                lease_duration_seconds: self.duration.as_secs().try_into().ok(),
                renew_time: Some(MicroTime(jiff::Timestamp::now())),
                ..LeaseSpec::default()
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replicas_lease_is_a_stored_format() {
        let stored = json!({
            "metadata": {
                "name": "towline-1",
                "labels": {"towline.dev/replica-of": "fleet"},
                "annotations": {
                    "towline.dev/services": "catalog-registry-proxy,install-plan-executor",
                    "towline.dev/address": "10.0.0.1:50051",
                    "towline.dev/joined": "42",
                    "towline.dev/yielded-to": "towline-2,towline-3",
                    "towline.dev/network": "0123",
                },
            },
            "spec": {"holderIdentity": "towline-1", "leaseDurationSeconds": 15},
        });
        let member = Member {
            name: "towline-1".into(),
            services: [ServiceName::Catalog, ServiceName::Executor].into(),
            address: "10.0.0.1:50051".into(),
            joined: Some(42),
            yielded: ["towline-2".into(), "towline-3".into()].into(),
            network: "0123".into(),
            duration: Duration::from_secs(15),
            packages_address: None,
            unmanaged: None,
            degraded: None,
        };
        let stored: Lease = serde_json::from_value(stored).unwrap();
        assert_eq!(Member::read(&stored), member);

        let mut written = member.lease("fleet");
        written.annotations_mut().retain(|_, value| !value.is_empty());
        assert_eq!(written.metadata, stored.metadata);
    }
}
