//! Shows the kubeconfig's user to Towline's servers, and only to those that the published CA vouches for.

use std::sync::Arc;

use anyhow::ensure;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use tokio_rustls::TlsConnector;
use towline_proxy_dialer::tls::{client_config, roots};

pub(super) struct Credentials {
    pub(super) tls: TlsConnector,
    /// Adds the user's token to each call.
    pub(super) token: Option<AuthLayer>,
}

impl Credentials {
    /// It blocks while the kubeconfig's login program runs.
    pub(super) fn new(mut config: kube::Config, ca: &str) -> anyhow::Result<Self> {
        let user = &mut config.auth_info;
        ensure!(
            user.impersonate.is_none() && user.impersonate_groups.is_none(),
            "the kubeconfig impersonates a user, which Towline's servers do not support; use a context without `as`"
        );
        (user.username, user.password) = (None, None);
        towline_controller::prepare_token(&mut config)?;
        let mut tls = client_config(roots(ca.as_bytes())?, None)?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        tls.client_auth_cert_resolver = config.rustls_client_config()?.client_auth_cert_resolver;
        // A certificate is preferred, because a server could replay a token.
        let token =
            if tls.client_auth_cert_resolver.has_certs() { None } else { config.auth_layer()? };
        Ok(Self { tls: Arc::new(tls).into(), token })
    }
}
