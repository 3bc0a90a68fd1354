//! Reads from the cluster the pull secrets, mirrors, CAs, proxies and image policy that a node would use.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::{Api, Resource, ResourceExt};
use lru::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use towline_controller::{Failure, ObjectKey, Reads, Scope, Store, UNTRACKED, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::olm::CatalogSource;
use towline_oci::{Access, Client, ErrorKind, Keyring, Policy, PullError, SignatureRule, Trust};
use towline_proxy_dialer::{Proxy, ProxyRules, tls};

use super::node_settings::{CONFIG, NodeSettings, kind, singleton};
use super::openshift::{signature_rule, text};
use super::shared::Shared;
use super::trust::{self, CONFIG_NAMESPACE, INTERNAL_REGISTRY};

/// OpenShift links a login for its internal registry to every ServiceAccount, and every namespace has this one.
const ACCOUNT: &str = "default";
/// The types that a kubelet reads, and the key of each.
const SECRET_TYPES: [(&str, &str); 2] = [
    ("kubernetes.io/dockerconfigjson", ".dockerconfigjson"),
    ("kubernetes.io/dockercfg", ".dockercfg"),
];
const MAX_SECRETS: usize = 32;
const MAX_KEYRINGS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
pub(super) const READY_LIMIT: Duration = Duration::from_secs(20);

/// Who names a pull secret.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NamedBy {
    Catalog,
    Account,
    Settings,
}

pub(crate) struct Pullers {
    guest: Arc<ManagedCluster>,
    shared: Arc<Shared>,
    nodes: NodeSettings,
    namespace_policies: Store<DynamicObject>,
    proxy: Store<DynamicObject>,
    /// The ConfigMaps that may hold CAs.
    config_maps: Vec<Store<ConfigMap>>,
    /// The ServiceAccounts named [`ACCOUNT`] that have pull secrets.
    accounts: Store<ServiceAccount>,
    /// Only metadata is cached. A Secret's data is read when a pull needs it.
    secrets: [Store<PartialObjectMeta<Secret>>; 2],
    /// The parsed pull secrets, by UID and resourceVersion.
    keyrings: Mutex<LruCache<String, Result<Keyring, String>>>,
    /// The client holds connections and tokens, so it is kept until the hash of its CAs and proxies changes.
    client: Mutex<Option<(u64, Client)>>,
}

/// The cluster's CAs and proxies.
struct View {
    trust: Trust,
    unusable_cas: Vec<String>,
    /// `httpsProxy`, `httpProxy` and `noProxy`.
    proxies: [String; 3],
    hash: u64,
}

/// Everything that a pull for one catalog needs.
pub(crate) struct Puller {
    pub(crate) client: Client,
    pub(crate) access: Access,
    /// A hash of all that can affect the outcome of a pull.
    pub(crate) hash: u64,
    /// The same hash without the ServiceAccount's logins, which OpenShift renews often.
    pub(crate) settings_hash: u64,
    unusable_secrets: Vec<String>,
    unusable_cas: Vec<String>,
}

impl Puller {
    /// A puller whose only settings are `access`.
    pub(super) fn new(client: Client, access: Access) -> Self {
        let (hash, (unusable_secrets, unusable_cas)) = (hash_of(&access), Default::default());
        Self { client, access, hash, settings_hash: hash, unusable_secrets, unusable_cas }
    }

    /// The error, and what is wrong with the pull secrets or the CAs if that may be its cause.
    pub(crate) fn explain(&self, error: &PullError) -> String {
        let mut parts = vec![error.to_string()];
        match error.kind() {
            ErrorKind::Denied | ErrorKind::NotFound => {
                parts.extend_from_slice(&self.unusable_secrets)
            }
            ErrorKind::Unreachable => parts.extend(self.unusable_cas.iter().take(3).cloned()),
            _ => {}
        }
        parts.join("; ")
    }
}

fn key(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey { namespace: namespace.to_owned(), name: name.to_owned() }
}

fn spec(object: &DynamicObject) -> &Value {
    &object.data["spec"]
}

impl Pullers {
    pub(super) fn start(
        guest: &Arc<ManagedCluster>,
        shared: &Arc<Shared>,
        changed: &watch::Sender<()>,
    ) -> Self {
        fn follow<K>(
            guest: &ManagedCluster,
            watch: Watch<K>,
            changed: &watch::Sender<()>,
        ) -> Store<K>
        where
            K: Resource<DynamicType: Send + Sync>
                + Serialize
                + DeserializeOwned
                + Send
                + Sync
                + 'static,
        {
            // This also drops the annotation into which `kubectl apply` copies a Secret's data.
            let (store, changed) = (guest.watch(watch.metadata_keys(&[])), changed.clone());
            store.on_metadata(move |_, _| changed.send_replace(()));
            store
        }
        let config = |watch| follow(guest, watch, changed);
        let secrets = SECRET_TYPES
            .map(|(kind, _)| follow(guest, Watch::all().fields(format!("type={kind}")), changed));
        let accounts = Watch::all().name(ACCOUNT).shape(|account: &mut ServiceAccount| {
            account.secrets = None;
            account.image_pull_secrets.is_some()
        });
        let config_maps = INTERNAL_REGISTRY
            .map(|(namespace, name)| Watch::all().namespace(namespace).name(name))
            .into_iter()
            .chain([Watch::all().namespace(CONFIG_NAMESPACE)]);

        let cluster = Self {
            guest: Arc::clone(guest),
            shared: Arc::clone(shared),
            nodes: NodeSettings::start(config),
            namespace_policies: config(kind(CONFIG, "v1", "ImagePolicy")),
            proxy: config(kind(CONFIG, "v1", "Proxy").name("cluster")),
            config_maps: config_maps.map(|watch| follow(guest, watch, changed)).collect(),
            accounts: follow(guest, accounts, changed),

            secrets,
            keyrings: Mutex::new(LruCache::sparse(MAX_KEYRINGS)),
            client: Mutex::default(),
        };
        changed.send_replace(());
        cluster
    }

    pub(crate) async fn ready(&self, read: &Reads) {
        tokio::join!(self.nodes.ready(), self.namespace_policies.ready(), self.proxy.ready());
        join_all(self.secrets.iter().map(Store::ready)).await;
        join_all(self.config_maps.iter().map(Store::ready)).await;
        self.accounts.ready().await;
        self.shared.node_pools.ready(read).await;
    }

    /// For each CatalogSource, a hash of all that can affect the outcome of its pulls.
    pub(super) fn hashes(&self, sources: &[Arc<CatalogSource>]) -> HashMap<ObjectKey, u64> {
        let shared = hash_of(&(
            self.view(UNTRACKED).hash,
            self.nodes.access(UNTRACKED, Vec::new()),
            self.shared.node_pools.of(UNTRACKED, &self.guest.id),
        ));
        let hash = |source: &Arc<CatalogSource>| {
            let names = self.secret_names(UNTRACKED, source);
            let versions: Vec<_> =
                names.iter().map(|(name, _)| self.version(UNTRACKED, name)).collect();
            (
                ObjectKey::of(&source.metadata),
                hash_of(&(&shared, self.namespace_rules(UNTRACKED, source), versions)),
            )
        };
        sources.iter().map(hash).collect()
    }

    pub(crate) async fn puller(
        &self,
        read: &Reads,
        source: &CatalogSource,
    ) -> Result<Puller, String> {
        tokio::time::timeout(READY_LIMIT, self.ready(read)).await.map_err(|_| {
            "the cluster's pull secrets, mirrors and image policy cannot be read; Towline's log names the watch that fails"
        })?;
        let view = self.view(read);
        let mut access = self.nodes.access(read, self.namespace_rules(read, source));
        self.shared.registries.restrict(&mut access);
        if let Some(pools) = self.shared.node_pools.of(read, &self.guest.id) {
            if let Some(why) = &pools.unreadable {
                return Err(format!("the nodes' image policy is not known, because {why}"));
            }
            access.mirrors.extend_from_slice(&pools.mirrors);
            access
                .policies
                .push(Policy { signatures: pools.signatures.clone(), ..Policy::default() });
        }
        let mut settings_hash = hash_of(&(view.hash, &access));
        let mut unusable_secrets = Vec::new();
        for (name, named_by) in self.secret_names(read, source) {
            match self.keyring(read, &name).await? {
                Some(Ok(keyring)) => {
                    if named_by != NamedBy::Account {
                        settings_hash = hash_of(&(settings_hash, &keyring));
                    }
                    access.keyrings.push(keyring);
                }
                Some(Err(why)) => unusable_secrets.push(why),
                None if named_by != NamedBy::Catalog => {}
                None => unusable_secrets
                    .push(format!("Secret {name} is absent, or not of type {}", SECRET_TYPES[0].0)),
            }
        }
        Ok(Puller {
            client: self.client(&view),
            hash: hash_of(&(view.hash, &access)),
            settings_hash,
            access,
            unusable_secrets,
            unusable_cas: view.unusable_cas,
        })
    }

    /// The pull secrets for a catalog and its bundles, in the order in which they are tried.
    fn secret_names(&self, read: &Reads, source: &CatalogSource) -> Vec<(ObjectKey, NamedBy)> {
        let namespace = source.namespace().unwrap_or_default();
        let account = self.accounts.get(read, &namespace, ACCOUNT);
        let linked = account.iter().flat_map(|account| account.image_pull_secrets.iter().flatten());
        let linked =
            linked.map(|secret| &secret.name).filter(|name| !source.spec.secrets.contains(name));
        let global = self.shared.settings.global_pull_secrets.iter();
        let global = global.filter_map(|name| name.split_once('/'));
        let own = source.spec.secrets.iter().filter(|name| !name.is_empty());
        let own = own.take(MAX_SECRETS).map(|name| (name, NamedBy::Catalog));
        own.chain(linked.take(MAX_SECRETS).map(|name| (name, NamedBy::Account)))
            .map(|(name, named_by)| (key(&namespace, name), named_by))
            .chain(global.map(|(namespace, name)| (key(namespace, name), NamedBy::Settings)))
            .collect()
    }

    fn version(&self, read: &Reads, ObjectKey { namespace, name }: &ObjectKey) -> Option<String> {
        let version = |secret: &PartialObjectMeta<Secret>| {
            Some(format!("{} {}", secret.uid()?, secret.resource_version()?))
        };
        self.secrets
            .iter()
            .find_map(|store| store.pick(read, Scope::Object(namespace, name), version).pop())
    }

    /// `None` if there is no such pull secret; an inner `Err` if it is malformed.
    async fn keyring(
        &self,
        read: &Reads,
        name: &ObjectKey,
    ) -> Result<Option<Result<Keyring, String>>, String> {
        let Some(version) = self.version(read, name) else { return Ok(None) };
        if let Some(known) = self.keyrings.lock().get(&version) {
            return Ok(Some(known.clone()));
        }
        let origin = format!("Secret {name}");
        let secret = Api::<Secret>::namespaced(self.guest.client.clone(), &name.namespace)
            .get_opt(&name.name)
            .await;
        let secret = secret.map_err(|error| match error {
            // Its text may quote the data.
            kube::Error::SerdeError(_) => format!("{origin} cannot be decoded"),
            other => format!("cannot read {origin}: {}", Failure::from(other)),
        })?;
        let Some(data) = secret.and_then(|secret| secret.data) else { return Ok(None) };
        let json =
            SECRET_TYPES.iter().find_map(|(_, key)| data.get(*key)).map_or(&[][..], |json| &json.0);
        let keyring =
            Keyring::parse(&origin, json).map_err(|error| format!("{origin} is unusable: {error}"));
        self.keyrings.lock().put(version, keyring.clone());
        Ok(Some(keyring))
    }

    /// OLM unpacks bundles in their catalog's namespace, so that is the namespace whose policies count.
    fn namespace_rules(&self, read: &Reads, source: &CatalogSource) -> Vec<SignatureRule> {
        let namespace = source.namespace().unwrap_or_default();
        let rule = |policy: &Arc<DynamicObject>| {
            let origin = format!("ImagePolicy {namespace}/{}", policy.name_any());
            signature_rule(origin, true, spec(policy))
        };
        self.namespace_policies.in_namespace(read, &namespace).iter().map(rule).collect()
    }

    fn view(&self, read: &Reads) -> View {
        let (image, proxy) = (self.nodes.image(read), singleton(&self.proxy, read));
        let (mut trust, unusable_cas) = trust::read(&image, &proxy, |namespace, name| {
            self.config_maps.iter().find_map(|store| store.get(read, namespace, name))
        });
        self.shared.registries.extend(&mut trust);
        // The status is what nodes use: it adds the cluster's own networks to noProxy.
        let proxies = ["httpsProxy", "httpProxy", "noProxy"].map(|field| {
            let accepted = text(&proxy["status"][field]);
            if accepted.is_empty() { text(&proxy["spec"][field]) } else { accepted }.to_owned()
        });
        let hash = hash_of(&(&trust, &unusable_cas, &proxies));
        View { trust, unusable_cas, proxies, hash }
    }

    fn client(&self, view: &View) -> Client {
        let hash = hash_of(&(&view.trust, &view.proxies));
        let mut kept = self.client.lock();
        if let Some((_, client)) = kept.as_ref().filter(|(made_for, _)| *made_for == hash) {
            return client.clone();
        }
        let proxy = |field: &str, url: &str| {
            let proxy = (!url.is_empty()).then(|| Proxy::parse(url))?;
            let proxy = proxy.map_err(|error| format!("{field} of the cluster's Proxy: {error}"));
            let roots = view.trust.roots.clone();
            Some(proxy.map(|proxy| {
                proxy.with_tls(Arc::new(move || {
                    let config = tls::system_roots_with(&roots)
                        .and_then(|roots| tls::client_config(roots, None));
                    config.map(Arc::new).map_err(|error| format!("its trustedCA: {error}"))
                }))
            }))
        };
        let [https, http, no_proxy] = &view.proxies;
        let rules =
            ProxyRules::with_faults(proxy("httpsProxy", https), proxy("httpProxy", http), no_proxy);
        let dialer = self.guest.registry_dialer.clone().with_cluster_proxies(rules);
        let limits = self.shared.settings.limits();
        let client = Client::new(&self.guest.id, dialer, view.trust.clone(), limits);
        *kept = Some((hash, client.clone()));
        client
    }
}

pub(crate) fn hash_of(value: &impl std::hash::Hash) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    value.hash(&mut hasher);
    std::hash::Hasher::finish(&hasher)
}

#[cfg(test)]
mod tests {
    use kube::api::{ApiResource, GroupVersionKind};

    use super::*;

    /// A watch of a wrong plural would look like a cluster that has no image policy.
    #[test]
    fn kube_derives_the_plurals_that_openshift_serves() {
        for (kind, plural) in [
            ("ImageDigestMirrorSet", "imagedigestmirrorsets"),
            ("ImageTagMirrorSet", "imagetagmirrorsets"),
            ("ImageContentSourcePolicy", "imagecontentsourcepolicies"),
            ("ClusterImagePolicy", "clusterimagepolicies"),
            ("ImagePolicy", "imagepolicies"),
            ("Image", "images"),
            ("Proxy", "proxies"),
        ] {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(CONFIG, "v1", kind));
            assert_eq!(resource.plural, plural);
        }
    }
}
