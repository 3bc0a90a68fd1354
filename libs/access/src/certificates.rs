//! The certificates of the services.
//!
//! ```text
//!                            ┌─▶ keep_issued: a process signs its own ────────┐
//! the authority, in a Secret ┤                                                ├─▶ keep_published: the CA, for clients
//!                            └─▶ Renewal: the chart's Job signs one for each ─┘
//! ```

mod authority;
mod issued;
mod publication;
mod renewal;

use towline_server::Identity;
use towline_server::metrics;

pub use self::issued::keep_issued;
pub use self::publication::{Publication, keep_published};
pub use self::renewal::Renewal;

/// Publishes the time at which the certificate of this process expires.
pub fn observe_expiry(identity: Identity) {
    metrics::CERTIFICATE_EXPIRY_TIMESTAMP_SECONDS.observe(move |observe| {
        if let Some(validity) =
            identity.current().ok().and_then(|pem| authority::validity(&pem.cert))
        {
            observe(validity.end.try_into().unwrap_or_default(), &[]);
        }
    });
}
