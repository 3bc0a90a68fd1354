//! Pull secrets.

use std::{collections::BTreeMap, fmt};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use crate::{Digest, Reference, error::excerpt, reference::canonical_registry};

/// A pull secret that cannot be read. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyringError {
    /// Not JSON.
    #[error("it is not JSON (line {0}); make it with `kubectl create secret docker-registry`")]
    Syntax(usize),
    /// JSON of another shape.
    #[error(
        "it is not a map of registries under \"auths\"; make it with `kubectl create secret docker-registry`"
    )]
    Shape,
    /// One registry's entry is malformed.
    #[error(
        "the entry for {0} needs \"username\" and \"password\", or \"auth\": the base64 of USER:PASSWORD"
    )]
    Entry(String),
}

#[derive(Clone)]
pub(crate) struct Login {
    /// Where it came from, for messages.
    pub(crate) origin: String,
    /// Tells logins apart in caches.
    pub(crate) id: Digest,
    /// The `Authorization` header.
    pub(crate) basic: SecretString,
    pub(crate) refresh_token: Option<SecretString>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Password")]
    password: Option<String>,
    identitytoken: Option<String>,
}

/// The logins of one pull secret.
#[derive(Clone)]
pub struct Keyring(Vec<(String, Login)>);

impl Keyring {
    /// Reads a `.dockerconfigjson` or a legacy `.dockercfg`. `origin` names it in messages, as in `Secret olm/pull`.
    pub fn parse(origin: &str, json: &[u8]) -> Result<Self, KeyringError> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let mut root: Value =
            serde_json::from_slice(json).map_err(|error| KeyringError::Syntax(error.line()))?;
        let entries = root.get_mut("auths").map(Value::take).unwrap_or(root);
        let entries: Option<BTreeMap<String, Entry>> =
            serde_json::from_value(entries).map_err(|_| KeyringError::Shape)?;

        let mut logins = Vec::new();
        for (key, entry) in entries.unwrap_or_default() {
            let scope = scope_of(&key);
            let pair = match entry.auth.filter(|auth| !auth.is_empty()) {
                Some(auth) => STANDARD_NO_PAD
                    .decode(auth.replace(['\r', '\n', '='], ""))
                    .ok()
                    .filter(|pair| pair.contains(&b':'))
                    .ok_or_else(|| KeyringError::Entry(excerpt(&scope)))?,
                None => format!(
                    "{}:{}",
                    entry.username.unwrap_or_default(),
                    entry.password.unwrap_or_default()
                )
                .into(),
            };
            let refresh_token = entry.identitytoken.filter(|token| !token.is_empty());
            // Docker leaves empty entries behind for logins that a credential helper holds.
            if pair == b":" && refresh_token.is_none() {
                continue;
            }
            let basic = SecretString::from(format!("Basic {}", STANDARD.encode(pair)));
            let id = Digest::of(format!("{} {refresh_token:?}", basic.expose_secret()).as_bytes());
            let refresh_token = refresh_token.map(SecretString::from);
            logins.push((scope, Login { origin: origin.to_owned(), id, basic, refresh_token }));
        }
        logins.sort_by_key(|(scope, _)| {
            std::cmp::Reverse((scope.matches('/').count(), !scope.contains('*')))
        });
        Ok(Self(logins))
    }

    /// The logins for `reference`, most specific first.
    pub(crate) fn logins<'a>(
        &'a self,
        reference: &'a Reference,
    ) -> impl Iterator<Item = &'a Login> {
        self.0.iter().filter(|(scope, _)| covers(scope, reference)).map(|(_, login)| login)
    }
}

impl std::hash::Hash for Keyring {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|(scope, login)| (scope, &login.id).hash(state));
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(scope, _)| scope)).finish()
    }
}

/// Keys may be URLs, as in `https://index.docker.io/v1/`.
fn scope_of(key: &str) -> String {
    let key = key
        .trim()
        .trim_start_matches("https://")
        .trim_start_matches("http://")
        .trim_end_matches('/');
    let (host, path) = key.split_at(key.find('/').unwrap_or(key.len()));
    let api = |version| {
        path.strip_prefix(version).filter(|rest: &&str| rest.is_empty() || rest.starts_with('/'))
    };
    format!("{}{}", canonical_registry(host), api("/v1").or_else(|| api("/v2")).unwrap_or(path))
}

/// The kubelet's rule: a `*` stands for part of one label of the host.
fn covers(scope: &str, reference: &Reference) -> bool {
    let (host, path) = scope.split_at(scope.find('/').unwrap_or(scope.len()));
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    let (patterns, labels) = (host.split(['.', ':']), reference.registry().split(['.', ':']));
    patterns.clone().count() == labels.clone().count()
        && patterns.zip(labels).all(label_matches)
        && reference.covered_by(&format!("{}{path}", reference.registry())).is_some()
}
