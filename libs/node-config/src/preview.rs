//! Which pools a proposed change would roll, before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use towline_kube_types::hypershift::{HostedCluster, NodePool};

use crate::cluster_settings::uses_shared_ingress;
use crate::objects::Body;
use crate::well_known::{CANONICAL_IMAGES, FINISHED_HASH, ROLLOUT_CONFIG};
use crate::{
    Change, Doubt, Error, Images, Inputs, Kind, Name, Object, Objects, Operator, Overrides, Parser,
    Resolved,
};
use crate::{change, diff, resolve};

/// A change that has not been made.
#[derive(Clone, Default)]
pub struct Proposal {
    /// Each replaces the live object of its name, or is new.
    pub objects: Vec<Object>,
    /// The operator's HAProxy image for shared-ingress clusters.
    pub default_image: Option<String>,
    /// The operator's registry overrides.
    pub overrides: Option<Overrides>,
}

/// The pools that a proposal touches.
pub struct Scenario {
    /// Those whose inputs it changes, in order of name.
    pub cases: Vec<Case>,
    /// The proposed objects that no pool reads, which often means a mistyped name or namespace.
    pub unused: Vec<(Kind, Name)>,
}

/// One pool before and after a change.
pub struct Case {
    /// `None` for a new pool.
    pub before: Option<Inputs>,
    /// Its inputs once the change is made.
    pub after: Inputs,
}

/// What all the predictions of one request share.
#[derive(Clone, Default)]
pub struct Options {
    /// The time, against which pauses are read.
    pub now: Timestamp,
    /// For each pool, the last live hash that was reproduced, as its NodeConfig records it.
    pub verified_hashes: BTreeMap<Name, String>,
    /// Whether diffs hold the text of files and units. No mask can find every secret in those.
    pub show_contents: bool,
}

/// A rollout that a change would cause.
pub struct Rollout {
    /// The reasons for the rollout.
    pub changes: Vec<Change>,
    /// A unified diff with credentials masked. Files and units are only named, unless their text was asked for.
    pub diff: String,
}

impl Proposal {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.default_image.is_none() && self.overrides.is_none()
    }

    /// The namespaces that hold the inputs of every pool that it may touch, given the NodePools and HostedClusters.
    pub fn namespaces(&self, pools_and_clusters: &Objects) -> BTreeSet<String> {
        let touched = self.against(pools_and_clusters, &Operator::default()).cases;
        let mut pools: Vec<_> =
            touched.iter().map(|case| (case.after.name(), case.after.control_plane())).collect();
        // Whether a control plane's pools read an object depends on its live form too.
        for object in &self.objects {
            let hosted = pools_and_clusters.hosted_in(&object.name.namespace).into_iter();
            pools.extend(hosted.map(|pool| (pool, object.name.namespace.clone())));
        }
        pools
            .into_iter()
            .flat_map(|(pool, control_plane)| [pool.namespace, control_plane])
            .collect()
    }

    /// Applies the proposal to a copy of the live objects, and finds the pools whose inputs change.
    pub fn against(&self, live: &Objects, settings: &Operator) -> Scenario {
        let mut proposed = live.clone();
        let mut pools = BTreeSet::new();
        for object in &self.objects {
            pools.extend(proposed.insert(completed(object.clone(), live)));
        }
        if self.default_image.is_some() || self.overrides.is_some() {
            pools.extend(proposed.names(Kind::NodePool).cloned());
        }
        let case = |name: &Name| {
            let mut after = proposed.inputs(name, settings)?;
            if let Some(image) = &self.default_image
                && after.cluster.as_deref().is_some_and(uses_shared_ingress)
            {
                image.trim().clone_into(&mut after.operator.shared_ingress_image);
            }
            if let Some(overrides) = &self.overrides {
                after.set_overrides(overrides.clone());
            }
            let before = live.inputs(name, settings);
            (before.as_ref() != Some(&after)).then_some(Case { before, after })
        };
        let unused = self
            .objects
            .iter()
            .filter(|object| proposed.dependents(object.kind, &object.name).is_empty());
        Scenario {
            cases: pools.iter().filter_map(case).collect(),
            unused: unused.map(|object| (object.kind, object.name.clone())).collect(),
        }
    }
}

/// Gives a proposed object what the API server and HyperShift would keep from the live one.
fn completed(mut object: Object, live: &Objects) -> Object {
    match (&mut object.body, live.get(object.kind, &object.name)) {
        (Some(Body::Pool(pool)), Some(Body::Pool(live))) => {
            complete_pool(Arc::make_mut(pool), live);
        }
        (Some(Body::Cluster(cluster)), Some(Body::Cluster(live))) => {
            complete_cluster(Arc::make_mut(cluster), live);
        }
        _ => {}
    }
    object
}

fn complete_pool(pool: &mut NodePool, live: &NodePool) {
    pool.status.clone_from(&live.status);
    pool.metadata.uid.clone_from(&live.metadata.uid);
    for key in [CANONICAL_IMAGES, FINISHED_HASH, ROLLOUT_CONFIG] {
        if let Some(value) = live.annotations().get(key) {
            pool.annotations_mut().entry(key.to_owned()).or_insert_with(|| value.clone());
        }
    }
}

fn complete_cluster(cluster: &mut HostedCluster, live: &HostedCluster) {
    fn or_live<T: Clone + Default + PartialEq>(field: &mut T, live: &T) {
        if *field == T::default() {
            field.clone_from(live);
        }
    }
    cluster.status.clone_from(&live.status);
    cluster.metadata.uid.clone_from(&live.metadata.uid);
    // These are defaulted or cannot change, so a file that omits them does not remove them.
    let (spec, live) = (&mut cluster.spec, &live.spec);
    or_live(&mut spec.cluster_id, &live.cluster_id);
    or_live(&mut spec.networking.machine_network, &live.networking.machine_network);
    or_live(&mut spec.networking.cluster_network, &live.networking.cluster_network);
    or_live(&mut spec.networking.service_network, &live.networking.service_network);
    or_live(
        &mut spec.networking.api_server.advertise_address,
        &live.networking.api_server.advertise_address,
    );
    or_live(&mut spec.networking.api_server.port, &live.networking.api_server.port);
    or_live(&mut spec.platform.aws.endpoint_access, &live.platform.aws.endpoint_access);
    or_live(&mut spec.platform.gcp.endpoint_access, &live.platform.gcp.endpoint_access);
    or_live(&mut spec.capabilities, &live.capabilities);
}

impl Case {
    /// The rollout that the change causes in this pool, if any. It fails if the changed pool cannot be resolved.
    pub fn predict(
        &self,
        images: &dyn Images,
        parser: &Parser,
        options: &Options,
    ) -> Result<Option<Rollout>, Error> {
        let after = resolve(&self.after, images, parser)?;
        // A new pool has no machines to replace.
        let Some(inputs) = &self.before else { return Ok(None) };
        let trust = |resolved: &Resolved| {
            let verified = options.verified_hashes.get(&inputs.name()).map(String::as_str);
            Doubt::of(inputs, resolved, verified, options.now)
                .map(Error::Unpredictable)
                .map_or(Ok(()), Err)
        };
        match &resolve(inputs, images, parser) {
            Ok(before) => trust(before).map(|()| between(before, &after, options.show_contents)),
            Err(error @ Error::Unknown(_)) => Err(error.clone()),
            // Without a live Secret there would be nothing left to compare with.
            Err(error @ Error::Image { .. }) if after.live.is_none() => Err(error.clone()),
            // The change repairs a pool that could not be resolved, so it is compared with what the machines run.
            Err(_) => {
                trust(&after)?;
                Ok(after.live.as_ref().filter(|live| !live.changes.is_empty()).map(|live| {
                    Rollout {
                        changes: live.changes.clone(),
                        diff: diff::diff(
                            (&live.content, None),
                            (&after.content, &after.context),
                            options.show_contents,
                        ),
                    }
                }))
            }
        }
    }
}

fn between(before: &Resolved, after: &Resolved, show_contents: bool) -> Option<Rollout> {
    // A change back to what the machines run cancels a pending rollout, and causes none.
    if before.rendering.config_version_hash == after.rendering.config_version_hash
        || after.rollout() == Some(false)
    {
        return None;
    }
    let mut changes = change::between(&before.content, &after.content);
    changes.extend(change::of_context(&before.context, &after.context));
    let diff = diff::diff(
        (&before.content, Some(&before.context)),
        (&after.content, &after.context),
        show_contents,
    );
    Some(Rollout { changes, diff })
}
