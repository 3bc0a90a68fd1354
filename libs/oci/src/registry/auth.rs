//! Challenges, and the bearer tokens that answer them.

use std::time::Duration;

use http::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::transport::{Call, Reply, Transport};
use crate::keyring::Login;
use crate::{ErrorKind, PullError};

const MAX_TOKEN_REPLY_BYTES: u64 = 256 * 1024;
const MAX_SCOPES: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Challenge {
    Basic,
    Bearer(Realm),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Realm {
    url: Url,
    service: Option<String>,
    /// What the registry demands beyond the right to pull the repository.
    scopes: Vec<String>,
}

pub(super) struct Token {
    header: SecretString,
    renew_at: Instant,
}

impl Challenge {
    /// The challenge in a 401. One from a redirect's target is ignored, since that host could direct the login
    /// anywhere.
    pub(super) fn of(reply: &Reply, repository: &str) -> Option<Self> {
        if reply.status() != StatusCode::UNAUTHORIZED || reply.left_origin {
            return None;
        }
        let offered =
            reply.headers("www-authenticate").flat_map(http_auth::parse_challenges).flatten();
        let understood = offered.filter_map(|challenge| {
            let param = |name: &str| {
                challenge
                    .params
                    .iter()
                    .find(|(key, _)| key.eq_ignore_ascii_case(name))
                    .map(|(_, value)| value.to_unescaped())
            };
            match challenge.scheme.to_ascii_lowercase().as_str() {
                "basic" => Some(Self::Basic),
                "bearer" => Some(Self::Bearer(Realm {
                    url: reply.resolve(&param("realm")?)?,
                    service: param("service"),
                    scopes: param("scope")
                        .unwrap_or_default()
                        .split_whitespace()
                        .filter(|scope| *scope != pull_scope(repository))
                        .take(MAX_SCOPES)
                        .map(str::to_owned)
                        .collect(),
                })),
                _ => None,
            }
        });
        understood.min_by_key(|challenge| *challenge == Self::Basic)
    }

    /// Whether it holds for its registry's other repositories too.
    pub(super) fn is_general(&self) -> bool {
        !matches!(self, Self::Bearer(realm) if !realm.scopes.is_empty())
    }
}

fn pull_scope(repository: &str) -> String {
    format!("repository:{repository}:pull")
}

impl Realm {
    /// Asks by OAuth 2 if the login has a refresh token and the server knows that way, and else by `GET`.
    async fn ask(
        &self,
        transport: &Transport,
        registry: &str,
        repository: &str,
        login: Option<&Login>,
    ) -> Result<Reply, PullError> {
        let scopes = [&[pull_scope(repository)], self.scopes.as_slice()].concat();
        let service = self.service.as_deref().map(|service| ("service", service));
        let mut call = Call {
            registry,
            method: Method::GET,
            url: self.url.clone(),
            accept: "*/*",
            authorization: None,
            form: None,
        };
        if let Some(token) = login.and_then(|login| login.refresh_token.as_ref()) {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("client_id", "towline")])
                .append_pair("refresh_token", token.expose_secret())
                .append_pair("scope", &scopes.join(" "))
                .extend_pairs(service)
                .finish();
            let post = Call { method: Method::POST, form: Some(form.into()), ..call.clone() };
            let reply = transport.send(post).await?;
            if !matches!(reply.status(), StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
                return Ok(reply);
            }
        }
        call.url
            .query_pairs_mut()
            .extend_pairs(scopes.iter().map(|scope| ("scope", scope)))
            .extend_pairs(service);
        call.authorization = login.map(|login| login.basic.clone());
        transport.send(call).await
    }

    pub(super) async fn token(
        &self,
        transport: &Transport,
        registry: &str,
        repository: &str,
        login: Option<&Login>,
    ) -> Result<Token, PullError> {
        let fetch = async {
            let reply = self.ask(transport, registry, repository, login).await?;
            reply.success().await?.bytes(MAX_TOKEN_REPLY_BYTES).await
        };
        let body = fetch.await.map_err(|error| match error.kind() {
            // An error from the token server says nothing about the image, so it counts as a denial.
            ErrorKind::NotFound | ErrorKind::Invalid => {
                PullError::new(ErrorKind::Denied, error.to_string())
            }
            _ => error,
        });
        let body: Value =
            serde_json::from_slice(&body.map_err(|error| error.context("getting a token"))?)
                .unwrap_or_default();
        let token = ["token", "access_token"]
            .into_iter()
            .find_map(|key| body[key].as_str().filter(|token| !token.is_empty()));
        let token = token.ok_or_else(|| {
            let realm = self.url.host_str().unwrap_or_default();
            PullError::new(
                ErrorKind::Unavailable,
                format!("the token server {realm} answered without a token"),
            )
        })?;
        // The specification makes 60 s both the default lifetime and the shortest.
        let life = body["expires_in"].as_u64().unwrap_or(60).clamp(60, 86_400);
        Ok(Token {
            header: format!("Bearer {token}").into(),
            renew_at: Instant::now() + Duration::from_secs(life - 10),
        })
    }
}

impl Token {
    pub(super) fn header(&self) -> Option<SecretString> {
        (Instant::now() < self.renew_at).then(|| self.header.clone())
    }
}
