//! Gives a process its certificate, and publishes the CA for clients.

use std::sync::Arc;

use tokio::sync::watch;
use towline_access::{keep_issued, keep_published, observe_expiry};
use towline_controller::Informers;
use towline_server::settings::Common;
use towline_server::{Identity, ServiceName};

/// Starts the tasks that keep the identity of a process with these services current.
pub(super) fn start(
    settings: &Common,
    services: Vec<ServiceName>,
    informers: Informers,
) -> Identity {
    let (informers, namespace) = (Arc::new(informers), settings.lease_namespace().to_owned());
    let tasks = informers.tasks.clone();
    // In the chart, only the gate has the right to publish.
    let publishes = settings.tls.dir.is_none() || services.contains(&ServiceName::Gate);
    let identity = if let Some(dir) = &settings.tls.dir {
        Identity::Files(dir.clone())
    } else {
        let ((sender, issued), informers, namespace) =
            (watch::channel(None), Arc::clone(&informers), namespace.clone());
        tasks.spawn_lasting("the renewal of the certificate", async move {
            keep_issued(&informers, &namespace, &services, &sender).await
        });
        Identity::Issued(issued)
    };
    if publishes {
        let identity = identity.clone();
        tasks.spawn_lasting("the publication of the CA", async move {
            keep_published(&informers, &namespace, &identity).await
        });
    }
    observe_expiry(identity.clone());
    identity
}
