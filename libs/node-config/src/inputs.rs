//! Everything in the cluster that one pool's configuration depends on, as of one moment.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use towline_kube_types::hypershift::{HostedCluster, NodePool};

use crate::cluster_settings::uses_shared_ingress;
use crate::objects::{Body, control_plane_of};
use crate::secret::{CLOUD_CONFIGS, ConfigMap, IGNITION_CA, Role, Secret};
use crate::token::{self, Token};
use crate::well_known::{FINISHED_HASH, ROLLOUT_CONFIG};
use crate::{Kind, Name, Objects, Operator, Overrides};

/// One pool's inputs.
#[derive(Clone, PartialEq)]
pub struct Inputs {
    pub(crate) pool: Arc<NodePool>,
    pub(crate) cluster: Option<Arc<HostedCluster>>,
    pub(crate) operator: Operator,
    pub(crate) pull_secret: Option<Arc<Secret>>,
    pub(crate) kubeconfig: Option<Arc<Secret>>,
    pub(crate) ignition_ca: Option<Arc<Secret>>,
    pub(crate) trust_bundle: Option<Arc<ConfigMap>>,
    pub(crate) cloud_config: Option<Arc<ConfigMap>>,
    pub(crate) router: Option<Box<str>>,
    pub(crate) user: Vec<(Name, Option<Arc<ConfigMap>>)>,
    /// Core and tuning ConfigMaps.
    pub(crate) generated: Vec<(Name, Arc<ConfigMap>)>,
    /// The pool's token Secrets: HyperShift's before ours, and within each group the newest first.
    pub(crate) tokens: Vec<Arc<Token>>,
    /// The hash that the pool's MachineDeployment or MachineSet names, and whether it is in a Secret of ours.
    pub(crate) named: Option<(String, bool)>,
}

/// A set of objects that should hold one NodePool, and does not.
#[derive(Debug, thiserror::Error)]
#[error("there must be exactly one NodePool among the objects, and there are {0}")]
pub struct NotOnePool(usize);

fn machines(pool: &NodePool) -> u32 {
    let existing = pool.status.as_ref().map(|status| status.replicas).filter(|count| *count > 0);
    existing.or(pool.spec.replicas).unwrap_or(0)
}

impl Objects {
    /// A pool's inputs, if it exists. `settings` stand in for what the operator's Deployment does not show.
    pub fn inputs(&self, name: &Name, settings: &Operator) -> Option<Inputs> {
        let pool = self.pool(name)?.clone();
        let hosted = Name::new(control_plane_of(&pool), &name.name);
        let cluster = self.cluster(&name.sibling(&pool.spec.cluster_name)).cloned();
        let spec = cluster.as_ref().map(|cluster| &cluster.spec);
        let status = cluster.as_ref().and_then(|cluster| cluster.status.as_ref());
        let singleton = |kind: Kind| self.get(kind, &kind.singleton()?);

        let mut operator = match singleton(Kind::Deployment) {
            Some(Body::Operator(deployed)) => settings.deployed(deployed),
            _ => settings.clone(),
        };
        let shared = cluster.as_deref().is_some_and(uses_shared_ingress);
        if !shared {
            // These are cleared so that a new default image does not affect a pool that cannot use it.
            operator.shared_ingress_image.clear();
            operator.built_in_image.clear();
        }

        let tuned = spec
            .is_none_or(|spec| !spec.capabilities.disabled.iter().any(|name| name == "NodeTuning"));
        let generated = self.within(Kind::ConfigMap, &hosted.namespace, "").filter_map(
            |(key, body)| match body {
                Body::ConfigMap(map)
                    if map.core || tuned && map.tunes.as_deref() == Some(&name.name) =>
                {
                    Some((key.clone(), map.clone()))
                }
                _ => None,
            },
        );
        let cloud = CLOUD_CONFIGS
            .iter()
            .find(|(platform, _)| spec.is_some_and(|spec| spec.platform.r#type == *platform));
        let user = pool.spec.config.iter().map(|config| name.sibling(&config.name));

        Some(Inputs {
            operator,
            pull_secret: spec
                .and_then(|spec| self.secret(&name.sibling(&spec.pull_secret.name)))
                .cloned(),
            kubeconfig: status
                .and_then(|status| self.secret(&name.sibling(&status.kubeconfig.name)))
                .cloned(),
            ignition_ca: self.secret(&hosted.sibling(IGNITION_CA)).cloned(),
            trust_bundle: spec
                .and_then(|spec| self.config_map(&name.sibling(&spec.additional_trust_bundle.name)))
                .cloned(),
            cloud_config: cloud.and_then(|(_, map)| self.config_map(&hosted.sibling(map))).cloned(),
            router: match singleton(Kind::Service) {
                Some(Body::Router(ip)) if shared => Some(ip.clone()),
                _ => None,
            },
            user: user.map(|name| (name.clone(), self.config_map(&name).cloned())).collect(),
            generated: generated.collect(),
            tokens: self.tokens(name, &hosted.namespace),
            named: self.named(&pool, &hosted),
            cluster,
            pool,
        })
    }

    /// The inputs of the one pool that there is.
    pub fn only_pool(&self, settings: &Operator) -> Result<Inputs, NotOnePool> {
        let pools: Vec<_> = self.names(Kind::NodePool).collect();
        let inputs = if let [pool] = pools[..] { self.inputs(pool, settings) } else { None };
        inputs.ok_or(NotOnePool(pools.len()))
    }

    /// Whether the pool and its HostedCluster are here just as they are in `inputs`.
    pub fn agrees_with(&self, inputs: &Inputs) -> bool {
        let name = inputs.name();
        self.pool(&name) == Some(&inputs.pool)
            && self.cluster(&name.sibling(&inputs.pool.spec.cluster_name))
                == inputs.cluster.as_ref()
    }

    /// As [`Inputs::machines`], for a pool that may not exist.
    pub fn machines(&self, pool: &Name) -> u32 {
        self.pool(pool).map_or(0, |pool| machines(pool))
    }

    fn tokens(&self, pool: &Name, namespace: &str) -> Vec<Arc<Token>> {
        let prefix = format!("token-{}-", pool.name);
        let theirs =
            self.within(Kind::Secret, namespace, &prefix).filter_map(|(name, body)| match body {
                Body::Secret(secret) if name.name.len() == prefix.len() + 8 => secret.token.clone(),
                _ => None,
            });
        let ours = self.published(pool).into_iter().filter_map(|secret| secret.token.clone());
        let mut tokens: Vec<_> =
            theirs.chain(ours.filter(|token| token.name.namespace == namespace)).collect();
        tokens.sort_by_key(|token| (token.ours, Reverse(token.created)));
        tokens
    }

    fn named(&self, pool: &NodePool, template: &Name) -> Option<(String, bool)> {
        let mut kinds = [Kind::MachineDeployment, Kind::MachineSet];
        if pool.spec.management.upgrade_type == "InPlace" {
            kinds.reverse();
        }
        let Body::Bootstrap(secret) =
            kinds.into_iter().find_map(|kind| self.get(kind, template))?
        else {
            return None;
        };
        [("user-data-", false), (Role::UserData.prefix(), true)].into_iter().find_map(
            |(prefix, ours)| {
                let (pool, hash) = token::parse_name(secret, prefix)?;
                (pool == template.name).then(|| (hash.to_owned(), ours))
            },
        )
    }
}

impl Inputs {
    /// The pool's name.
    pub fn name(&self) -> Name {
        Name::of(&*self.pool)
    }

    /// The pool, with only the metadata that is an input.
    pub fn pool(&self) -> &NodePool {
        &self.pool
    }

    /// Replaces the operator's registry overrides, even those of its Deployment.
    pub fn set_overrides(&mut self, overrides: Overrides) {
        self.operator.overrides = overrides;
    }

    /// The namespace of the pool's control plane, where its Secrets live.
    pub fn control_plane(&self) -> String {
        control_plane_of(&self.pool)
    }

    /// The cluster's `.dockerconfigjson`, with which its images are looked up.
    pub fn pull_secret(&self) -> Option<&Arc<[u8]>> {
        self.pull_secret.as_ref()?.docker_config.as_ref()
    }

    /// How many machines a rollout would touch: those that exist, or else those asked for.
    pub fn machines(&self) -> u32 {
        machines(&self.pool)
    }

    /// The same inputs without what should never hasten a reconcile: the pool's size, and the tokens that we write.
    #[must_use]
    pub fn external(&self) -> Self {
        let mut external = self.clone();
        let pool = Arc::make_mut(&mut external.pool);
        (pool.spec.replicas, pool.status.get_or_insert_default().replicas) = (None, 0);
        external.tokens.retain(|token| !token.ours);
        external
    }

    /// When the pool's pause ends, if it is paused. A pause without an end ends at [`Timestamp::MAX`].
    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        match self.pool.spec.paused_until.as_deref()? {
            "true" | "True" => Some(Timestamp::MAX),
            time => time.parse().ok().filter(|end| *end > now),
        }
    }

    pub(crate) fn has_rollout_hash(&self) -> bool {
        self.pool.annotations().contains_key(ROLLOUT_CONFIG)
    }

    /// The token Secret that the pool's machines boot from.
    pub(crate) fn live(&self) -> Option<&Arc<Token>> {
        self.tokens.iter().find(|token| match &self.named {
            Some((hash, ours)) => token.hash == *hash && token.ours == *ours,
            None => !token.expiring,
        })
    }

    /// Whether HyperShift has finished rolling out the live Secret and has begun no other.
    pub(crate) fn settled(&self) -> bool {
        self.live().is_some_and(|live| {
            self.pool.annotations().get(FINISHED_HASH) == Some(&live.hash)
                && self
                    .tokens
                    .iter()
                    .all(|other| other.ours || other.expiring || other.hash == live.hash)
        })
    }
}
