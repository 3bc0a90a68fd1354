//! Reads the Secrets and the ConfigMap that a Guest names, and notices when their content changes.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use tokio::sync::Notify;
use towline_backoff::Backoff;
use towline_kube_types::v1alpha1::{Guest, NameRef};
use towline_server::describe;

use super::name_watch::NameWatch;

/// The reason in the `Ready` condition of a Guest that cannot be worked on.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub(super) enum Reason {
    CredentialsMissing,
    CredentialsForbidden,
    KubeconfigRefused,
    ProxyInvalid,
}

/// Why a Guest cannot be worked on.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Unusable {
    pub(super) reason: Reason,
    pub(super) message: String,
}

/// What a Guest's Secrets and ConfigMap hold. It has no `Debug`, so that it cannot reach a log.
#[derive(Default, PartialEq)]
pub(super) struct Credentials {
    pub(super) kubeconfig: Vec<u8>,
    pub(super) proxy_ca: Option<Vec<u8>>,
    /// A certificate and its key.
    pub(super) proxy_identity: Option<(Vec<u8>, Vec<u8>)>,
    /// A user name and a password.
    pub(super) proxy_login: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Reader {
    pub(super) client: kube::Client,
    pub(super) secrets: Arc<NameWatch>,
    pub(super) config_maps: Arc<NameWatch>,
}

impl Reader {
    pub(super) fn follow<'a>(&self, guest: &'a Guest) -> Source<'a> {
        let (namespace, proxy) = (guest.namespace().unwrap_or_default(), guest.spec.proxy.as_ref());
        let source = Source {
            secrets: Api::namespaced(self.client.clone(), &namespace),
            config_maps: Api::namespaced(self.client.clone(), &namespace),
            guest,
            identity: proxy.and_then(|proxy| proxy.tls_secret_ref.as_ref()),
            login: proxy.and_then(|proxy| proxy.credentials_secret_ref.as_ref()),
            ca: proxy.and_then(|proxy| proxy.ca_config_map_ref.as_ref()),
            changed: Arc::default(),
        };
        self.secrets.listen(&namespace, &guest.spec.kubeconfig_secret_ref.name, &source.changed);
        for secret in source.identity.into_iter().chain(source.login) {
            self.secrets.listen(&namespace, &secret.name, &source.changed);
        }
        if let Some(config_map) = source.ca {
            self.config_maps.listen(&namespace, &config_map.name, &source.changed);
        }
        source
    }
}

pub(super) struct Source<'a> {
    secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
    guest: &'a Guest,
    identity: Option<&'a NameRef>,
    login: Option<&'a NameRef>,
    ca: Option<&'a NameRef>,
    changed: Arc<Notify>,
}

enum Error {
    Unusable(Unusable),
    Api(kube::Error),
}

fn missing(what: &str) -> Error {
    let message = format!("{what}; create it in the Guest's namespace, or correct the Guest");
    Error::Unusable(Unusable { reason: Reason::CredentialsMissing, message })
}

fn forbidden(error: &kube::Error) -> Option<Unusable> {
    let kube::Error::Api(status) = error else { return None };
    (status.code == 403).then(|| Unusable {
        reason: Reason::CredentialsForbidden,
        message: format!("{:.500}; grant that right in the management cluster", status.message),
    })
}

/// Turns an absent object into an error. A name that is invalid in a URL counts as absent too.
fn found<K>(outcome: kube::Result<Option<K>>, kind: &str, name: &str) -> Result<K, Error> {
    match outcome {
        Ok(Some(object)) => Ok(object),
        Ok(None) | Err(kube::Error::BuildRequest(_) | kube::Error::HttpError(_)) => {
            Err(missing(&format!("{kind} {name} does not exist")))
        }
        Err(error) => Err(Error::Api(error)),
    }
}

impl Source<'_> {
    pub(super) async fn until_other_than(
        &mut self,
        now: &Result<Credentials, Unusable>,
    ) -> Result<Credentials, Unusable> {
        loop {
            // Granting a right causes no event that is watched here, so a forbidden read is retried without one.
            if !now.as_ref().is_err_and(|unusable| unusable.reason == Reason::CredentialsForbidden)
            {
                self.changed.notified().await;
            }
            let next = self.read(Some(now)).await;
            if next != *now {
                return next;
            }
        }
    }

    /// Reads the credentials, and retries while the management cluster fails, so that a working guest is kept. A 403 is
    /// returned only on the first read, or if the Guest is already unusable `now` for a different cause.
    pub(super) async fn read(
        &self,
        now: Option<&Result<Credentials, Unusable>>,
    ) -> Result<Credentials, Unusable> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        loop {
            let error = match self.try_read().await {
                Ok(credentials) => return Ok(credentials),
                Err(Error::Unusable(unusable)) => return Err(unusable),
                Err(Error::Api(error)) => error,
            };
            if let Some(refusal) = forbidden(&error)
                && now.is_none_or(|now| now.as_ref().is_err_and(|known| *known != refusal))
            {
                return Err(refusal);
            }
            let (guest, error) = (self.guest.name_any(), describe(&error));
            tracing::warn!(guest, error, "cannot read a Guest's credentials, and will try again");
            tokio::time::sleep(backoff.fail()).await;
        }
    }

    async fn try_read(&self) -> Result<Credentials, Error> {
        let reference = &self.guest.spec.kubeconfig_secret_ref;
        let mut secret =
            found(self.secrets.get_opt(&reference.name).await, "Secret", &reference.name)?;
        let mut credentials = Credentials {
            kubeconfig: take(&mut secret, &reference.key)?,
            ..Credentials::default()
        };
        if let Some(NameRef { name }) = self.identity {
            let mut secret = found(self.secrets.get_opt(name).await, "Secret", name)?;
            credentials.proxy_identity =
                Some((take(&mut secret, "tls.crt")?, take(&mut secret, "tls.key")?));
            credentials.proxy_ca = take(&mut secret, "ca.crt").ok();
        }
        if let Some(NameRef { name }) = self.login {
            let mut secret = found(self.secrets.get_opt(name).await, "Secret", name)?;
            credentials.proxy_login =
                Some((take(&mut secret, "username")?, take(&mut secret, "password")?));
        }
        if let Some(NameRef { name }) = self.ca {
            let config_map = found(self.config_maps.get_opt(name).await, "ConfigMap", name)?;
            let ca = config_map.data.unwrap_or_default().remove("ca.crt");
            credentials.proxy_ca = Some(
                ca.ok_or_else(|| missing(&format!("ConfigMap {name} has no key ca.crt")))?.into(),
            );
        }
        Ok(credentials)
    }
}

fn take(secret: &mut Secret, key: &str) -> Result<Vec<u8>, Error> {
    let value = secret.data.as_mut().and_then(|data| data.remove(key));
    value
        .map(|value| value.0)
        .ok_or_else(|| missing(&format!("Secret {} has no key {key}", secret.name_any())))
}
