//! Checks the callers of an aggregated API with the cluster that the API belongs to, as every extension API server does.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use http::HeaderMap;
use k8s_openapi::api::core::v1::ConfigMap;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use tonic::Status;
use towline_controller::{Informers, Store, UNTRACKED, Watch};
use towline_server::tls::verify_client;

use crate::reviews::{AUTHENTICATED, Reviews, User, bearer_token, subject_of};

/// The API server says here which certificates and headers to trust.
const TRUST: (&str, &str) = ("kube-system", "extension-apiserver-authentication");
/// For each guest, this many reviewed tokens are remembered, and as many decisions.
const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// Members of this group are not reviewed, so the API server's own checks work while it cannot answer reviews.
const MASTERS: &str = "system:masters";

/// Checks callers with one cluster. Nothing that it trusts or remembers is shared with another.
pub struct Delegation {
    trust: Store<ConfigMap>,
    reviews: Reviews,
}

/// What became of a caller.
#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// It has the right.
    Allowed,
    /// It has shown a credential that the cluster does not accept.
    Unauthenticated,
    /// This user lacks the right.
    Forbidden(String),
}

impl Delegation {
    /// Follows what the cluster of `informers` trusts.
    pub fn start(informers: &Informers) -> Self {
        let (namespace, name) = TRUST;
        Self {
            trust: informers.watch(Watch::all().namespace(namespace).name(name).metadata_keys(&[])),
            reviews: Reviews::remembering(informers.client.clone(), MAX_ANSWERS),
        }
    }

    /// Decides on a request. `attributes` are its part of a SubjectAccessReview's spec. An error means that the cluster
    /// cannot be asked.
    pub async fn decide(
        &self,
        address: IpAddr,
        certificates: &[CertificateDer<'_>],
        headers: &HeaderMap,
        attributes: &impl Serialize,
    ) -> Result<Decision, Status> {
        self.trust.ready().await;
        let trust = self.trust.get(UNTRACKED, TRUST.0, TRUST.1);
        let trust = trust.as_ref().and_then(|trust| trust.data.as_ref());
        if trust.is_none() && !certificates.is_empty() {
            let (namespace, name) = TRUST;
            return Err(Status::unavailable(format!(
                "no certificate can be checked without the ConfigMap {namespace}/{name}, which the API server keeps"
            )));
        }
        let certified = trust.and_then(|trust| certified_user(trust, certificates, headers));
        let user = match (certified, bearer_token(headers)) {
            (Some(user), _) => Some(Arc::new(user)),
            (None, Some(token)) => self.reviews.user_of_token(address, token, &[&[]]).await?,
            (None, None) => certificates.is_empty().then(|| Arc::new(User::anonymous())),
        };
        let Some(user) = user else { return Ok(Decision::Unauthenticated) };
        let is_allowed = user.groups.iter().any(|group| group == MASTERS)
            || self.reviews.decide(&user, attributes).await?;
        Ok(if is_allowed { Decision::Allowed } else { Decision::Forbidden(user.name.clone()) })
    }
}

/// The user that the API server names in the headers if the certificate is its own, or else that of the certificate.
fn certified_user(
    trust: &BTreeMap<String, String>,
    certificates: &[CertificateDer<'_>],
    headers: &HeaderMap,
) -> Option<User> {
    let subject = subject_of(certificates.first()?)?;
    let is_from =
        |ca: &str| trust.get(ca).is_some_and(|ca| verify_client(certificates, ca).is_ok());
    // A list that cannot be read must not count as an empty one, which allows every name.
    let list = |key: &str| match trust.get(key).filter(|json| !json.is_empty()) {
        Some(json) => {
            serde_json::from_str::<Option<Vec<String>>>(json).ok().map(Option::unwrap_or_default)
        }
        None => Some(Vec::new()),
    };
    let values = |key: &str| {
        let names = list(key)?;
        let values = names.iter().flat_map(|name| headers.get_all(name));
        Some(
            values
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
                .collect::<Vec<_>>(),
        )
    };
    let proxied = || {
        let allowed = list("requestheader-allowed-names")?;
        let is_proxy = (allowed.is_empty() || allowed.contains(&subject.name))
            && is_from("requestheader-client-ca-file");
        let names = is_proxy.then(|| values("requestheader-username-headers"))??;
        let mut user = User {
            name: names.into_iter().find(|name| !name.is_empty())?,
            uid: values("requestheader-uid-headers")?.into_iter().next().unwrap_or_default(),
            groups: values("requestheader-group-headers")?,
            extra: BTreeMap::new(),
        };
        for prefix in list("requestheader-extra-headers-prefix")? {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix.to_lowercase()) {
                    let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                    user.extra
                        .entry(key)
                        .or_default()
                        .push(String::from_utf8_lossy(value.as_bytes()).into());
                }
            }
        }
        let anonymous = User::anonymous();
        let has_its_group =
            |group: &String| group == AUTHENTICATED || anonymous.groups.contains(group);
        if user.name != anonymous.name && !user.groups.iter().any(has_its_group) {
            user.groups.push(AUTHENTICATED.to_owned());
        }
        Some(user)
    };
    proxied().or_else(|| is_from("client-ca-file").then(|| subject.clone()))
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use serde_json::json;

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn headers_count_only_from_an_allowed_name_of_the_proxys_ca() {
        let [proxies, clients, foreign] = [(); 3].map(|()| authority());
        let headers: HeaderMap = [
            ("x-remote-user", "zoë"),
            ("x-remote-group", "a"),
            ("x-remote-group", "b"),
            ("x-remote-extra-example.com%2fscope", "c"),
        ]
        .map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap()))
        .into_iter()
        .collect();
        let user = |issuer: &CertifiedIssuer<'_, KeyPair>, name: &str, allowed: &str| {
            let trust = json!({
                "client-ca-file": clients.pem(), "requestheader-client-ca-file": proxies.pem(),
                "requestheader-allowed-names": allowed, "requestheader-username-headers": r#"["X-Remote-User"]"#,
                "requestheader-group-headers": r#"["X-Remote-Group"]"#, "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
            });
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            let certificate = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            certified_user(&serde_json::from_value(trust).unwrap(), &[certificate.into()], &headers)
        };
        let expected = json!({
            "user": "zoë", "uid": "", "groups": ["a", "b", AUTHENTICATED], "extra": {"example.com/scope": ["c"]},
        });
        assert_eq!(json!(user(&proxies, "proxy", r#"["proxy"]"#)), expected);
        assert_eq!(json!(user(&proxies, "any", "[]")), expected);
        assert_eq!(user(&proxies, "other", r#"["proxy"]"#), None);
        assert_eq!(user(&proxies, "other", "proxy"), None);
        assert_eq!(user(&foreign, "proxy", r#"["proxy"]"#), None);
        assert_eq!(user(&clients, "proxy", r#"["proxy"]"#).unwrap().name, "proxy");
    }
}
