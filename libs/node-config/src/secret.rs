//! The few fields that are kept of a Secret or a ConfigMap, since a management cluster holds gigabytes of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use towline_documents::{Budget, Limits};

use crate::Name;
use crate::token::{self, Token};

/// The label that all our Secrets carry, with the value `true`.
pub const PUBLISHED: &str = "towline.dev/published";
pub(crate) const NODE_POOL: &str = "towline.dev/node-pool";
pub(crate) const IGNITION_CA: &str = "ignition-server-ca-cert";
pub(crate) const CLOUD_CONFIGS: [(&str, &str); 2] =
    [("Azure", "azure-cloud-config"), ("OpenStack", "openstack-cloud-config")];
const TUNING: &str = "hypershift.openshift.io/nto-generated-machine-config";
const THEIR_POOL: &str = "hypershift.openshift.io/nodePool";
pub(crate) const CORE: &str = "hypershift.openshift.io/core-ignition-config";

#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Secret {
    pub(crate) docker_config: Option<Arc<[u8]>>,
    /// A kubeconfig's server, empty if it names none. Its credentials are not kept.
    pub(crate) server: Option<String>,
    pub(crate) ignition_ca: Option<Vec<u8>>,
    pub(crate) token: Option<Arc<Token>>,
    pub(crate) published: Option<Arc<Published>>,
}

/// Which of the two Secrets of a published configuration this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// What ignition-server renders from.
    Token,
    /// What a machine boots from.
    UserData,
}

impl Role {
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Token => "token-towline-",
            Self::UserData => "user-data-towline-",
        }
    }

    /// The name of this Secret for a pool and a hash.
    pub fn secret_name(self, pool: &str, hash: &str) -> String {
        format!("{}{pool}-{hash}", self.prefix())
    }
}

/// One of Towline's own Secrets.
#[derive(PartialEq, Eq, Hash)]
pub struct Published {
    /// The Secret.
    pub name: Name,
    /// The NodePool that it was written for.
    pub pool: Name,
    /// Whether it is the token or the user data.
    pub role: Role,
    /// The hash in its name.
    pub hash: String,
    /// Its UID.
    pub uid: String,
    pub(crate) karpenter: bool,
    pub(crate) annotations: BTreeMap<String, String>,
    /// All but the bulky keys, `config` and `payload`.
    pub(crate) data: BTreeMap<String, Vec<u8>>,
    pub(crate) token: Option<Arc<Token>>,
}

impl Published {
    /// Whether it is a token that has not been retired.
    pub fn is_serving(&self) -> bool {
        self.token.as_ref().is_some_and(|token| !token.expiring)
    }

    pub(crate) fn text(&self, key: &str) -> &str {
        self.data.get(key).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

impl Secret {
    /// `None` for a Secret that no pool can use.
    pub(crate) fn read(name: &Name, object: &Value) -> Result<Option<Self>, String> {
        let key =
            |key: &str| match (object["stringData"][key].as_str(), object["data"][key].as_str()) {
                (Some(text), _) => Ok(Some(text.as_bytes().to_vec())),
                (None, Some(encoded)) => {
                    match BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")) {
                        Ok(bytes) => Ok(Some(bytes)),
                        Err(_) => Err(format!("data.{key} is not base64")),
                    }
                }
                (None, None) => Ok(None),
            };
        let string = |name| {
            Ok::<_, String>(String::from_utf8_lossy(&key(name)?.unwrap_or_default()).into_owned())
        };
        let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
        let token = |hash: &str, ours| {
            let time = |value| text(value).parse().ok();
            Ok::<_, String>(Arc::new(Token {
                name: name.clone(),
                hash: hash.to_owned(),
                ours,
                created: time(&metadata["creationTimestamp"])
                    .or_else(|| time(&annotations[token::GENERATED])),
                expiring: !annotations[token::EXPIRY].is_null(),
                config: key("config")?.unwrap_or_default(),
                version: string("release-version")?,
                pull_secret_hash: string(token::PULL_SECRET_HASH)?,
                trust_bundle_hash: string(token::TRUST_BUNDLE_HASH)?,
                settings_hash: string(token::SETTINGS_HASH)?,
            }))
        };

        let mut secret = Self {
            docker_config: key(".dockerconfigjson")?.map(Arc::from),
            server: key("kubeconfig")?.map(|kubeconfig| server(&kubeconfig).unwrap_or_default()),
            ignition_ca: if name.name == IGNITION_CA { key("tls.crt")? } else { None },
            ..Self::default()
        };
        if let Some((pool, role, hash)) = ours(name, metadata) {
            let mut data = BTreeMap::new();
            for (name, _) in entries(&object["data"]).chain(entries(&object["stringData"])) {
                if !matches!(name.as_str(), "config" | "payload") {
                    data.insert(name.clone(), key(name)?.unwrap_or_default());
                }
            }
            secret.published = Some(Arc::new(Published {
                name: name.clone(),
                pool,
                role,
                hash: hash.to_owned(),
                uid: text(&metadata["uid"]).to_owned(),
                karpenter: metadata["labels"]["hypershift.openshift.io/managed-by-karpenter"]
                    == "true",
                annotations: entries(annotations)
                    .map(|(key, value)| (key.clone(), text(value).to_owned()))
                    .collect(),
                data,
                token: (role == Role::Token).then(|| token(hash, true)).transpose()?,
            }));
        } else if let Some((pool, hash)) = token::parse_name(&name.name, "token-") {
            let owner = annotations[THEIR_POOL].as_str().and_then(|owner| owner.rsplit('/').next());
            secret.token =
                owner.is_none_or(|owner| owner == pool).then(|| token(hash, false)).transpose()?;
        }
        Ok((secret != Self::default()).then_some(secret))
    }
}

/// A Secret is ours only if its label, its annotation and its exact name all say so.
fn ours<'a>(name: &'a Name, metadata: &Value) -> Option<(Name, Role, &'a str)> {
    let (namespace, pool) = metadata["annotations"][NODE_POOL].as_str()?.split_once('/')?;
    [Role::Token, Role::UserData].into_iter().find_map(|role| {
        let (named, hash) = token::parse_name(&name.name, role.prefix())?;
        (named == pool && metadata["labels"][PUBLISHED] == "true")
            .then(|| (Name::new(namespace, pool), role, hash))
    })
}

fn server(kubeconfig: &[u8]) -> Option<String> {
    let config = Budget::new(Limits::small(16)).values(kubeconfig).next()?.ok()?;
    let named = |list: &str, name: &Value| {
        config[list].as_array()?.iter().find(|entry| entry["name"] == *name)
    };
    let context = named("contexts", &config["current-context"])?;
    let cluster = named("clusters", &context["context"]["cluster"])?;
    cluster["cluster"]["server"].as_str().map(str::to_owned)
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct ConfigMap {
    pub(crate) config: Box<str>,
    pub(crate) core: bool,
    /// The pool that the Node Tuning Operator wrote it for.
    pub(crate) tunes: Option<Box<str>>,
    pub(crate) trust_bundle_hash: Option<Box<str>>,
    pub(crate) cloud_config_hash: Option<Box<str>>,
}

impl ConfigMap {
    pub(crate) fn read(name: &Name, object: &Value) -> Result<Self, String> {
        let (data, labels) = (&object["data"], &object["metadata"]["labels"]);
        if !(data.is_object() || data.is_null())
            || !(data["config"].is_string() || data["config"].is_null())
        {
            return Err(
                "data.config must be text; write `config: |` and indent the documents under it"
                    .to_owned(),
            );
        }
        if let Some((label, _)) = entries(labels).find(|(_, value)| !value.is_string()) {
            return Err(format!("the label {label} must be a string; put its value in quotes"));
        }
        let cloud_config_hash =
            CLOUD_CONFIGS.iter().any(|(_, known)| *known == name.name).then(|| {
                let sorted: BTreeMap<_, _> = entries(data).collect();
                crate::hash(
                    sorted.into_iter().flat_map(|(key, value)| [key, "\0", text(value), "\0"]),
                )
                .into()
            });
        Ok(Self {
            config: text(&data["config"]).into(),
            core: labels[CORE] == "true",
            tunes: (labels[TUNING] == "true").then(|| text(&labels[THEIR_POOL]).into()),
            trust_bundle_hash: data["ca-bundle.crt"]
                .as_str()
                .map(|bundle| crate::hash([bundle]).into()),
            cloud_config_hash,
        })
    }
}
