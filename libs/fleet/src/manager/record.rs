//! The Lease that names a cluster's manager. It is a stored format: add to it, and never change it.

use std::fmt;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

pub(crate) const NAMESPACE: &str = "kube-system";
pub(crate) const NAME: &str = "towline-manager";
/// The `namespace/name` of the Guest through which a fleet manages the cluster.
const GUEST: &str = "towline.dev/guest";
/// The UID of `kube-system` in that fleet's management cluster.
const MANAGEMENT_CLUSTER: &str = "towline.dev/management-cluster";
/// Set by whoever wants to know that the holder still runs, and removed by the holder.
const ASKED: &str = "towline.dev/asked-at";

/// An installation, as the manager of one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// It runs against the cluster itself, and keeps its replicas' Leases in this namespace.
    Cluster { namespace: String },
    /// A fleet. Two Guests for one cluster are two holders, since different policies may select them.
    Fleet { namespace: String, guest: String, guest_uid: String },
}

impl Holder {
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::Cluster { namespace } => format!("cluster/{namespace}"),
            Self::Fleet { namespace, guest_uid, .. } => format!("fleet/{namespace}/{guest_uid}"),
        }
    }
}

/// The record of which installation manages a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManagerRecord {
    pub(crate) holder: Holder,
    pub(crate) management_cluster: String,
    /// Its resource version.
    pub version: Option<String>,
    /// Whether the holder has been asked for a sign of life, and has not answered.
    pub asked: bool,
    /// How long the holder may stay silent and keep the cluster.
    pub silence_limit: Duration,
}

impl ManagerRecord {
    /// The cluster's record. `None` if there is none, or it has been released.
    pub async fn get(client: &Client) -> kube::Result<Option<Self>> {
        // Following the record takes the right to list Leases already, so this needs no further right.
        let named = ListParams::default().fields(&format!("metadata.name={NAME}"));
        Ok(api(client).list(&named).await?.items.first().and_then(Self::read))
    }

    pub(crate) fn read(lease: &Lease) -> Option<Self> {
        let spec = lease.spec.as_ref()?;
        let identity = spec.holder_identity.as_deref().filter(|identity| !identity.is_empty())?;
        let annotation = |key: &str| lease.annotations().get(key).cloned().unwrap_or_default();
        let mut parts = identity.splitn(3, '/').map(str::to_owned);
        let (kind, namespace) = (parts.next()?, parts.next().unwrap_or_default());
        // The namespace goes into a path, and the cluster's administrator can write anything here.
        let is_name = (1..=63).contains(&namespace.len())
            && namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let holder = if kind == "cluster" && is_name {
            Holder::Cluster { namespace }
        } else {
            let guest_uid = parts.next().unwrap_or_default();
            Holder::Fleet { namespace, guest: annotation(GUEST), guest_uid }
        };
        let seconds = spec.lease_duration_seconds.unwrap_or(30).clamp(4, 7200);
        Some(Self {
            holder,
            management_cluster: annotation(MANAGEMENT_CLUSTER),
            version: lease.resource_version(),
            asked: lease.annotations().contains_key(ASKED),
            silence_limit: Duration::from_secs(seconds.unsigned_abs().into()),
        })
    }

    /// Whether the holder is a fleet, whose replicas' Leases are in another cluster.
    pub fn is_of_fleet(&self) -> bool {
        matches!(self.holder, Holder::Fleet { .. })
    }

    pub(crate) fn is_held_by(&self, holder: &Holder) -> bool {
        self.holder.identity() == holder.identity()
    }

    /// Asks the holder for a sign of life, which is any later change of the record.
    pub async fn ask(client: &Client) -> kube::Result<Option<Self>> {
        let change = json!({"metadata": {"annotations": {ASKED: jiff::Timestamp::now()}}});
        Ok(Self::read(&patch(client, change).await?))
    }

    pub(crate) async fn answer(&self, client: &Client) -> kube::Result<Lease> {
        let metadata = json!({"resourceVersion": self.version, "annotations": {ASKED: null}});
        patch(client, json!({"metadata": metadata})).await
    }

    /// Frees the cluster for any installation, unless the record has changed since it was read.
    pub async fn release(&self, client: &Client) -> kube::Result<()> {
        let annotations = json!({ASKED: null, GUEST: null, MANAGEMENT_CLUSTER: null});
        let change = json!({
            "metadata": {"resourceVersion": self.version, "annotations": annotations},
            "spec": {"holderIdentity": null, "acquireTime": null},
        });
        patch(client, change).await.map(drop)
    }
}

/// Names the holder, in words that complete "managed by".
impl fmt::Display for ManagerRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.holder {
            Holder::Cluster { namespace } => {
                write!(f, "the Towline installation whose Leases are in the namespace {namespace}")
            }
            Holder::Fleet { namespace, guest, .. } => write!(
                f,
                "the Towline fleet in the namespace {:.63} of its management cluster, as Guest {:.200}",
                namespace.escape_debug().to_string(),
                guest.escape_debug().to_string()
            ),
        }
    }
}

/// Writes `holder` into the record. It fails with a conflict unless the record is still `seen`.
pub(crate) async fn claim(
    client: &Client,
    seen: Option<&Lease>,
    holder: &Holder,
    management_cluster: Option<&str>,
    silence_limit: Duration,
) -> kube::Result<Lease> {
    let guest = match holder {
        Holder::Cluster { .. } => None,
        Holder::Fleet { guest, .. } => Some(guest.as_str()),
    };
    let mut annotations =
        json!({ASKED: null, GUEST: guest, MANAGEMENT_CLUSTER: management_cluster});
    let spec = json!({
        "holderIdentity": holder.identity(),
        "leaseDurationSeconds": silence_limit.as_secs(),
        "acquireTime": MicroTime(jiff::Timestamp::now()),
    });
    if let Some(seen) = seen {
        let metadata =
            json!({"resourceVersion": seen.resource_version(), "annotations": annotations});
        return patch(client, json!({"metadata": metadata, "spec": spec})).await;
    }
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.retain(|_, value| !value.is_null());
    }
    let lease = json!({"metadata": {"name": NAME, "annotations": annotations}, "spec": spec});
    let lease = serde_json::from_value(lease).map_err(kube::Error::SerdeError)?;
    api(client).create(&PostParams::default(), &lease).await
}

fn api(client: &Client) -> Api<Lease> {
    Api::namespaced(client.clone(), NAMESPACE)
}

async fn patch(client: &Client, change: Value) -> kube::Result<Lease> {
    api(client).patch(NAME, &PatchParams::default(), &Patch::Merge(change)).await
}
