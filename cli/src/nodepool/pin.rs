//! `towline nodepool pin` and `unpin`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use nodepool_config_generator::{Reader, Registries};
use parking_lot::Mutex;
use serde_json::json;
use towline_node_config::pin::Edit;
use towline_node_config::{
    Error, HAPROXY_IMAGE, ImageInfo, Images, Inputs, Kind, Name, Objects, Parser,
};

use super::count;
use super::input::{self, Assumptions};
use crate::cluster::ClusterFlags;

const PARALLEL_POOLS: usize = 16;
/// HyperShift writes a pool's status often, and each write fails our precondition.
const ATTEMPTS: usize = 5;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("pools").required(true).multiple(true))]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Args {
    /// The NodePools
    #[arg(value_name = "NAME", group = "pools", conflicts_with_all = ["all", "all_namespaces"])]
    names: Vec<String>,
    /// Every NodePool in the namespace
    #[arg(long, group = "pools")]
    all: bool,
    /// Every NodePool in the cluster
    #[arg(long, short = 'A', group = "pools")]
    all_namespaces: bool,
    /// Go ahead even where machines will be replaced
    #[arg(long)]
    allow_rollout: bool,
    /// Say what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    assumptions: Assumptions,
    #[command(flatten)]
    cluster: ClusterFlags,
}

type Decide = fn(&Inputs, &dyn Images, &Parser) -> Result<Edit, Error>;

struct Editor {
    args: Args,
    decide: Decide,
    client: Client,
    reader: Reader,
    objects: Mutex<Objects>,
    info: Option<Arc<ImageInfo>>,
    registries: Arc<Registries>,
    parser: Parser,
}

pub(super) async fn run(args: Args, decide: Decide) -> anyhow::Result<ExitCode> {
    let client = args.cluster.client().await?;
    let namespace = client.default_namespace().to_owned();
    let reader = Reader::new(client.clone()).await?;
    let mut objects = input::pools(&reader, (!args.all_namespaces).then_some(&namespace)).await?;
    let mut pools: Vec<_> = args.names.iter().map(|name| Name::new(&namespace, name)).collect();
    if pools.is_empty() {
        pools.extend(objects.names(Kind::NodePool).cloned());
        ensure!(!pools.is_empty(), "found no NodePool; check the namespace and the kubeconfig");
    }
    let mut namespaces = std::collections::BTreeSet::new();
    for pool in &pools {
        let control_plane = objects
            .control_plane(pool)
            .with_context(|| format!("NodePool {pool} does not exist"))?;
        namespaces.extend([pool.namespace.clone(), control_plane]);
    }
    input::complete(&mut objects, &reader, namespaces).await?;
    let (info, registries) = (args.assumptions.image_info()?, input::registries()?);
    if info.is_none() {
        registries.use_mirrors_of(&reader).await?;
    }

    let editor = Editor {
        args,
        decide,
        client,
        reader,
        objects: objects.into(),
        info,
        registries,
        parser: Parser::default(),
    };
    let edit = async |pool| (pool, editor.edit(pool).await);
    let mut outcomes = futures::stream::iter(&pools).map(edit).buffered(PARALLEL_POOLS);
    let mut code = ExitCode::SUCCESS;
    while let Some((pool, outcome)) = outcomes.next().await {
        match outcome {
            Ok(done) => {
                crate::output::print(&format!(
                    "{pool} {done}{}\n",
                    if editor.args.dry_run { " (dry run)" } else { "" }
                ))?;
            }
            Err(error) => {
                eprintln!("error: NodePool {pool} is left as it was: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

impl Editor {
    /// Decides from the pool as it is now, and writes only if it is still so.
    async fn edit(&self, pool: &Name) -> anyhow::Result<String> {
        let resource = self.reader.resource(Kind::NodePool);
        let api: Api<DynamicObject> =
            Api::namespaced_with(self.client.clone(), &pool.namespace, &resource);
        for _ in 0..ATTEMPTS {
            let (object, version) =
                self.reader.get(Kind::NodePool, pool).await?.context("it has been deleted")?;
            self.objects.lock().insert(object);
            let inputs = self
                .objects
                .lock()
                .inputs(pool, &self.args.assumptions.operator())
                .context("it has been deleted")?;
            let decide = |images: &dyn Images| (self.decide)(&inputs, images, &self.parser);
            let edit = match &self.info {
                Some(info) => decide(&**info)?,
                None => self.registries.answer(&inputs, decide).await?,
            };
            let done = describe(&edit, inputs.machines(), self.args.allow_rollout)?;
            if edit.unchanged || self.args.dry_run {
                return Ok(done);
            }
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": {HAPROXY_IMAGE: edit.annotation}}});
            match api.patch(&pool.name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Ok(_) => return Ok(done),
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                Err(kube::Error::Api(status)) => bail!("{}", status.message),
                Err(error) => return Err(error.into()),
            }
        }
        bail!("it keeps changing; try again")
    }
}

fn describe(edit: &Edit, machines: u32, allow_rollout: bool) -> anyhow::Result<String> {
    let already = if edit.unchanged { "is already " } else { "" };
    let done = match &edit.annotation {
        Some(image) if edit.effective => format!("{already}pinned to {}", image.escape_debug()),
        Some(image) => format!(
            "{already}pinned to {}, which has no effect while it does not run HAProxy",
            image.escape_debug()
        ),
        None => format!("{already}unpinned"),
    };
    let Some(rollout) = &edit.rollout else { return Ok(done) };
    let reasons: Vec<_> = rollout.changes.iter().map(|change| change.message.as_str()).collect();
    let (machines, reasons) = (count(machines, "machine"), reasons.join("; "));
    ensure!(
        allow_rollout,
        "{machines} would roll, because {reasons}; give --allow-rollout to go ahead"
    );
    Ok(format!("{done}; {machines} will roll, because {reasons}"))
}
