//! Pull secrets.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use towline_documents::read_text;

use crate::error::excerpt;
use crate::reference::canonical_registry;
use crate::{Digest, Reference};

/// A Secret holds 1 MiB, which can grow when it is converted from UTF-16.
const MAX_SECRET_BYTES: usize = 2 << 20;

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

impl Login {
    /// Returns `None` for an entry that is malformed, or that Docker left empty for a credential helper.
    fn of(origin: &str, entry: &Value) -> Option<Self> {
        let text =
            |name| field(entry, name).and_then(Value::as_str).filter(|text| !text.is_empty());
        let decode = |auth: &str| STANDARD_NO_PAD.decode(auth.replace(['\r', '\n', '='], "")).ok();
        let refresh_token = text("identitytoken");
        let pair = text("auth").and_then(decode).filter(|pair| pair.contains(&b':'));
        let pair = pair.unwrap_or_else(|| {
            let [user, password] =
                ["username", "password"].map(|name| text(name).unwrap_or_default());
            format!("{user}:{password}").into()
        });
        if pair == b":" && refresh_token.is_none() {
            return None;
        }
        let basic = SecretString::from(format!("Basic {}", STANDARD.encode(pair)));
        let id = Digest::of(format!("{} {refresh_token:?}", basic.expose_secret()).as_bytes());
        let refresh_token = refresh_token.map(SecretString::from);
        Some(Self { origin: origin.to_owned(), id, basic, refresh_token })
    }
}

/// The kubelet is written in Go, which matches the keys of JSON in any case.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut fields = object.as_object()?.iter();
    object.get(name).or_else(|| Some(fields.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1))
}

/// The logins of one pull secret.
#[derive(Clone)]
pub struct Keyring {
    origin: String,
    /// The logins with their scopes, the most specific first.
    logins: Vec<(String, Login)>,
    /// The scopes of the entries that hold no login.
    unusable: Vec<String>,
}

impl Keyring {
    /// Reads a `.dockerconfigjson` or a legacy `.dockercfg`. `origin` names it in messages, as in `Secret olm/pull`.
    ///
    /// A malformed entry is left out. It is named if a pull from its registry is denied.
    pub fn parse(origin: &str, json: &[u8]) -> Result<Self, KeyringError> {
        let json = read_text(json, MAX_SECRET_BYTES).map_err(|error| match error {
            towline_documents::Error::Encoding(line) => KeyringError::Syntax(line),
            _ => KeyringError::Shape,
        })?;
        let root: Value =
            serde_json::from_str(&json).map_err(|error| KeyringError::Syntax(error.line()))?;
        let entries = match field(&root, "auths").unwrap_or(&root) {
            Value::Object(entries) => Some(entries),
            Value::Null => None,
            _ => return Err(KeyringError::Shape),
        };
        let (mut logins, mut unusable) = (Vec::new(), Vec::new());
        for (key, entry) in entries.into_iter().flatten() {
            match Login::of(origin, entry) {
                Some(login) => logins.push((scope_of(key), login)),
                None => unusable.push(scope_of(key)),
            }
        }
        logins.sort_by_key(|(scope, _)| {
            std::cmp::Reverse((scope.matches('/').count(), !scope.contains('*')))
        });
        Ok(Self { origin: origin.to_owned(), logins, unusable })
    }

    /// The logins for `reference`, most specific first.
    pub(crate) fn logins<'a>(
        &'a self,
        reference: &'a Reference,
    ) -> impl Iterator<Item = &'a Login> {
        self.logins.iter().filter(|(scope, _)| covers(scope, reference)).map(|(_, login)| login)
    }

    /// Names an entry that is meant for `reference` and holds no login.
    pub(crate) fn unusable_entry(&self, reference: &Reference) -> Option<String> {
        let scope = self.unusable.iter().find(|scope| covers(scope, reference))?;
        Some(format!(
            "the entry for {} in {} needs \"username\" and \"password\", or \"auth\": the base64 of USER:PASSWORD",
            excerpt(scope),
            self.origin
        ))
    }
}

impl std::hash::Hash for Keyring {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.logins.iter().for_each(|(scope, login)| (scope, &login.id).hash(state));
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.logins.iter().map(|(scope, _)| scope)).finish()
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
