//! What `towline nodepool` reads: files, registries and the management cluster.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use nodepool_config_generator::{Reader, Registries};
use towline_documents::{Budget, files_of, read_text};
use towline_node_config::{
    FILE_LIMITS, ImageInfo, Kind, MAX_FILE_BYTES, Object, Objects, Operator, Overrides,
    read_objects,
};
use towline_proxy_dialer::{Dialer, ProxyVars};

/// With more namespaces than this, one list of the whole cluster is quicker than one of each.
const MAX_NAMESPACE_LISTS: usize = 100;

/// Flags for facts that a command would otherwise read from a registry or the cluster.
#[derive(clap::Args)]
pub(super) struct Assumptions {
    /// Releases and image labels as JSON, in place of look-ups in registries
    #[arg(long, value_name = "FILE")]
    image_info: Option<PathBuf>,
    /// The registry overrides of HyperShift's operator, where there is no Deployment to read them from
    #[arg(long, value_name = "A=B,...")]
    registry_overrides: Vec<Overrides>,
}

impl Assumptions {
    pub(super) fn overrides(&self) -> Option<Overrides> {
        (!self.registry_overrides.is_empty())
            .then(|| self.registry_overrides.iter().cloned().collect())
    }

    /// The operator's settings where no Deployment shows them.
    pub(super) fn operator(&self) -> Operator {
        Operator {
            overrides: self.overrides().unwrap_or_default(),
            ..Operator::from_env(|name| std::env::var(name).ok())
        }
    }

    pub(super) fn image_info(&self) -> anyhow::Result<Option<Arc<ImageInfo>>> {
        let Some(path) = &self.image_info else { return Ok(None) };
        let text = text(path)?;
        let read = || {
            let json = Budget::new(FILE_LIMITS).json(&text)?;
            anyhow::Ok(Some(serde_path_to_error::deserialize(json)?))
        };
        read().with_context(|| {
            let form = r#"{"releases": {IMAGE: {"version", "images"}}, "cpoImageLabels": {}}"#;
            format!("{} must hold JSON of the form {form}", path.display())
        })
    }
}

pub(super) fn registries() -> anyhow::Result<Arc<Registries>> {
    Ok(Arc::new(Registries::for_user(Dialer::from_env(ProxyVars::WEB)?)))
}

/// The files that `-f` names. As in kubectl, a folder stands for its YAML and JSON files, and not for its subfolders.
pub(super) fn files(named: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in named {
        let own = files_of(path, &["yaml", "yml", "json"]);
        let own = own.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!own.is_empty(), "{} has no .yaml, .yml or .json file", path.display());
        files.extend(own);
    }
    Ok(files)
}

/// A file's text, and the objects in it.
pub(super) fn objects(path: &Path, namespace: &str) -> anyhow::Result<(String, Vec<Object>)> {
    let text = text(path)?;
    let objects = read_objects(&text, namespace)
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok((text, objects))
}

/// The objects in these files and folders. Of two with one name, the later counts.
pub(super) fn all_objects(named: &[PathBuf], namespace: &str) -> anyhow::Result<Objects> {
    let mut all = Objects::default();
    for path in &files(named)? {
        all.extend(objects(path, namespace)?.1);
    }
    Ok(all)
}

/// The text of a file, or of standard input for `-`.
fn text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        read_text(source, MAX_FILE_BYTES)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The NodePools and HostedClusters of one namespace or of all, and the operator's Deployment and router.
pub(super) async fn pools(reader: &Reader, namespace: Option<&str>) -> anyhow::Result<Objects> {
    let kinds = [Kind::NodePool, Kind::HostedCluster, Kind::Deployment, Kind::Service];
    let mut objects = Objects::default();
    objects
        .extend(reader.list(kinds.map(|kind| (kind, namespace.map(str::to_owned))).into()).await?);
    Ok(objects)
}

/// Adds the rest of what pools read from these namespaces.
pub(super) async fn complete(
    objects: &mut Objects,
    reader: &Reader,
    namespaces: BTreeSet<String>,
) -> anyhow::Result<()> {
    let scopes = if namespaces.len() > MAX_NAMESPACE_LISTS {
        vec![None]
    } else {
        namespaces.into_iter().map(Some).collect()
    };
    let kinds = [Kind::Secret, Kind::ConfigMap, Kind::MachineDeployment, Kind::MachineSet];
    let wanted = scopes.iter().flat_map(|scope| kinds.map(|kind| (kind, scope.clone())));
    objects.extend(reader.list(wanted.collect()).await?);
    Ok(())
}
