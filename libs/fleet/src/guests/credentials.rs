//! Reads the Secrets and the ConfigMap that a Guest names, and notices when their content changes.

use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ApiResource;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use towline_backoff::Backoff;
use towline_controller::Informers;
use towline_kube_types::v1alpha1::{Guest, NameRef};
use towline_server::describe;

use super::versions::{Dependency, Watches};

/// The gate grants the rights in a new Guest's namespace a moment after the Guest appears, so this many refusals are
/// not reported.
const EXPECTED_REFUSALS: u32 = 3;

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

/// The credentials of one Guest.
pub(super) struct Source<'a> {
    management: &'a Informers,
    guest: &'a Guest,
    /// The objects that the last read depended on.
    read: Vec<Dependency>,
    watches: Watches,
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

impl<'a> Source<'a> {
    pub(super) fn new(management: &'a Informers, guest: &'a Guest) -> Self {
        Self { management, guest, read: Vec::new(), watches: Watches::default() }
    }

    pub(super) async fn until_other_than(
        &mut self,
        now: &Result<Credentials, Unusable>,
    ) -> Result<Credentials, Unusable> {
        loop {
            // Granting a right causes no event that is watched here, so a forbidden read is retried without one.
            if !now.as_ref().is_err_and(|unusable| unusable.reason == Reason::CredentialsForbidden)
            {
                let namespace = self.guest.namespace().unwrap_or_default();
                self.watches.until_other_than(self.management, &namespace, &self.read).await;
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
        &mut self,
        now: Option<&Result<Credentials, Unusable>>,
    ) -> Result<Credentials, Unusable> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        loop {
            let error = match self.try_read().await {
                Ok(credentials) => return Ok(credentials),
                Err(Error::Unusable(unusable)) => return Err(unusable),
                Err(Error::Api(error)) => error,
            };
            let refusal = forbidden(&error);
            if refusal.is_some() && backoff.failures() < EXPECTED_REFUSALS {
                tokio::time::sleep(backoff.fail()).await;
                continue;
            }
            if let Some(refusal) = refusal
                && now.is_none_or(|now| now.as_ref().is_err_and(|known| *known != refusal))
            {
                return Err(refusal);
            }
            let (guest, error) = (self.guest.name_any(), describe(&error));
            tracing::warn!(guest, error, "cannot read a Guest's credentials, and will try again");
            tokio::time::sleep(backoff.fail()).await;
        }
    }

    async fn try_read(&mut self) -> Result<Credentials, Error> {
        self.read.clear();
        let spec = &self.guest.spec;
        let (reference, proxy) =
            (&spec.kubeconfig_secret_ref, spec.proxy.clone().unwrap_or_default());
        let mut secret = self.get(&reference.name).await?;
        let mut credentials = Credentials {
            kubeconfig: take(&mut secret, &reference.key)?,
            ..Credentials::default()
        };
        if let Some(NameRef { name }) = &proxy.tls_secret_ref {
            let mut secret = self.get(name).await?;
            credentials.proxy_identity =
                Some((take(&mut secret, "tls.crt")?, take(&mut secret, "tls.key")?));
            credentials.proxy_ca = take(&mut secret, "ca.crt").ok();
        }
        if let Some(NameRef { name }) = &proxy.credentials_secret_ref {
            let mut secret = self.get(name).await?;
            credentials.proxy_login =
                Some((take(&mut secret, "username")?, take(&mut secret, "password")?));
        }
        if let Some(NameRef { name }) = &proxy.ca_config_map_ref {
            let config_map: ConfigMap = self.get(name).await?;
            let ca = config_map.data.unwrap_or_default().remove("ca.crt");
            credentials.proxy_ca = Some(
                ca.ok_or_else(|| missing(&format!("ConfigMap {name} has no key ca.crt")))?.into(),
            );
        }
        Ok(credentials)
    }

    /// Reads an object, and turns an absent one into an error. A name that is invalid in a URL counts as absent too.
    async fn get<K>(&mut self, name: &str) -> Result<K, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + std::fmt::Debug,
    {
        let namespace = self.guest.namespace().unwrap_or_default();
        let absent = || missing(&format!("{} {name} does not exist", K::kind(&())));
        let object = match Api::<K>::namespaced(self.management.client.clone(), &namespace)
            .get_opt(name)
            .await
        {
            Ok(object) => object,
            Err(kube::Error::BuildRequest(_) | kube::Error::HttpError(_)) => return Err(absent()),
            Err(error) => return Err(Error::Api(error)),
        };
        let version = object.as_ref().and_then(ResourceExt::resource_version);
        self.read.push(Dependency {
            kind: ApiResource::erase::<K>(&()),
            name: name.to_owned(),
            version,
        });
        object.ok_or_else(absent)
    }
}

fn take(secret: &mut Secret, key: &str) -> Result<Vec<u8>, Error> {
    let value = secret.data.as_mut().and_then(|data| data.remove(key));
    value
        .map(|value| value.0)
        .ok_or_else(|| missing(&format!("Secret {} has no key {key}", secret.name_any())))
}
