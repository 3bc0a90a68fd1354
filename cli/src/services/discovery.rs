//! Finds installations. A Lease counts only in a namespace that an administrator has published in `kube-public`.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use towline_access::Publication;
use towline_fleet::Installation;

use super::api_error;

const LISTS_AT_ONCE: usize = 16;

/// The installations, in `only` that namespace if one is given, each with its CA. There is at least one.
pub(super) async fn installations(
    client: &kube::Client,
    cluster_url: &http::Uri,
    only: Option<&str>,
) -> anyhow::Result<Vec<(Installation, String)>> {
    let published = Publication::list(client.clone()).await.map_err(api_error);
    let published =
        published.context("cannot look for Towline in the ConfigMaps of kube-public")?;
    let mut cas: BTreeMap<_, _> =
        published.into_iter().map(|found| (found.namespace, found.ca)).collect();
    cas.retain(|namespace, _| only.is_none_or(|only| only == namespace));
    let lists: Vec<_> = cas.keys().map(|namespace| leases(client, Some(namespace))).collect();
    let (mut found, mut refusal) = (Vec::new(), None);
    for list in stream::iter(lists).buffered(LISTS_AT_ONCE).collect::<Vec<_>>().await {
        match list {
            Ok(leases) => found.extend(leases),
            // The user may have a role in only one of several installations.
            Err(kube::Error::Api(status)) if status.code == 403 => refusal = Some(status.message),
            Err(error) => return Err(api_error(error).context("cannot look for Towline's Leases")),
        }
    }
    if found.is_empty() {
        if let Some(refusal) = refusal {
            bail!("{refusal}; ask for the chart's Role whose name ends in -connect");
        }
        ensure!(
            leases(client, only).await.unwrap_or_default().is_empty(),
            "Towline has Leases in this cluster, but has published no CA in kube-public; upgrade it to the release of \
             this command, or see the log of reconcile-gate"
        );
        bail!("Towline is not running against {cluster_url}: it has no Lease there");
    }
    let with_ca = |installation: Installation| {
        let ca = cas.get(&installation.namespace)?.clone();
        Some((installation, ca))
    };
    Ok(Installation::among(&found, jiff::Timestamp::now())
        .into_iter()
        .filter_map(with_ca)
        .collect())
}

async fn leases(client: &kube::Client, namespace: Option<&str>) -> kube::Result<Vec<Lease>> {
    let api = match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    Ok(api.list(&ListParams::default().labels(Installation::SELECTOR)).await?.items)
}
