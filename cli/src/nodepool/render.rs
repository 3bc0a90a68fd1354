//! `towline nodepool render`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde_json::json;
use towline_node_config::{
    Kind, Objects, Operator, Overrides, Parser, Resolved, read_objects, resolve,
};

use super::input;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster's objects as YAML, JSON or a List: one NodePool, its inputs and its live token Secret (- for stdin)
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Releases and image labels, in place of look-ups in a registry
    #[arg(long, value_name = "FILE")]
    image_info: Option<PathBuf>,
    /// The HyperShift operator's registry overrides
    #[arg(long, value_name = "A=B,...")]
    registry_overrides: Vec<Overrides>,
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
    let mut objects = Objects::default();
    for path in &args.files {
        let read = read_objects(&input::text(path)?, "default");
        objects.extend(read.with_context(|| format!("cannot read {}", path.display()))?);
    }
    let pools: Vec<_> = objects.names(Kind::NodePool).collect();
    let [pool] = pools[..] else {
        let names: Vec<_> = pools.iter().take(5).map(|name| format!(" {name}")).collect();
        bail!(
            "the files must hold exactly one NodePool, and hold {}{}",
            pools.len(),
            names.concat()
        );
    };
    let mut inputs = objects
        .inputs(pool, &Operator::from_env(|name| std::env::var(name).ok()))
        .context("no NodePool")?;
    if !args.registry_overrides.is_empty() {
        inputs.set_overrides(args.registry_overrides.iter().cloned().collect());
    }
    let info = input::image_info(args.image_info.as_ref().context("give --image-info")?)?;
    let resolved = resolve(&inputs, &info, &Parser::default())?;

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
        "changes": resolved.live.as_ref().map_or(&[][..], |live| &live.changes),
    });
    let text = match args.output {
        Format::Text => format!("NodePool             {pool}\n{}", summary(&resolved)),
        Format::Json => format!("{report:#}\n"),
        Format::Yaml => serde_saphyr::to_string(&report)?,
        Format::Config => resolved.rendering.config,
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn summary(resolved: &Resolved) -> String {
    let rollout = match &resolved.live {
        None => "unknown: there is no live token Secret".to_owned(),
        Some(live) if live.changes.is_empty() => format!("none: the machines run {}", live.hash),
        Some(live) => {
            let reasons: Vec<_> =
                live.changes.iter().map(|change| format!("\n  - {}", change.message)).collect();
            format!("yes, from {}{}", live.hash, reasons.concat())
        }
    };
    format!(
        "Version              {}\nHAProxy image        {} ({})\nAPI traffic          {}\n\
         Config hash          {}\nConfig version hash  {}\nRollout              {rollout}\n",
        resolved.version,
        resolved.haproxy_image.escape_debug(),
        resolved.haproxy_image_source.as_str(),
        resolved.variant(),
        resolved.rendering.config_hash,
        resolved.rendering.config_version_hash,
    )
}
