//! Fills the Secrets that the chart's pods mount, so that the chart renders no key and no service reads the CA's.

use std::time::SystemTime;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use towline_server::{Pem, ServiceName};

use super::authority::{Authority, data, refusal, text};

/// The certificates of one Helm release.
pub struct Renewal {
    secrets: Api<Secret>,
    /// What the names of the release's objects begin with.
    prefix: String,
    namespace: String,
    authority: Authority,
}

impl Renewal {
    /// Loads the CA of the release in the client's namespace, and makes it first if there is none.
    pub async fn open(client: kube::Client, prefix: &str) -> anyhow::Result<Self> {
        let namespace = client.default_namespace().to_owned();
        let (secrets, name) = (Api::default_namespaced(client), format!("{prefix}-authority"));
        let authority = Authority::load(&secrets, &name).await;
        let authority =
            authority.with_context(|| format!("cannot use Secret {namespace}/{name}"))?;
        Ok(Self { secrets, prefix: prefix.to_owned(), namespace, authority })
    }

    /// Gives a service a new certificate if it has none, or one that is due. Returns whether it did.
    pub async fn renew(&self, service: ServiceName) -> anyhow::Result<bool> {
        let Self { secrets, prefix, namespace, authority } = self;
        let (owner, now) = (format!("{prefix}-{}", service.section()), SystemTime::now());
        let name = format!("{owner}-certificate");
        let renew = async {
            let mut secret = secrets.get(&name).await.map_err(refusal)?;
            if stored(&secret).is_some_and(|pem| authority.keeps(&pem, now)) {
                return Ok(false);
            }
            let names = [service.to_string(), format!("{owner}.{namespace}.svc")];
            let Pem { cert, key, ca } = authority.issue(&names, now)?;
            secret.data = Some(data([("tls.crt", cert), ("tls.key", key), ("ca.crt", ca)]));
            secrets.replace(&name, &PostParams::default(), &secret).await.map_err(refusal)?;
            anyhow::Ok(true)
        };
        renew.await.with_context(|| format!("cannot fill Secret {namespace}/{name}"))
    }
}

fn stored(secret: &Secret) -> Option<Pem> {
    let [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|file| text(secret, file));
    Some(Pem { cert: cert?, key: key?, ca: ca? })
}
