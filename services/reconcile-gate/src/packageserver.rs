//! Adds the replicas of the catalog service to the Service `packageserver` beside a Guest, by an EndpointSlice of our own.
//!
//! Kubernetes leaves that slice alone, and spreads connections over it and OLM's pods for as long as both exist.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Owner, Precondition, Reads, Scope, Store,
    Tracked, Watch,
};
use towline_fleet::{ManagedCluster, Peers};
use towline_kube_types::adoption::PACKAGES_SLICE;
use towline_kube_types::olm_workload::PACKAGESERVER;
use towline_kube_types::reasons::{API_SERVICE_UNAVAILABLE, NOT_ROUTED};
use towline_kube_types::v1alpha1::{Guest, PACKAGES_SERVED};

const MANAGED_BY: &str = "towline.dev";

struct Packageserver {
    guests: Store<Guest>,
    slices: Store<EndpointSlice>,
    addresses: Tracked<BTreeSet<IpAddr>>,
}

/// What a Guest that joins the Service needs there.
#[derive(Clone, PartialEq)]
struct Wanted {
    uid: String,
    port: Option<i32>,
    /// Whether its port is known to be open. Until then, a slice would make requests fail that OLM can answer.
    is_open: bool,
}

pub(crate) async fn run(management: Arc<ManagedCluster>, guests: Store<Guest>, peers: Peers) {
    let slices = management.watch(Watch::all().name(PACKAGES_SLICE));
    tokio::join!(guests.ready(), slices.ready());
    let controller = Arc::new(Packageserver { guests, slices, addresses: Tracked::default() });
    // It is polled first, so that no slice is emptied before the addresses are known.
    let follow =
        peers.follow_packages_addresses(|new| controller.addresses.update(|old| *old = new));
    tokio::join!(biased; follow, management.run(Arc::clone(&controller)));
}

/// The Guest that a slice was made for.
fn guest_of(slice: &ObjectMeta) -> Option<ObjectKey> {
    let owner = slice.owner_references.as_ref()?.iter().find(|owner| owner.kind == "Guest")?;
    Some(ObjectKey { namespace: slice.namespace.clone()?, name: owner.name.clone() })
}

struct MadeFor<'a>(&'a ObjectKey);

impl Owner for MadeFor<'_> {
    fn owns(&self, object: &ObjectMeta) -> bool {
        guest_of(object).as_ref() == Some(self.0)
    }

    fn conflict(&self, kind: &str, object: &ObjectKey) -> String {
        format!(
            "{kind} {object} was not made for Guest {}; only one Guest of a namespace can have joinService",
            self.0
        )
    }
}

impl Wanted {
    fn of(guest: &Guest) -> Option<Self> {
        guest.spec.packages.as_ref().filter(|packages| packages.join_service)?;
        let status = guest.status.as_ref();
        let served = status.and_then(|status| {
            status.conditions.iter().find(|found| found.type_ == PACKAGES_SERVED)
        });
        Some(Self {
            uid: guest.uid()?,
            port: status.and_then(|status| status.packages_port),
            is_open: served.is_some_and(|served| {
                served.status == "True"
                    || [NOT_ROUTED, API_SERVICE_UNAVAILABLE].contains(&served.reason.as_str())
            }),
        })
    }

    fn slice(&self, guest: &ObjectKey, family: &str, addresses: &BTreeSet<IpAddr>) -> Value {
        let of_family = addresses.iter().filter(|address| family_of(address) == family);
        let endpoint = |address| json!({"addresses": [address], "conditions": {"ready": true}});
        let owner = json!({"apiVersion": Guest::api_version(&()), "kind": "Guest", "name": guest.name, "uid": self.uid});
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {
                "namespace": guest.namespace, "name": PACKAGES_SLICE, "ownerReferences": [owner],
                "labels": {"kubernetes.io/service-name": PACKAGESERVER, "endpointslice.kubernetes.io/managed-by": MANAGED_BY},
            },
            "addressType": family,
            "endpoints": of_family.map(endpoint).collect::<Value>(),
            "ports": [{"name": "https", "protocol": "TCP", "port": self.port}],
        })
    }
}

fn family_of(address: &IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

impl Controller for Packageserver {
    type Key = ObjectKey;
    type Inputs = (Option<Wanted>, Option<Arc<EndpointSlice>>);
    const NAME: &'static str = "packageserver";
    /// When a replica comes or goes, every slice changes.
    const WORKERS: usize = 16;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.guests);
        keys.map(&self.slices, guest_of);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        let wanted =
            self.guests.pick(read, Scope::Object(&key.namespace, &key.name), Wanted::of).pop();
        let live = self.slices.get(&read.children(), &key.namespace, PACKAGES_SLICE);
        let live = live.filter(|live| MadeFor(key).owns(&live.metadata));
        (wanted.is_some() || live.is_some()).then_some((wanted, live))
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        inputs: Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        match inputs {
            (None, Some(live)) => self.slices.delete(&live, Precondition::Uid).await?,
            (Some(wanted), live) if wanted.port.is_some() && (wanted.is_open || live.is_some()) => {
                let addresses = self.addresses.pick(read, BTreeSet::clone);
                // The family of a slice cannot change.
                let family = live.as_ref().map(|live| live.address_type.as_str());
                let Some(family) = family.or(addresses.first().map(family_of)) else {
                    let cause = "no replica of catalog-registry-proxy has an IP address; set catalog.packages.advertise";
                    return Err(Failure::stalled("NoAddress", cause));
                };
                self.slices
                    .apply(read, &wanted.slice(key, family, &addresses), &MadeFor(key))
                    .await?;
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }
}
