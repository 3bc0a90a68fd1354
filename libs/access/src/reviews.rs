//! Asks the API server who a caller is, and what it may do. Answers are kept briefly.

mod cache;
mod pacer;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use k8s_openapi::api::core::v1::ConfigMap;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;
use towline_controller::{ACCESS_REVIEWS, Failure, TOKEN_REVIEWS, get_json, post_json};
use towline_documents::json::entries;
use towline_server::tls::verify_client;
use x509_parser::prelude::{FromDer, X509Certificate};

use self::cache::Cache;
use self::pacer::Pacer;
use crate::LOCAL;
use crate::rules::Right;

/// The audience of tokens that are meant for Towline alone. The API server itself refuses them.
const AUDIENCE: &str = "towline.dev";
/// The group of every user who has shown a credential.
pub(crate) const AUTHENTICATED: &str = "system:authenticated";
const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// The API server publishes the CA of its clients here.
const CLIENT_CA: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

/// A Kubernetes user.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct User {
    #[serde(rename(deserialize = "username", serialize = "user"))]
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// The user of a request that has no credential.
    pub(crate) fn anonymous() -> Self {
        let groups = vec!["system:unauthenticated".to_owned()];
        Self { name: "system:anonymous".to_owned(), groups, ..Self::default() }
    }
}

pub(crate) struct Reviews {
    client: kube::Client,
    pacer: Pacer,
    client_ca: Cache<Arc<str>>,
    tokens: Cache<Option<Arc<User>>>,
    decisions: Cache<bool>,
}

impl Reviews {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self::remembering(client, MAX_ANSWERS)
    }

    /// Keeps at most this many tokens, and as many decisions.
    pub(crate) fn remembering(client: kube::Client, answers: NonZeroUsize) -> Self {
        let (client_ca, tokens, decisions) =
            (Cache::new(answers), Cache::new(answers), Cache::new(answers));
        Self { client, pacer: Pacer::default(), client_ca, tokens, decisions }
    }

    /// The user of a client certificate or else of a bearer token, which is the order that the API server has too.
    pub(crate) async fn authenticate(
        &self,
        address: IpAddr,
        certificates: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<Arc<User>, Status> {
        let mut refusal = Status::unauthenticated(
            "the call has no credential; give a Kubernetes token as `authorization: Bearer TOKEN`",
        );
        if !certificates.is_empty() {
            match self.user_of_certificate(address, certificates).await {
                Ok(user) => return Ok(Arc::new(user)),
                Err(status) => refusal = status,
            }
        }
        let Some(token) = bearer_token(headers) else { return Err(refusal) };
        self.user_of_token(address, token, &[&[AUDIENCE], &[]]).await?.ok_or_else(|| {
            Status::unauthenticated(
                "the API server does not accept this token; it may have expired",
            )
        })
    }

    /// Whether a user has a right on a guest, or with no guest in the whole cluster.
    pub(crate) async fn allows(
        &self,
        user: &User,
        right: Right,
        guest: Option<&str>,
    ) -> Result<bool, Status> {
        let (namespace, name) = match guest.map(|id| (id, id.split_once('/'))) {
            None => ("", ""),
            Some((LOCAL, _)) => ("", LOCAL),
            Some((_, Some((namespace, name)))) if !namespace.is_empty() && !name.is_empty() => {
                (namespace, name)
            }
            Some(_) => return Ok(false),
        };
        let (resource, subresource) =
            right.resource.split_once('/').unwrap_or((right.resource, ""));
        let attributes = json!({
            "group": "towline.dev", "verb": right.verb, "resource": resource, "subresource": subresource,
            "namespace": namespace, "name": name,
        });
        self.decide(user, &json!({"resourceAttributes": attributes})).await
    }

    /// Whether a user may get a URL that is no resource.
    pub(crate) async fn allows_path(&self, user: &User, path: &str) -> Result<bool, Status> {
        self.decide(user, &json!({"nonResourceAttributes": {"verb": "get", "path": path}})).await
    }

    /// `attributes` has the field `resourceAttributes` or `nonResourceAttributes`.
    pub(crate) async fn decide(
        &self,
        user: &User,
        attributes: &impl Serialize,
    ) -> Result<bool, Status> {
        let mut spec = json!(user);
        for (field, value) in entries(&json!(attributes)) {
            spec[field] = value.clone();
        }
        let key = spec.to_string();
        let review =
            async { Ok(self.review(&user.name, ACCESS_REVIEWS, spec).await?["allowed"] == true) };
        self.decisions.get_or_ask(key.as_bytes(), review).await
    }

    /// Tries each list of audiences in turn. An empty one stands for that of the API server.
    pub(crate) async fn user_of_token(
        &self,
        address: IpAddr,
        token: &str,
        audiences: &[&[&str]],
    ) -> Result<Option<Arc<User>>, Status> {
        let review = async {
            for audiences in audiences.iter().filter(|_| !token.is_empty()) {
                let spec = json!({"token": token, "audiences": audiences});
                let mut status = self.review(&address.to_string(), TOKEN_REVIEWS, spec).await?;
                if status["authenticated"] == true {
                    return Ok(serde_json::from_value(status["user"].take()).ok());
                }
            }
            Ok(None)
        };
        self.tokens.get_or_ask(token.as_bytes(), review).await
    }

    async fn user_of_certificate(
        &self,
        address: IpAddr,
        chain: &[CertificateDer<'_>],
    ) -> Result<User, Status> {
        let read = async {
            self.pacer.wait(&address.to_string()).await;
            let json = get_json(&self.client, CLIENT_CA).await.map_err(unreachable)?;
            let published = json.and_then(|json| serde_json::from_slice::<ConfigMap>(&json).ok());
            let ca = published.and_then(|published| published.data?.remove("client-ca-file"));
            Ok(ca.unwrap_or_default().into())
        };
        let ca = self.client_ca.get_or_ask(&[], read).await?;
        let refuse = |cause: &dyn std::fmt::Display| {
            Status::unauthenticated(format!(
                "the client certificate is not one that the cluster accepts ({cause}); give a Kubernetes token instead"
            ))
        };
        verify_client(chain, &ca).map_err(|error| refuse(&error))?;
        chain
            .first()
            .and_then(|leaf| subject_of(leaf))
            .ok_or_else(|| refuse(&"it has no common name"))
    }

    /// Sends a review when it is `asker`'s turn, and returns its status.
    async fn review(&self, asker: &str, path: &str, spec: Value) -> Result<Value, Status> {
        self.pacer.wait(asker).await;
        let answer =
            post_json(&self.client, path, &json!({"spec": spec})).await.map_err(unreachable)?;
        Ok(serde_json::from_slice::<Value>(&answer).unwrap_or_default()["status"].clone())
    }
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Reads a certificate as Kubernetes does. The last common name is the user, and each organisation is a group.
pub(crate) fn subject_of(certificate: &[u8]) -> Option<User> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let subject = certificate.subject();
    let name = subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?;
    let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
    let groups = groups.chain([AUTHENTICATED]).map(str::to_owned).collect();
    Some(User { name: name.to_owned(), groups, ..User::default() })
}

fn unreachable(error: kube::Error) -> Status {
    let cause = Failure::from(error);
    Status::unavailable(format!("the caller cannot be checked with the API server: {cause}"))
}
