//! Keeps a process that has no `tls.dir` supplied with a certificate that it signs itself.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::core::PartialObjectMeta;
use tokio::sync::watch;
use tokio::time::timeout;
use towline_backoff::Backoff;
use towline_controller::{Informers, Watch};
use towline_server::{Pem, ServiceName};

use super::authority::Authority;

/// The Secret beside the Leases, from which all processes of an installation take their CA.
const SECRET: &str = "towline-authority";
const CHECK_INTERVAL: Duration = Duration::from_hours(24);

/// Sends a new certificate to `issued` whenever the CA has changed or the last one is due. It never ends.
pub async fn keep_issued(
    informers: &Informers,
    namespace: &str,
    services: &[ServiceName],
    issued: &watch::Sender<Option<Pem>>,
) {
    let secrets = Api::namespaced(informers.client.clone(), namespace);
    let stored = Watch::<PartialObjectMeta<Secret>>::all().namespace(namespace).name(SECRET);
    let stored = informers.watch(stored);
    let names =
        services.iter().map(|service| service.as_str()).chain(["localhost", "127.0.0.1", "::1"]);
    let names: Vec<_> = names.map(str::to_owned).collect();
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
    loop {
        let mut changes = stored.changes();
        let outcome = Authority::load(&secrets, SECRET).await.and_then(|authority| {
            let now = SystemTime::now();
            if !issued.borrow().as_ref().is_some_and(|pem| authority.keeps(pem, now)) {
                issued.send_replace(Some(authority.issue(&names, now)?));
            }
            Ok(())
        });
        let pause = match outcome {
            Ok(()) => {
                backoff.reset();
                CHECK_INTERVAL
            }
            Err(error) => {
                if backoff.failures() == 0 {
                    let (secret, error) = (format!("{namespace}/{SECRET}"), format!("{error:#}"));
                    tracing::error!(
                        secret,
                        error,
                        "cannot sign this replica's certificate, and no work begins without one"
                    );
                }
                backoff.fail()
            }
        };
        let _ = timeout(pause, changes.changed()).await;
    }
}
