//! Towline's own token and user-data Secrets: which must exist, and the writes that make it so.
//!
//! They lack HyperShift's `nodePool` annotation, so its janitor ignores them, while its ignition-server serves and
//! rotates them. A token's data is shared with ignition-server, so it is patched key by key and never replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::secret::{IGNITION_CA, NODE_POOL};
pub use crate::secret::{PUBLISHED, Published, Role};
use crate::token::{self, Token};
use crate::well_known::RESTORED;
use crate::{Inputs, Name, Parser, Resolved, cluster_settings};

/// The API server's limit on a Secret's data, less room for the small keys.
const MAX_PACKED_BYTES: usize = (1 << 20) - 4096;

/// One write to a Secret. It has no `Debug`, because it holds a token.
pub enum Write {
    /// Create this object.
    Create(Name, Value),
    /// Apply this merge patch.
    Patch(Name, Value),
}

/// Why a pool's Secrets are not written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The published bytes are gone, and what remains does not give the same hash.
    #[error(
        "Secret {0} is gone or unreadable, and the pool's other Secrets do not reproduce its hash; restore it, \
         or accept a new hash by setting spec.mode to Shadow and back to Publish"
    )]
    Lost(Name),
    /// The control plane cannot serve machines yet.
    #[error("{0}; wait for the control plane's ignition-server")]
    NoIgnitionServer(String),
    /// The configuration does not fit in a Secret.
    #[error(
        "the configuration takes {0} bytes when compressed, and a Secret holds 1 MiB; move large files to an image"
    )]
    TooLarge(usize),
}

impl Refusal {
    /// A stable name for conditions.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Lost(_) => "PublishedSecretLost",
            Self::NoIgnitionServer(_) => "IgnitionEndpointMissing",
            Self::TooLarge(_) => "ConfigTooLarge",
        }
    }
}

/// The token that was last published, kept so that a deleted Secret can be restored.
#[derive(Clone)]
pub struct LastPublished(Arc<Token>);

/// What is known of a pool's publication.
#[derive(Clone, Copy)]
pub struct State<'a> {
    /// Our Secrets for the pool.
    pub secrets: &'a [Arc<Published>],
    /// The hash that the NodeConfig's status names.
    pub recorded: Option<&'a str>,
    /// The token from this process's last [`Plan`].
    pub memory: Option<&'a LastPublished>,
}

/// The token and user-data Secrets that a pool should have.
pub struct Plan {
    /// The hash in both names.
    pub hash: String,
    /// What is missing or out of date, in the order in which to write it.
    pub writes: Vec<Write>,
    /// ignition-server's `reason`, once it has tried to render the token.
    pub payload: Option<String>,
    /// What the caller passes in [`State`] the next time.
    pub memory: LastPublished,
}

/// Plans a pool's Secrets. `fresh_token` is used only if a token Secret must be created.
pub fn plan(
    inputs: &Inputs,
    resolved: &Resolved,
    state: State<'_>,
    parser: &Parser,
    fresh_token: &str,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    let boot = Boot::new(inputs)?;
    let secrets: Vec<_> =
        state.secrets.iter().filter(|secret| secret.name.namespace == boot.namespace).collect();
    let mut ours: Vec<_> = secrets.iter().filter_map(|secret| secret.token.as_ref()).collect();
    ours.sort_by_key(|token| std::cmp::Reverse(token.created));
    ours.extend(state.memory.map(|memory| &memory.0));

    // Machines made from our Secrets run our text, so it is preferred to HyperShift's text of the same meaning.
    let mut candidates = ours
        .iter()
        .filter(|token| state.recorded.map_or(!token.expiring, |hash| token.hash == hash));
    let current = candidates
        .find_map(|token| Some((&***token, resolved.content.match_token(token, parser).ok()?)));
    let theirs = inputs.live().into_iter().chain(&inputs.tokens).filter(|token| !token.ours);
    let first = current.as_ref().map(|(token, stored)| (*token, stored));
    let rendering = resolved.content.render(
        &resolved.context,
        first,
        ours.iter().copied().chain(theirs),
        parser,
    );
    let hash = rendering.config_version_hash;
    if let Some(recorded) = state.recorded.filter(|recorded| current.is_none() && *recorded != hash)
    {
        return Err(Refusal::Lost(boot.name(Role::Token, recorded)));
    }

    let name = boot.name(Role::Token, &hash);
    let existing = secrets.iter().find(|secret| secret.name == name);
    let intact = existing.and_then(|secret| secret.token.clone());
    let intact =
        intact.filter(|token| token.config().is_ok_and(|config| config == rendering.config));
    let mut annotations = json!({
        "hypershift.openshift.io/ignition-config": "true",
        "hypershift.openshift.io/node-pool-upgrade-type": inputs.pool.spec.management.upgrade_type,
    });
    if inputs.cluster.as_ref().is_some_and(|cluster| cluster.annotations().contains_key(RESTORED)) {
        annotations["hypershift.openshift.io/ignition-reached"] = "True".into();
    }
    let mut data = checks(inputs, resolved);
    let token = if let Some(token) = intact {
        token
    } else {
        let config = token::pack(&rendering.config, resolved.checks.base64_config);
        if config.len() > MAX_PACKED_BYTES {
            return Err(Refusal::TooLarge(config.len()));
        }
        data.insert("config", config.clone());
        data.insert("release", inputs.pool.spec.release.image.clone().into_bytes());
        data.insert("release-version", resolved.version.clone().into_bytes());
        data.insert("os-stream", resolved.checks.os_stream.clone().into_bytes());
        Arc::new(Token {
            name: name.clone(),
            hash: hash.clone(),
            ours: true,
            config,
            ..Token::default()
        })
    };
    let value = existing
        .map(|secret| secret.text("token"))
        .filter(|value| !value.is_empty())
        .unwrap_or_else(|| {
            data.insert("token", fresh_token.into());
            annotations[token::GENERATED] = format!("{now:.0}").into();
            fresh_token
        });
    if existing.is_some() {
        annotations[token::EXPIRY] = Value::Null;
    }

    let mut writes = Vec::from_iter(boot.write(name, existing.copied(), annotations, data));
    writes.extend(boot.user_data(&hash, value, state.secrets));
    writes.extend(boot.follow(state.secrets, |other| other != hash, None));
    let payload =
        existing.map(|secret| secret.text("reason").to_owned()).filter(|reason| !reason.is_empty());
    Ok(Plan { hash, writes, payload, memory: LastPublished(token) })
}

/// The writes that keep user data in step with rotated tokens while a pool cannot be resolved or is refused.
pub fn follow_rotation(inputs: &Inputs, state: State<'_>) -> Vec<Write> {
    Boot::new(inputs)
        .map(|boot| boot.follow(state.secrets, |_| true, state.recorded))
        .unwrap_or_default()
}

/// The four hashes by which ignition-server checks its own copies. A stale one would stop machines from booting.
fn checks(inputs: &Inputs, resolved: &Resolved) -> BTreeMap<&'static str, Vec<u8>> {
    let checks = &resolved.checks;
    // The settings hash on HyperShift's current token is preferred, because HyperShift can encode every field.
    let current =
        |token: &&Arc<Token>| !token.ours && token.hash == resolved.rendering.config_version_hash;
    let theirs = inputs
        .tokens
        .iter()
        .find(current)
        .filter(|token| !token.expiring && !token.settings_hash.is_empty());
    let settings =
        theirs.map(|token| token.settings_hash.as_str()).or(checks.settings_hash.as_deref());
    let cloud = inputs.cloud_config.as_ref().and_then(|map| map.cloud_config_hash.as_deref());
    BTreeMap::from([
        (token::PULL_SECRET_HASH, checks.pull_secret_hash.as_str().into()),
        (token::TRUST_BUNDLE_HASH, checks.trust_bundle_hash.as_str().into()),
        (token::SETTINGS_HASH, settings.unwrap_or_default().into()),
        ("cloud-config-hash", cloud.unwrap_or_default().into()),
    ])
}

/// What a machine needs to find and trust its ignition-server.
struct Boot {
    pool: Name,
    namespace: String,
    endpoint: String,
    ca: String,
    proxy: Option<Value>,
}

impl Boot {
    fn new(inputs: &Inputs) -> Result<Self, Refusal> {
        let (pool, namespace) = (inputs.name(), inputs.control_plane());
        let unserved = || {
            let cluster = pool.sibling(&inputs.pool.spec.cluster_name);
            Refusal::NoIgnitionServer(format!(
                "HostedCluster {cluster} has no host in status.ignitionEndpoint"
            ))
        };
        let cluster = inputs.cluster.as_deref().ok_or_else(unserved)?;
        let endpoint = cluster.status.as_ref().map(|status| status.ignition_endpoint.clone());
        let endpoint = endpoint.filter(|host| {
            !host.is_empty()
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._:[]".contains(&b))
        });
        let endpoint = endpoint.ok_or_else(unserved)?;
        let ca = inputs.ignition_ca.as_ref().and_then(|secret| secret.ignition_ca.as_ref());
        let ca = ca.ok_or_else(|| {
            Refusal::NoIgnitionServer(format!("Secret {namespace}/{IGNITION_CA} has no tls.crt"))
        })?;

        let no_proxy = cluster_settings::no_proxy(cluster);
        let proxy = (!no_proxy.is_empty()).then(|| {
            let urls = ["httpProxy", "httpsProxy"]
                .map(|field| (field, cluster_settings::proxy(cluster, field)));
            let urls = urls
                .into_iter()
                .filter(|(_, url)| !url.is_empty())
                .map(|(field, url)| (field, url.into()));
            urls.chain([("noProxy", Value::from(no_proxy))]).collect()
        });
        Ok(Self { ca: BASE64_STANDARD.encode(ca), pool, namespace, endpoint, proxy })
    }

    fn name(&self, role: Role, hash: &str) -> Name {
        Name::new(&self.namespace, role.secret_name(&self.pool.name, hash))
    }

    /// Updates user data after its token has rotated. That includes older user data, which a MachineSet may still use.
    fn follow(
        &self,
        secrets: &[Arc<Published>],
        wanted: impl Fn(&str) -> bool,
        current: Option<&str>,
    ) -> Vec<Write> {
        let tokens =
            secrets.iter().filter(|secret| secret.name == self.name(Role::Token, &secret.hash));
        let paired = |hash: &str| {
            secrets.iter().any(|secret| secret.name == self.name(Role::UserData, hash))
        };
        tokens
            .filter(|token| {
                wanted(&token.hash) && (paired(&token.hash) || current == Some(&token.hash))
            })
            .filter(|token| !token.text("token").is_empty())
            .filter_map(|token| self.user_data(&token.hash, token.text("token"), secrets))
            .collect()
    }

    fn user_data(&self, hash: &str, token: &str, secrets: &[Arc<Published>]) -> Option<Write> {
        // ignition-server marks the Secret `token-<name>-<hash>` as reached, taking both from these headers.
        let headers = [
            ("Authorization", format!("Bearer {}", BASE64_STANDARD.encode(token))),
            ("NodePool", format!("{}/towline-{}", self.pool.namespace, self.pool.name)),
            ("TargetConfigVersionHash", hash.to_owned()),
        ];
        let headers = headers.map(|(name, value)| json!({"name": name, "value": value}));
        let mut ignition = json!({
            "config": {"merge": [{"httpHeaders": headers, "source": format!("https://{}/ignition", self.endpoint)}]},
            "security": {"tls": {"certificateAuthorities": [{"source": format!("data:text/plain;base64,{}", self.ca)}]}},
            "version": "3.2.0",
        });
        if let Some(proxy) = &self.proxy {
            ignition["proxy"] = proxy.clone();
        }
        let mut value = json!({"ignition": ignition});
        value.sort_all_objects();
        let data = BTreeMap::from([
            ("disableTemplating", b"dHJ1ZQ==".to_vec()),
            ("value", value.to_string().into_bytes()),
        ]);
        let name = self.name(Role::UserData, hash);
        let existing = secrets.iter().find(|secret| secret.name == name);
        self.write(name, existing, json!({}), data)
    }

    /// The write, if one is needed, that gives a Secret these annotations and keys. A null annotation is removed.
    fn write(
        &self,
        name: Name,
        existing: Option<&Arc<Published>>,
        mut annotations: Value,
        mut data: BTreeMap<&str, Vec<u8>>,
    ) -> Option<Write> {
        let encode = |data: BTreeMap<&str, Vec<u8>>| -> Value {
            data.into_iter().map(|(key, bytes)| (key, BASE64_STANDARD.encode(bytes))).collect()
        };
        let Some(secret) = existing else {
            annotations[NODE_POOL] = self.pool.to_string().into();
            let labels = json!({PUBLISHED: "true", "app.kubernetes.io/managed-by": "towline"});
            let metadata = json!({"namespace": name.namespace, "name": name.name, "labels": labels, "annotations": annotations});
            let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encode(data)});
            return Some(Write::Create(name, object));
        };
        let stale = annotations.as_object_mut()?;
        stale
            .retain(|key, value| secret.annotations.get(key).map(String::as_str) != value.as_str());
        data.retain(|key, bytes| {
            secret.data.get(*key).map_or(&[][..], Vec::as_slice) != bytes.as_slice()
        });
        (!stale.is_empty() || !data.is_empty()).then(|| {
            Write::Patch(name, json!({"metadata": {"uid": secret.uid, "annotations": annotations}, "data": encode(data)}))
        })
    }
}
