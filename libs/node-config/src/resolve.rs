//! The one function that resolves a pool's configuration.

use std::sync::Arc;

use kube::ResourceExt;
use semver::Version;
use towline_documents::Budget;
use towline_kube_types::hypershift::HostedCluster;

use crate::change::{self, Change};
use crate::content::{Content, Context, Rendering};
use crate::document::Document;
use crate::haproxy::{ApiProxy, Via};
use crate::route::{self, ImageSource};
use crate::secret::CORE;
use crate::well_known::{CPO_IMAGE, SKIP_VALIDATION};
use crate::{Error, Images, Inputs, Name, Parser, Release, cluster_settings, images, yaml};

const SKIPS_HAPROXY: &str = "io.openshift.hypershift.control-plane-operator-skips-haproxy";
const DECODES_CONFIG: &str =
    "io.openshift.hypershift.control-plane-operator-manages.decompress-decode-config";
const LEGACY_HAPROXY: &str = "ignition-config-apiserver-haproxy";

/// A pool's configuration, and how it compares with the one that its machines run.
pub struct Resolved {
    /// The chosen HAProxy image, even where the pool does not run HAProxy.
    pub haproxy_image: String,
    /// Where that image came from.
    pub haproxy_image_source: ImageSource,
    /// The version of the pool's release.
    pub version: String,
    /// The bytes and their hashes.
    pub rendering: Rendering,
    /// `None` when the pool has no live token Secret.
    pub live: Option<Live>,
    /// Whether HyperShift may roll the pool by another hash than that of [`Self::rendering`].
    pub has_rollout_hash: bool,
    pub(crate) content: Content,
    pub(crate) context: Context,
    pub(crate) checks: Checks,
    pub(crate) cluster_version: Version,
}

/// What a pool's machines boot from today.
pub struct Live {
    /// The token Secret.
    pub secret: Name,
    /// The hash in its name.
    pub hash: String,
    /// Why the resolved hash differs from that one. It is empty if and only if they are equal.
    pub changes: Vec<Change>,
    /// Whether our formula gives that hash from the Secret's own documents and today's cluster settings.
    pub reproduced: bool,
    pub(crate) content: Content,
}

/// What ignition-server needs besides the documents. None of it rolls a machine.
pub(crate) struct Checks {
    pub(crate) pull_secret_hash: String,
    pub(crate) trust_bundle_hash: String,
    pub(crate) settings_hash: Option<String>,
    pub(crate) os_stream: String,
    pub(crate) base64_config: bool,
}

impl Resolved {
    /// Whether this configuration replaces the pool's machines. It is `None` without a live Secret to compare
    /// with, and where another hash may decide.
    pub fn rollout(&self) -> Option<bool> {
        self.compared().map(|live| live.hash != self.rendering.config_version_hash)
    }

    /// The live Secret, if a difference from it means a rollout.
    pub fn compared(&self) -> Option<&Live> {
        self.live.as_ref().filter(|_| !self.has_rollout_hash)
    }

    /// What carries a node's API traffic: `HAProxy`, `HTTPProxy`, or `ControlPlane` if that supplies the document.
    pub fn variant(&self) -> &'static str {
        match self.content.api_proxy.as_ref().map(|proxy| &proxy.via) {
            Some(Via::Haproxy { .. }) => "HAProxy",
            Some(Via::HttpProxy(_)) => "HTTPProxy",
            None => "ControlPlane",
        }
    }
}

/// Resolves a pool's configuration. The controller, its Secrets, the janitor and the command line all call this.
pub fn resolve(inputs: &Inputs, images: &dyn Images, parser: &Parser) -> Result<Resolved, Error> {
    let (pool, name) = (&inputs.pool, inputs.name());
    let cluster = inputs.cluster.as_deref().ok_or_else(|| {
        let problem = format!("does not exist; NodePool {name} names it in spec.clusterName");
        Error::missing("HostedCluster", name.sibling(&pool.spec.cluster_name), problem)
    })?;
    let (pull_secret, trust_bundle) =
        (&cluster.spec.pull_secret.name, &cluster.spec.additional_trust_bundle.name);
    let docker_config = inputs.pull_secret().ok_or_else(|| {
        let problem = "does not exist, or lacks the key .dockerconfigjson";
        Error::missing("Secret", name.sibling(pull_secret), problem)
    })?;

    let release_of = |image: &str| images::release(images, inputs.operator.overrides.apply(image));
    let release = release_of(&pool.spec.release.image)?;
    let cluster_release = release_of(&cluster.spec.release.image)?;
    let (version, cluster_version) = versions(inputs, cluster, &release, &cluster_release)?;
    let cpo_image = cpo_image(inputs, cluster, release_of)?;
    let labels = images::labels(images, cpo_image.clone())?;

    let generate = labels.contains_key(SKIPS_HAPROXY);
    let (haproxy_image, haproxy_image_source) = route::choose_image(inputs, cluster, &release)?;
    let api_proxy =
        generate.then(|| ApiProxy::new(inputs, cluster, &haproxy_image, &cpo_image)).transpose()?;
    let (documents, runc) = documents(inputs, cluster, generate, parser)?;
    let wanted = Content { documents, api_proxy };

    let (stream, os_stream) = streams(inputs, &version, runc)?;
    let global = |version: &Version| {
        cluster_settings::global(cluster, version).map_err(|error| {
            let problem = format!("spec.configuration: {error}");
            Error::invalid("HostedCluster", Name::of(cluster), problem)
        })
    };
    let context = Context {
        version: release.version.clone(),
        pull_secret: pull_secret.clone(),
        trust_bundle: trust_bundle.clone(),
        global: global(&version)?,
        stream,
    };
    let checks = Checks {
        // HyperShift hashes the bytes as Go prints a slice of them.
        pull_secret_hash: crate::hash([format!("{docker_config:?}").replace(',', "")]),
        trust_bundle_hash: trust_bundle_hash(inputs, trust_bundle)?,
        settings_hash: cluster_settings::check_hash(cluster),
        os_stream,
        base64_config: labels.contains_key(DECODES_CONFIG),
    };

    let stored = inputs
        .live()
        .map(|token| Ok((&**token, wanted.match_token(token, parser)?)))
        .transpose()?;
    let older = inputs
        .tokens
        .iter()
        .filter(|token| inputs.live().is_none_or(|live| !Arc::ptr_eq(live, token)));
    let rendering = wanted.render(
        &context,
        stored.as_ref().map(|(token, stored)| (*token, stored)),
        older,
        parser,
    );
    let live = stored.map(|(token, stored)| {
        let (mut changes, mut reproduced) = (Vec::new(), true);
        if rendering.config_version_hash != token.hash {
            let then = Version::parse(&token.version).ok().and_then(|then| global(&then).ok());
            let then = then.map(|global| Context {
                version: token.version.clone(),
                global,
                ..context.clone()
            });
            let then = then.unwrap_or_else(|| context.clone());
            changes = change::between(&stored.content, &wanted);
            reproduced =
                change::since(token, &stored.config, then, &context, &checks, &mut changes);
        }
        Live {
            secret: token.name.clone(),
            hash: token.hash.clone(),
            changes,
            reproduced,
            content: stored.content,
        }
    });
    Ok(Resolved {
        haproxy_image,
        haproxy_image_source,
        version: release.version.clone(),
        rendering,
        live,
        has_rollout_hash: inputs.has_rollout_hash(),
        content: wanted,
        context,
        checks,
        cluster_version,
    })
}

/// The pool's version and the cluster's, if HyperShift would accept the pair.
fn versions(
    inputs: &Inputs,
    cluster: &HostedCluster,
    pool_release: &Release,
    cluster_release: &Release,
) -> Result<(Version, Version), Error> {
    let refuse = |release: &Release, problem: String| Error::Release {
        pool: inputs.name(),
        version: release.version.clone(),
        problem,
    };
    let parse = |release: &Release| {
        Version::parse(&release.version)
            .map_err(|_| refuse(release, "is not a semantic version".to_owned()))
    };
    let (version, cluster_version) = (parse(pool_release)?, parse(cluster_release)?);
    let minor = |version: &Version| (version.major, version.minor);
    let current =
        inputs.pool.status.as_ref().and_then(|status| Version::parse(&status.version).ok());
    let problem = match current {
        _ if cluster.annotations().contains_key(SKIP_VALIDATION) => None,
        _ if minor(&version) < (4, 14) => {
            Some("is older than 4.14, the oldest that HyperShift supports".to_owned())
        }
        _ if minor(&version) > minor(&cluster_version) => Some(format!(
            "is newer than its HostedCluster's {cluster_version}; upgrade the cluster first"
        )),
        Some(current) if minor(&version) < minor(&current) => {
            Some(format!("is an older minor version than the {current} that the pool runs"))
        }
        _ => None,
    };
    problem.map_or(Ok((version, cluster_version)), |problem| Err(refuse(pool_release, problem)))
}

fn cpo_image(
    inputs: &Inputs,
    cluster: &HostedCluster,
    release_of: impl Fn(&str) -> Result<Arc<Release>, Error>,
) -> Result<String, Error> {
    if let Some(image) = cluster.annotations().get(CPO_IMAGE).filter(|image| !image.is_empty()) {
        return Ok(image.clone());
    }
    let release = release_of(
        &cluster.spec.control_plane_release.as_ref().unwrap_or(&cluster.spec.release).image,
    )?;
    match (release.images.get("hypershift"), inputs.operator.image.as_str()) {
        (Some(image), _) => Ok(inputs.operator.overrides.apply(image)),
        (None, "") => {
            let problem = format!(
                "release {} has no hypershift image; set the annotation {CPO_IMAGE}",
                release.version
            );
            Err(Error::invalid("HostedCluster", Name::of(cluster), problem))
        }
        (None, image) => Ok(image.to_owned()),
    }
}

/// The documents of all the pool's ConfigMaps, and whether one of the user's selects runc.
fn documents(
    inputs: &Inputs,
    cluster: &HostedCluster,
    generate: bool,
    parser: &Parser,
) -> Result<(Vec<Arc<Document>>, bool), Error> {
    // HyperShift deletes the legacy ConfigMap before it counts the core ones, so it is left out here too.
    let generated =
        inputs.generated.iter().filter(|(name, _)| !(generate && name.name == LEGACY_HAPROXY));
    let core: Vec<_> =
        generated.clone().filter(|(_, map)| map.core).map(|(name, _)| name.name.as_str()).collect();
    let expected =
        2 + usize::from(!cluster.spec.image_content_sources.is_empty()) + usize::from(!generate);
    if core.len() != expected {
        let problem = format!(
            "namespace {} must hold {expected} ConfigMaps labelled {CORE}=true, and holds {} ({}); \
             the control plane writes them, and your own belong in the NodePool's spec.config",
            inputs.control_plane(),
            core.len(),
            core.iter().take(10).copied().collect::<Vec<_>>().join(", "),
        );
        return Err(Error::invalid("HostedCluster", Name::of(cluster), problem));
    }

    let (mut size, budget) = (0, Budget::new(yaml::LIMITS));
    let mut read = |name: &Name, config: &str| {
        let refuse = |problem| Error::Document { name: name.clone(), problem };
        parser.config(config, &budget, &mut size).map_err(refuse)
    };
    let mut documents = Vec::new();
    for (name, map) in &inputs.user {
        let map = map.as_ref().ok_or_else(|| {
            let problem = format!(
                "does not exist; create it, or take it out of spec.config of NodePool {}",
                inputs.name()
            );
            Error::missing("ConfigMap", name.clone(), problem)
        })?;
        documents.extend(read(name, &map.config)?);
    }
    let runc = documents.iter().any(|document| document.selects_runc);
    for (name, map) in generated {
        documents.extend(read(name, &map.config)?);
    }
    Ok((documents, runc))
}

/// The operating system stream that goes into the hash, and the one that is given to ignition-server.
fn streams(inputs: &Inputs, version: &Version, runc: bool) -> Result<(String, String), Error> {
    let default = if version.major < 5 || runc { "rhel-9" } else { "rhel-10" };
    let asked = inputs.pool.spec.os_image_stream.name.as_str();
    if asked == "rhel-10" && default != asked {
        let problem = "spec.osImageStream rhel-10 needs release 5.0 or later, and no ContainerRuntimeConfig that selects runc";
        return Err(Error::invalid("NodePool", inputs.name(), problem));
    }
    let running = inputs.pool.status.as_ref().map_or("", |status| &status.os_image_stream.name);
    let fallback = if inputs.operator.os_streams { default } else { "rhel-9" };
    let told = [asked, running].into_iter().find(|stream| !stream.is_empty()).unwrap_or(fallback);
    Ok((if asked == default { "" } else { asked }.to_owned(), told.to_owned()))
}

fn trust_bundle_hash(inputs: &Inputs, name: &str) -> Result<String, Error> {
    if name.is_empty() {
        return Ok(crate::hash([""]));
    }
    let hash = inputs.trust_bundle.as_ref().and_then(|map| map.trust_bundle_hash.as_deref());
    let problem = "does not exist, or lacks the key ca-bundle.crt";
    hash.map(str::to_owned)
        .ok_or_else(|| Error::missing("ConfigMap", inputs.name().sibling(name), problem))
}
