//! `towline nodepool pin` and `unpin`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use nodepool_config_generator::{Reader, Registries};
use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_node_config::pin::Edit;
use towline_node_config::preview::Options;
use towline_node_config::{
    Error, HAPROXY_IMAGE, ImageInfo, Images, Inputs, Kind, Name, Objects, Parser,
};

use super::input::{self, Assumptions};
use crate::cluster::ClusterFlags;
use crate::output::{FormatFlag, count, eprint_line};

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
    /// Go ahead even where machines will be replaced, or where that cannot be told
    #[arg(long)]
    allow_rollout: bool,
    /// Say what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    assumptions: Assumptions,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    format: FormatFlag,
}

type Decide = fn(&Inputs, &dyn Images, &Parser, &Options) -> Result<Edit, Error>;

struct Editor {
    args: Args,
    decide: Decide,
    client: Client,
    reader: Reader,
    objects: Mutex<Objects>,
    info: Option<Arc<ImageInfo>>,
    registries: Arc<Registries>,
    parser: Parser,
    options: Options,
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

    let options = Options {
        now: jiff::Timestamp::now(),
        verified_hashes: reader.verified_hashes().await,
        show_contents: false,
    };
    let editor = Editor {
        options,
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
    let Args { format, dry_run, .. } = editor.args;
    let (mut edited, mut errors) = (Vec::new(), Vec::new());
    while let Some((pool, outcome)) = outcomes.next().await {
        match outcome {
            Ok(done) => {
                let note = if dry_run { " (dry run)" } else { "" };
                format.say(&format!("{pool} {}{note}", done.text()))?;
                edited.push(done.structured(pool));
            }
            Err(error) => {
                let message = format!("{error:#}");
                eprint_line!("error: NodePool {pool} is left as it was: {message}");
                errors.push(
                    json!({"namespace": pool.namespace, "name": pool.name, "message": message}),
                );
            }
        }
    }
    format.conclude(&json!({"pools": edited, "errors": errors, "dryRun": dry_run}))?;
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Editor {
    /// Decides from a fresh read of the pool, and writes only if the pool has not changed since.
    async fn edit(&self, pool: &Name) -> anyhow::Result<Done> {
        let resource = self.reader.resource(Kind::NodePool);
        let api: Api<DynamicObject> =
            Api::namespaced_with(self.client.clone(), &pool.namespace, &resource);
        for _ in 0..ATTEMPTS {
            let (object, version) =
                self.reader.get(Kind::NodePool, pool).await?.context("it has been deleted")?;
            self.objects.lock().insert(object);
            let operator = self.args.assumptions.operator();
            let inputs =
                self.objects.lock().inputs(pool, &operator).context("it has been deleted")?;
            let decide =
                |images: &dyn Images| (self.decide)(&inputs, images, &self.parser, &self.options);
            let edit = match &self.info {
                Some(info) => decide(&**info)?,
                None => self.registries.answer(&inputs, decide).await?,
            };
            let done = Done { edit, machines: inputs.machines() };
            if let Some((machines, reasons)) = done.rollout().filter(|_| !self.args.allow_rollout) {
                bail!("{machines} would roll, because {reasons}; give --allow-rollout to go ahead");
            }
            if let Err(doubt) = &done.edit.rollout
                && !done.edit.unchanged
                && !self.args.allow_rollout
            {
                bail!("{doubt}; give --allow-rollout to go ahead although its machines may roll");
            }
            if done.edit.unchanged || self.args.dry_run {
                return Ok(done);
            }
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": {HAPROXY_IMAGE: done.edit.annotation}}});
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

/// An edit, and the size of its pool.
struct Done {
    edit: Edit,
    machines: u32,
}

impl Done {
    /// How many machines roll, and why, in words.
    fn rollout(&self) -> Option<(String, String)> {
        let changes = &self.edit.rollout.as_ref().ok()?.as_ref()?.changes;
        let reasons: Vec<_> = changes.iter().map(|change| change.message.as_str()).collect();
        Some((count(self.machines, "machine"), reasons.join("; ")))
    }

    fn text(&self) -> String {
        let already = if self.edit.unchanged { "is already " } else { "" };
        let done = match &self.edit.annotation {
            Some(image) if self.edit.effective => format!("{already}pinned to {image}"),
            Some(image) => format!(
                "{already}pinned to {image}, which has no effect while it does not run HAProxy"
            ),
            None => format!("{already}unpinned"),
        };
        match (self.rollout(), &self.edit.rollout) {
            (Some((machines, reasons)), _) => {
                format!("{done}; {machines} will roll, because {reasons}")
            }
            (None, Err(doubt)) => format!("{done}; {doubt}"),
            (None, Ok(_)) => done,
        }
    }

    fn structured(&self, pool: &Name) -> Value {
        let Edit { annotation, unchanged, rollout, effective } = &self.edit;
        let changes = rollout.iter().flatten().flat_map(|rollout| &rollout.changes);
        let changes =
            changes.map(|change| json!({"reason": change.reason, "message": change.message}));
        json!({
            "namespace": pool.namespace,
            "name": pool.name,
            "image": annotation,
            "changed": !unchanged,
            "runsHAProxy": effective,
            "machines": self.machines,
            "rollout": rollout.as_ref().ok().map(Option::is_some),
            "changes": changes.collect::<Value>(),
        })
    }
}
