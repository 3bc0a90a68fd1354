//! The replicas of an installation, for a client that is not one of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use towline_budget::Degradation;
use towline_server::ServiceName;

use super::member::{LABEL, Member};
use super::view::locate;
use crate::Verdict;

/// The replicas whose Leases share a namespace and a mode.
#[derive(Clone, Debug)]
pub struct Installation {
    /// Where its Leases are.
    pub namespace: String,
    /// Whether it runs with `--fleet`.
    pub fleet: bool,
    members: Vec<Member>,
    /// When its last Lease runs out, unless that is renewed.
    expiry: Timestamp,
}

impl Installation {
    /// The label selector that finds the Leases of replicas.
    pub const SELECTOR: &str = LABEL;

    /// The installations that these Leases show. Those whose Leases have all expired are listed only if no other runs.
    pub fn among(leases: &[Lease], now: Timestamp) -> Vec<Self> {
        let mut found: BTreeMap<(String, bool), Self> = BTreeMap::new();
        for lease in leases {
            let namespace = lease.namespace().unwrap_or_default();
            let fleet = lease.labels().get(LABEL).is_some_and(|mode| mode == "fleet");
            let empty = || Self { namespace, fleet, members: Vec::new(), expiry: Timestamp::MIN };
            let installation =
                found.entry((lease.namespace().unwrap_or_default(), fleet)).or_insert_with(empty);
            let member = Member::read(lease);
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            let expiry = renewed.and_then(|time| time.0.checked_add(member.duration).ok());
            installation.expiry = installation.expiry.max(expiry.unwrap_or(Timestamp::MIN));
            installation.members.push(member);
        }
        let any_lives = found.values().any(|found| found.expiry >= now);
        found.into_values().filter(|found| found.expiry >= now || !any_lives).collect()
    }

    /// The `host:port` of the replica of `service` that holds `key`, or with no key of its leader.
    pub fn locate(&self, service: ServiceName, key: Option<&str>) -> Option<String> {
        locate(&self.members, service, key.filter(|_| self.fleet))
    }

    /// Without a fleet, why this installation does not write to its cluster, if it does not.
    pub fn unmanaged(&self) -> Option<&Verdict> {
        self.members.iter().find_map(|member| member.unmanaged.as_ref())
    }

    /// The name of each replica that does not do all of its work on its own cluster, and why.
    pub fn degraded(&self) -> impl Iterator<Item = (&str, &Degradation)> {
        self.members.iter().filter_map(|member| Some((&*member.name, member.degraded.as_ref()?)))
    }

    /// The `host:port` of every replica of `service`.
    pub fn replicas(&self, service: ServiceName) -> impl Iterator<Item = &str> {
        let replicas = self.members.iter().filter(move |member| member.services.contains(&service));
        replicas.map(|member| member.address.as_str())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn lease(namespace: &str, mode: &str, seconds: u64) -> Lease {
        let member = Member {
            name: format!("{namespace}-{mode}"),
            address: format!("{namespace}:1"),
            services: [ServiceName::Gate].into(),
            duration: Duration::from_secs(seconds),
            ..Member::default()
        };
        let mut lease = member.lease(mode);
        lease.metadata.namespace = Some(namespace.to_owned());
        lease
    }

    #[test]
    fn a_dead_installation_is_listed_only_when_none_lives() {
        let leases = [lease("old", "cluster", 10), lease("new", "fleet", 1000)];
        let after = |seconds| {
            let found =
                Installation::among(&leases, Timestamp::now() + Duration::from_secs(seconds));
            found
                .iter()
                .map(|installation| installation.locate(ServiceName::Gate, None).unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(after(100), ["new:1"]);
        assert_eq!(after(2000), ["new:1", "old:1"]);
    }
}
