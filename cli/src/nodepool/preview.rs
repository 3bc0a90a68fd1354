//! `towline nodepool preview`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use kube::Client;
use nodepool_config_generator::{Reader, forecast};
use serde_json::{Value, json};
use towline_node_config::preview::{Options, Proposal};
use towline_node_config::{Kind, MAX_FILE_BYTES};
use towline_proto::v1::node_pools_client::NodePoolsClient;
use towline_proto::v1::{PreviewRequest, PreviewResponse, RollingPool, Rollout};
use towline_server::ServiceName;

use super::input::{self, Assumptions};
use crate::output::{Format, count, eprint_line, print, with_progress};
use crate::services::{ServiceFlags, Services, rpc_error};

pub(super) const ERROR: u8 = 2;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Args {
    /// Changed NodePools, HostedClusters or ConfigMaps, each whole, or the operator's Deployment: files, folders, or - for stdin
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., group = "change")]
    files: Vec<PathBuf>,
    /// The operator's new HAProxy image for shared-ingress clusters
    #[arg(long, value_name = "IMAGE", group = "change")]
    default_image: Option<String>,
    /// The operator's new registry overrides, all of them
    #[arg(long, value_name = "A=B,...", group = "change")]
    new_registry_overrides: Option<String>,
    /// Read the present objects from these files or folders, and no cluster
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "remote")]
    against: Vec<PathBuf>,
    /// The format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    /// Print the text of the files and units that differ. It can hold secrets that no mask finds
    #[arg(long)]
    show_contents: bool,
    /// Ask the running Towline, which has the cluster cached, and read no Secrets here
    #[arg(long, conflicts_with_all = ["image_info", "registry_overrides"])]
    remote: bool,
    #[command(flatten)]
    assumptions: Assumptions,
    #[command(flatten)]
    services: ServiceFlags,
}

/// Takes the files that `--against` names for the whole cluster.
async fn ask_the_files(
    args: &Args,
    proposal: Proposal,
    namespace: &str,
) -> anyhow::Result<PreviewResponse> {
    let live = input::all_objects(&args.against, namespace)?;
    ensure!(
        live.names(Kind::NodePool).next().is_some(),
        "the files after --against hold no NodePool; add the pools, their HostedClusters and what those name"
    );
    let scenario = proposal.against(&live, &args.assumptions.operator());
    let options = Options {
        now: jiff::Timestamp::now(),
        show_contents: args.show_contents,
        ..Options::default()
    };
    let (info, registries) = (args.assumptions.image_info()?, input::registries()?);
    Ok(forecast(scenario, &registries, info, &Arc::default(), options).await?)
}

/// Reads the cluster from here, so no Towline need be running.
async fn ask_the_cluster(
    args: &Args,
    proposal: Proposal,
    client: Client,
) -> anyhow::Result<PreviewResponse> {
    let (info, registries) = (args.assumptions.image_info()?, input::registries()?);
    let reader = Reader::new(client).await?;
    let mut live = input::pools(&reader, None).await?;
    // Without this check, the wrong kubeconfig would give the answer that nothing rolls.
    ensure!(
        live.names(Kind::HostedCluster).next().is_some(),
        "found no HostedCluster; is this the management cluster?"
    );
    let namespaces = proposal.namespaces(&live);
    input::complete(&mut live, &reader, namespaces).await?;
    if info.is_none() {
        registries.use_mirrors_of(&reader).await?;
    }
    let scenario = proposal.against(&live, &args.assumptions.operator());
    let options = Options {
        now: jiff::Timestamp::now(),
        verified_hashes: reader.verified_hashes().await,
        show_contents: args.show_contents,
    };
    Ok(forecast(scenario, &registries, info, &Arc::default(), options).await?)
}

async fn ask_the_service(args: &Args, request: PreviewRequest) -> anyhow::Result<PreviewResponse> {
    let services = Services::find(&args.services).await?;
    let channel = services.channel(ServiceName::NodePool, None).await?;
    let mut client = NodePoolsClient::new(channel).max_decoding_message_size(MAX_FILE_BYTES);
    Ok(client.preview(request).await.map_err(rpc_error)?.into_inner())
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = &args.services.cluster;
    let client = if args.against.is_empty() { Some(cluster.client().await?) } else { None };
    let namespace = client.as_ref().map(Client::default_namespace).or(cluster.namespace());
    let mut request = PreviewRequest {
        namespace: namespace.unwrap_or("default").to_owned(),
        default_image: args.default_image.clone(),
        registry_overrides: args.new_registry_overrides.clone(),
        show_contents: args.show_contents,
        ..PreviewRequest::default()
    };
    let mut proposal = Proposal {
        objects: Vec::new(),
        default_image: request.default_image.clone(),
        overrides: request.registry_overrides.as_deref().map(str::parse).transpose()?,
    };
    let from_stdin = args.files.iter().chain(&args.against).filter(|path| path.as_os_str() == "-");
    ensure!(
        from_stdin.count() < 2,
        "standard input can be read only once; name a file in place of one -"
    );
    for path in &input::files(&args.files)? {
        let (text, objects) = input::objects(path, &request.namespace)?;
        request.files.push(text);
        proposal.objects.extend(objects);
    }
    ensure!(
        !proposal.is_empty(),
        "the files hold nothing that a NodePool's configuration depends on"
    );
    let proposed = proposal.objects.len();
    let report = match client {
        None => {
            with_progress("reading the files", ask_the_files(&args, proposal, &request.namespace))
                .await?
        }
        Some(_) if args.remote => {
            with_progress("asking Towline", ask_the_service(&args, request)).await?
        }
        Some(client) => {
            with_progress("reading the cluster", ask_the_cluster(&args, proposal, client)).await?
        }
    };

    print(&args.output.render(&structured(&report), || text(&report))?)?;
    // If no pool reads any of the objects, they are probably misnamed and the answer is worthless.
    let all_unused = proposed > 0 && report.unused.len() >= proposed;
    let level = if all_unused { "error" } else { "warning" };
    for object in &report.unused {
        eprint_line!("{level}: no NodePool reads {object}; check its name and namespace");
    }
    for pool in &report.failures {
        let (namespace, name) = (&pool.namespace, &pool.name);
        eprint_line!("error: cannot predict NodePool {namespace}/{name}: {}", pool.message);
    }
    Ok(ExitCode::from(if report.failures.is_empty() && !all_unused {
        u8::from(!report.rollouts.is_empty())
    } else {
        ERROR
    }))
}

fn pools(report: &PreviewResponse) -> impl Iterator<Item = (&Rollout, &RollingPool)> {
    report.rollouts.iter().flat_map(|rollout| rollout.pools.iter().map(move |pool| (rollout, pool)))
}

fn machines(report: &PreviewResponse) -> u64 {
    pools(report).map(|(_, pool)| u64::from(pool.machines)).sum()
}

fn text(report: &PreviewResponse) -> String {
    let mut lines = Vec::new();
    for rollout in &report.rollouts {
        let row = |pool: &RollingPool| {
            let paused = if pool.paused { ", once its pause ends" } else { "" };
            let name = format!("{}/{}", pool.namespace, pool.name);
            [name, pool.machines.to_string(), pool.upgrade_type.clone() + paused]
        };
        lines.push(
            Format::Wide
                .layout()
                .table(["NODEPOOL", "MACHINES", "UPDATE"], rollout.pools.iter().map(row)),
        );
        lines.extend(rollout.reasons.iter().map(|reason| format!("Because {}", reason.message)));
        lines.push(String::new());
        lines.extend((!rollout.diff.is_empty()).then(|| rollout.diff.clone()));
    }
    let unknown = match report.failures.len() {
        0 => String::new(),
        failed => format!("; {failed} could not be predicted"),
    };
    let (rolling, checked) = (count(pools(report).count(), "pool"), report.checked);
    lines.push(format!(
        "{rolling} with {} would roll ({checked} checked{unknown}).\n",
        count(machines(report), "machine")
    ));
    lines.join("\n")
}

fn structured(report: &PreviewResponse) -> Value {
    let pool = |(rollout, pool): (&Rollout, &RollingPool)| {
        let changes = rollout
            .reasons
            .iter()
            .map(|reason| json!({"reason": reason.reason, "message": reason.message}));
        json!({
            "namespace": pool.namespace,
            "name": pool.name,
            "cluster": pool.cluster,
            "machines": pool.machines,
            "upgradeType": pool.upgrade_type,
            "paused": pool.paused,
            "changes": changes.collect::<Value>(),
            "diff": rollout.diff,
        })
    };
    let errors = report.failures.iter().map(|pool| {
        json!({"namespace": pool.namespace, "name": pool.name, "reason": pool.reason, "message": pool.message})
    });
    json!({
        "pools": pools(report).map(pool).collect::<Value>(),
        "machines": machines(report),
        "checked": report.checked,
        "errors": errors.collect::<Value>(),
        "unused": report.unused,
    })
}
