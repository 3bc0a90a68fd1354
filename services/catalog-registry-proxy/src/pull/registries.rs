//! The mirrors, CAs and image policy in Towline's own settings. They hold for every cluster, beside the cluster's own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use towline_documents::{files_of, read_file};
use towline_oci::{
    Access, Policy, RegistriesConf, RootOfTrust, SignatureRule, SignedIdentity, SigstoreInstance,
    Subject, Trust, check_scope,
};
use towline_proxy_dialer::tls;
use towline_server::settings::list;

const MAX_FILE_BYTES: usize = 2 << 20;

/// The settings under `[catalog.registries]`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySettings {
    /// Files in the format of `registries.conf`, and folders of such files whose names end in `.conf`.
    #[serde(deserialize_with = "list")]
    pub conf: Vec<String>,
    /// PEM files of CAs that are trusted beside the system's.
    #[serde(deserialize_with = "list")]
    pub ca_files: Vec<String>,
    /// Registries that may use any certificate, or plain HTTP.
    #[serde(deserialize_with = "list")]
    pub insecure: Vec<String>,
    /// If any are given, the only scopes whose images may be asked for.
    #[serde(deserialize_with = "list")]
    pub allowed: Vec<String>,
    /// Scopes whose images are refused, and which are not used as mirrors.
    #[serde(deserialize_with = "list")]
    pub blocked: Vec<String>,
    /// Mirrors, for tags and digests alike.
    pub mirrors: Vec<MirrorSettings>,
    /// Who must have signed which images. The most specific scope decides.
    pub signatures: Vec<SignatureSettings>,
}

/// The mirrors of one source.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MirrorSettings {
    /// The scope that is mirrored.
    source: String,
    /// What replaces the source in an image's name, in the order tried.
    #[serde(deserialize_with = "list")]
    mirrors: Vec<String>,
    /// Whether the source is left alone when the mirrors fail.
    #[serde(default)]
    never_contact_source: bool,
}

/// A demand for a sigstore signature.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignatureSettings {
    /// The images that must be signed.
    #[serde(deserialize_with = "list")]
    scopes: Vec<String>,
    /// The signer's PEM public key. Give this, or `issuer` and `subject`.
    public_key_file: Option<PathBuf>,
    /// The OpenID Connect provider at which a signer without a key has logged in.
    issuer: Option<String>,
    /// That signer's email address or URI. A URI that ends in `*` stands for all that start with it.
    subject: Option<String>,
    /// The PEM certificates of a Fulcio of your own. Without them, sigstore's public one is trusted.
    fulcio_ca_file: Option<PathBuf>,
    /// The PEM public key of a Rekor log that must have seen the signature. `fulcio_ca_file` needs it.
    rekor_key_file: Option<PathBuf>,
    /// Whether a signature must name the tag too. `cosign sign` names only the repository.
    #[serde(default)]
    match_tag: bool,
}

/// The settings, with their files read.
pub(super) struct Registries {
    conf: Arc<RegistriesConf>,
    pub(super) trust: Trust,
    pub(super) policy: Policy,
}

impl RegistrySettings {
    /// Reads the files. Any fault is an error, since a policy that is half read would admit too much.
    pub(super) fn load(&self) -> anyhow::Result<Registries> {
        let mut conf = RegistriesConf::default();
        for named in &self.conf {
            let files = files_of(Path::new(named), &["conf"]);
            for path in files.with_context(|| format!("cannot read {named}"))? {
                let file = path.display().to_string();
                let unknown = conf.add_file(&file, &read(&path)?);
                for key in unknown.map_err(|cause| anyhow!("{file} is not valid: {cause}"))? {
                    tracing::warn!(file, key, "an unknown key of registries.conf is ignored");
                }
            }
        }
        for (index, rule) in self.mirrors.iter().enumerate() {
            let origin = format!("catalog.registries.mirrors[{index}]");
            ensure!(!rule.mirrors.is_empty(), "{origin} lists no mirror");
            conf.add_mirrors(&origin, &rule.source, &rule.mirrors, rule.never_contact_source)
                .map_err(|cause| anyhow!("{origin}: {cause}"))?;
        }

        let mut trust = Trust {
            insecure: scopes(&self.insecure, "catalog.registries.insecure")?,
            ..Trust::default()
        };
        trust.insecure.extend(conf.insecure().map(str::to_owned));
        for file in &self.ca_files {
            let pem = read(Path::new(file))?.into_bytes();
            ensure!(tls::roots(&pem).is_ok(), "{file} holds no valid PEM certificate");
            trust.roots.push(pem);
        }

        let rules = self.signatures.iter().enumerate();
        let list_names = ["catalog.registries.allowed", "catalog.registries.blocked"];
        let policy = Policy {
            list_names,
            allowed: scopes(&self.allowed, list_names[0])?,
            blocked: scopes(&self.blocked, list_names[1])?,
            signatures: rules
                .map(|(index, rule)| rule.load(format!("catalog.registries.signatures[{index}]")))
                .collect::<anyhow::Result<_>>()?,
        };
        Ok(Registries { conf: conf.into(), trust, policy })
    }
}

impl SignatureSettings {
    fn load(&self, origin: String) -> anyhow::Result<SignatureRule> {
        ensure!(!self.scopes.is_empty(), "{origin} lists no scope");
        let root = self.root_of_trust().with_context(|| origin.clone())?;
        Ok(SignatureRule {
            scopes: scopes(&self.scopes, &origin)?,
            origin,
            namespaced: false,
            root: Ok(root),
            identity: if self.match_tag {
                SignedIdentity::MatchRepoDigestOrExact
            } else {
                SignedIdentity::MatchRepository
            },
        })
    }

    fn root_of_trust(&self) -> anyhow::Result<RootOfTrust> {
        let [key, ca, rekor_key] =
            [&self.public_key_file, &self.fulcio_ca_file, &self.rekor_key_file].map(|path| {
                path.as_deref().map(|path| read(path).map(String::into_bytes)).transpose()
            });
        let root = match (key?, ca?, rekor_key?, &self.issuer, &self.subject) {
            (Some(key), None, rekor_key, None, None) => RootOfTrust::PublicKey { key, rekor_key },
            (None, ca, rekor_key, Some(issuer), Some(subject)) => RootOfTrust::Fulcio {
                instance: match (ca, rekor_key) {
                    (None, None) => SigstoreInstance::Public,
                    (Some(ca), Some(rekor_key)) => SigstoreInstance::Given { ca, rekor_key },
                    _ => bail!("give both Fulcio's CA and Rekor's key, or neither"),
                },
                issuer: issuer.trim().to_owned(),
                subject: match subject.trim().strip_suffix('*') {
                    Some(start) => Subject::UriPrefix(start.to_owned()),
                    None => Subject::Exact(subject.trim().to_owned()),
                },
            },
            _ => bail!("give either a public key, or an issuer and a subject"),
        };
        root.check().map_err(anyhow::Error::msg)?;
        Ok(root)
    }
}

impl Registries {
    /// Adds the mirrors and the image policy to those of a cluster.
    pub(super) fn restrict(&self, access: &mut Access) {
        access.registries = Arc::clone(&self.conf);
        access.policies.push(self.policy.clone());
    }

    /// Adds the CAs and the insecure registries to those of a cluster.
    pub(super) fn extend(&self, trust: &mut Trust) {
        trust.roots.extend_from_slice(&self.trust.roots);
        trust.insecure.extend_from_slice(&self.trust.insecure);
    }
}

fn scopes(listed: &[String], setting: &str) -> anyhow::Result<Vec<String>> {
    let checked = listed.iter().map(|scope| check_scope(scope).map(|()| scope.trim().to_owned()));
    checked.collect::<Result<_, _>>().map_err(|cause| anyhow!("{setting}: {cause}"))
}

fn read(path: &Path) -> anyhow::Result<String> {
    read_file(path, MAX_FILE_BYTES).with_context(|| format!("cannot read {}", path.display()))
}
