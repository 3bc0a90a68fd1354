//! Keeps the CA in the APIService that the chart has made. The chart cannot, because the CA is made after it is rendered.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use towline_controller::{Failure, Informers, UNTRACKED};
use towline_kube_types::package_manifest::API_SERVICE;
use towline_server::tls;

use super::route_check::api_services;

/// How often the CA's file is read, since a file cannot be watched as an object can.
const INTERVAL: Duration = Duration::from_secs(2);

/// An APIService that leads anywhere but to `namespace` is left alone. It never ends.
pub(super) async fn keep(informers: Arc<Informers>, namespace: String, ca: PathBuf) {
    let (services, mut last_error) = (informers.watch(api_services()), None);
    loop {
        let write = async {
            let bundle =
                BASE64_STANDARD.encode(tls::read(&ca).map_err(|error| format!("{error:#}"))?);
            let stale = services.get(UNTRACKED, "", API_SERVICE).filter(|service| {
                let spec = &service.data["spec"];
                spec["service"]["namespace"] == namespace && spec["caBundle"] != bundle
            });
            if let Some(service) = stale {
                let change = json!({"spec": {"caBundle": bundle}});
                services
                    .patch(&service, change)
                    .await
                    .map_err(|error| Failure::from(error).to_string())?;
            }
            Ok::<_, String>(())
        };
        let error = write.await.err();
        if error.is_some() && error != last_error {
            tracing::error!(api_service = API_SERVICE, error, "cannot give the API server the CA");
        }
        last_error = error;
        tokio::time::sleep(INTERVAL).await;
    }
}
