//! `towline nodepool render`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use towline_node_config::{Doubt, Images, Parser, Resolved, resolve};

use super::input::{self, Assumptions};
use crate::cluster::block_on;
use crate::output::plain;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster's objects as YAML, JSON or a List: one NodePool, its inputs and its live token Secret (- for stdin)
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    assumptions: Assumptions,
    /// json and yaml include the whole configuration, which may hold passwords
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
    /// The joined documents alone
    Config,
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let objects = input::all_objects(&args.files, "default")?;
    let mut inputs = objects.only_pool(&args.assumptions.operator())?;
    if let Some(overrides) = args.assumptions.overrides() {
        inputs.set_overrides(overrides);
    }
    let parser = Parser::default();
    let decide = |images: &dyn Images| resolve(&inputs, images, &parser);
    let resolved = match args.assumptions.image_info()? {
        Some(info) => decide(&*info)?,
        None => block_on(async { Ok(input::registries()?.answer(&inputs, decide).await?) })?,
    };

    let report = json!({
        "haproxyImage": resolved.haproxy_image,
        "haproxyImageSource": resolved.haproxy_image_source,
        "config": resolved.rendering.config,
        "configHash": resolved.rendering.config_hash,
        "configVersionHash": resolved.rendering.config_version_hash,
        "rollout": resolved.rollout(),
        "version": resolved.version,
        "variant": resolved.variant(),
        "liveSecret": resolved.live.as_ref().map(|live| &live.secret.name),
        "changes": resolved.compared().map_or(&[][..], |live| &live.changes),
    });
    let text = match args.output {
        Format::Text => summary(&plain(&inputs.name().to_string()), &resolved),
        Format::Json => format!("{report:#}\n"),
        Format::Yaml => serde_saphyr::to_string(&report)?,
        Format::Config => resolved.rendering.config,
    };
    crate::output::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

fn summary(pool: &str, resolved: &Resolved) -> String {
    let rollout = match &resolved.live {
        _ if resolved.has_rollout_hash => format!("unknown: {}", Doubt::RolloutHash),
        None => "unknown: there is no live token Secret".to_owned(),
        Some(live) if live.changes.is_empty() => format!("none: the machines run {}", live.hash),
        Some(live) => {
            let reasons = live.changes.iter().map(|change| plain(&change.message));
            reasons
                .fold(format!("yes, from {}", live.hash), |text, reason| text + "\n  - " + &reason)
        }
    };
    format!(
        "NodePool             {pool}\nVersion              {}\nHAProxy image        {} ({})\n\
         API traffic          {}\nConfig hash          {}\n\
         Config version hash  {}\nRollout              {rollout}\n",
        resolved.version,
        resolved.haproxy_image.escape_debug(),
        resolved.haproxy_image_source.as_str(),
        resolved.variant(),
        resolved.rendering.config_hash,
        resolved.rendering.config_version_hash,
    )
}
