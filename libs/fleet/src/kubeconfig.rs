//! Finds the user's own kubeconfig as kubectl does, for the services and the command line alike.

pub(crate) mod file;

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// Enough for a thousand clusters with their certificates.
const MAX_MEBIBYTES: usize = 16;

/// Reads `file`, else the files in `KUBECONFIG`, else `~/.kube/config`, else the pod's own account.
///
/// There is no fallback to the pod's account if a kubeconfig is named or broken, because in a hosted control plane that
/// account belongs to another cluster.
pub async fn load_kubeconfig(
    file: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<kube::Config> {
    let (files, merged) = read(file)?;
    if files.is_empty() {
        let account = context.is_none().then(kube::Config::incluster).and_then(Result::ok);
        return account.context("found no cluster; give --kubeconfig or set KUBECONFIG");
    }
    let origin: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let known: Vec<_> = merged.contexts.iter().map(|context| context.name.clone()).collect();
    let options =
        KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| {
        let choices = format!("give --context one of {known:?}");
        let cause = match error {
            KubeconfigError::CurrentContextNotSet => {
                format!("it has no current context; {choices}")
            }
            KubeconfigError::LoadContext(name) => format!("it has no context {name:?}; {choices}"),
            other => other.to_string(),
        };
        anyhow!("cannot use the kubeconfig {}: {cause}", origin.join(":"))
    })
}

/// The names of the contexts that [`load_kubeconfig`] can choose among.
pub fn kubeconfig_contexts(file: Option<&Path>) -> anyhow::Result<Vec<String>> {
    Ok(read(file)?.1.contexts.into_iter().map(|context| context.name).collect())
}

/// The files that count, and what they say together.
fn read(file: Option<&Path>) -> anyhow::Result<(Vec<PathBuf>, Kubeconfig)> {
    let files = file.map_or_else(search, |file| Ok(vec![file.to_owned()]))?;
    let mut merged = Kubeconfig::default();
    for path in &files {
        let read = || {
            let one = file::read(File::open(path)?, MAX_MEBIBYTES, path.parent().unwrap_or(path))?;
            anyhow::Ok(merged.merge(one)?)
        };
        merged =
            read().with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
    }
    Ok((files, merged))
}

fn search() -> anyhow::Result<Vec<PathBuf>> {
    let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        let default = env::home_dir().map(|home| home.join(".kube/config"));
        return Ok(default.into_iter().filter(|file| file.exists()).collect());
    };
    let files: Vec<_> = env::split_paths(&list).filter(|file| file.exists()).collect();
    ensure!(!files.is_empty(), "KUBECONFIG is {}, and no such file exists", list.display());
    Ok(files)
}
