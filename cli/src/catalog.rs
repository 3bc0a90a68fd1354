//! `towline catalog`: works on catalogs in local folders.

use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Subcommand, ValueEnum};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use towline_catalog::{Graph, LoadError, Mode, Notation, RenderError, Snapshot, Tolerance};

use crate::output::{self, Format, count, eprint_line, plain, spinner, suggestion};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Turn bundle folders into a file-based catalog on stdout, with manifests inline
    ///
    /// A bundle that cannot be read is named and left out, and the exit code is then 1.
    Render {
        /// A bundle folder, or a folder with bundle folders at any depth
        dir: PathBuf,
        /// Where upgrade edges come from
        #[arg(long, value_enum, default_value = "auto")]
        mode: Edges,
    },
    /// Check a file-based catalog, and list all its problems
    Validate {
        /// The catalog's folder, or its only file
        dir: PathBuf,
        /// The form of the report
        #[arg(short, long, value_enum, default_value = "text")]
        output: Format,
    },
    /// Serve a file-based catalog over OLM's gRPC API, with health and reflection
    Serve {
        /// The catalog's folder, or its only file
        dir: PathBuf,
        /// Where to listen, once the catalog is loaded
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// Where manifests are kept while serving [default: the temporary folder, else /dev/shm]
        #[arg(long, value_name = "DIR")]
        cache_dir: Option<PathBuf>,
    },
    /// Draw a file-based catalog's upgrade graph
    Graph {
        /// The catalog's folder, or its only file
        dir: PathBuf,
        /// What to draw [default: every channel of every package]
        #[arg(value_name = "PACKAGE[/CHANNEL]")]
        only: Vec<String>,
        /// The language to draw in
        #[arg(short, long, value_enum, default_value = "mermaid")]
        output: Drawing,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Edges {
    /// As the package's ci.yaml says; else replaces where that gives a sound channel, and semver elsewhere
    Auto,
    /// Each CSV's spec.replaces
    Replaces,
    /// The order of versions
    Semver,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Drawing {
    Mermaid,
    Dot,
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Render { dir, mode } => render(&dir, mode),
        Command::Validate { dir, output } if output.is_text() => print(&format!(
            "{} is valid: {}\n",
            plain(&dir.display().to_string()),
            size(load_and_report(&dir, None, Tolerance::Nothing)?.graph())
        )),
        Command::Validate { dir, output } => validate_as_data(&dir, output),
        Command::Serve { dir, listen, cache_dir } => serve(dir, listen, cache_dir),
        Command::Graph { dir, only, output } => {
            graph(load_and_report(&dir, None, Tolerance::SkipRanges)?.graph(), &only, output)
        }
    }
}

fn render(dir: &Path, edges: Edges) -> anyhow::Result<ExitCode> {
    let mode = match edges {
        Edges::Auto => None,
        Edges::Replaces => Some(Mode::Replaces),
        Edges::Semver => Some(Mode::Semver),
    };
    let progress = spinner(&format!("reading {}", dir.display()));
    let outcome = towline_catalog::render(dir, mode, &mut BufWriter::new(io::stdout().lock()));
    drop(progress);
    let report = match outcome {
        Err(RenderError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return Ok(ExitCode::SUCCESS);
        }
        outcome => outcome?,
    };
    for warning in &report.warnings {
        eprint_line!("warning: {warning}");
    }
    for error in &report.errors {
        eprint_line!("error: {error}");
    }
    eprint_line!(
        "rendered {} of {}",
        count(report.bundles, "bundle"),
        count(report.packages, "package")
    );
    Ok(if report.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn validate_as_data(dir: &Path, format: Format) -> anyhow::Result<ExitCode> {
    let (report, code) = match load(dir, None, Tolerance::Nothing) {
        Ok(snapshot) => {
            let digest = snapshot.digest().to_string();
            (json!({"valid": true, "digest": digest, "problems": []}), ExitCode::SUCCESS)
        }
        Err(LoadError::Invalid(problems)) => {
            (json!({"valid": false, "problems": problems}), ExitCode::FAILURE)
        }
        Err(error) => return Err(error.into()),
    };
    print(&format.render(&report, String::new)?).and(Ok(code))
}

fn serve(dir: PathBuf, listen: SocketAddr, cache_dir: Option<PathBuf>) -> anyhow::Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(8).build()?;
    let outcome = runtime.block_on(async {
        let stop = CancellationToken::new();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signal, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move { signal.recv().await.map(|()| stop.cancel()) });
        }
        let loading = tokio::task::spawn_blocking(move || {
            load_and_report(&dir, cache_dir.as_deref(), Tolerance::SkipRanges)
        });
        let Some(loaded) = stop.run_until_cancelled(loading).await else { return Ok(()) };
        let snapshot = loaded??;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        eprint_line!("serving {} on {}", size(snapshot.graph()), listener.local_addr()?);
        catalog_registry_proxy::serve_snapshot(snapshot, listener, stop).await
    });
    runtime.shutdown_background();
    outcome.and(Ok(ExitCode::SUCCESS))
}

pub(crate) fn graph(graph: &Graph, only: &[String], drawing: Drawing) -> anyhow::Result<ExitCode> {
    let everything =
        graph.packages().iter().map(|package| &*package.name).filter(|_| only.is_empty());
    let mut channels = Vec::new();
    for wanted in only.iter().map(String::as_str).chain(everything) {
        let (name, channel) = split_channel(wanted);
        let package = graph.package(name).with_context(|| {
            let nearest = suggestion(name, graph.packages().iter().map(|known| &*known.name));
            format!("the catalog has no package {name:?}{nearest}")
        })?;
        let Some(channel) = channel else {
            channels.extend(package.channels.iter().map(|channel| (package, channel)));
            continue;
        };
        let known: Vec<&str> = package.channels.iter().map(|channel| &*channel.name).collect();
        let miss =
            || format!("package {name:?} has no channel {channel:?}: choose one of {known:?}");
        channels.push((package, package.channel(channel).with_context(miss)?));
    }
    let notation = match drawing {
        Drawing::Mermaid => Notation::Mermaid,
        Drawing::Dot => Notation::Dot,
    };
    print(&towline_catalog::draw(channels, notation))
}

/// Splits `PACKAGE[/CHANNEL]`.
pub(crate) fn split_channel(text: &str) -> (&str, Option<&str>) {
    text.split_once('/').map_or((text, None), |(package, channel)| (package, Some(channel)))
}

fn load(dir: &Path, cache_dir: Option<&Path>, tolerance: Tolerance) -> Result<Snapshot, LoadError> {
    let _progress = spinner(&format!("reading {}", dir.display()));
    let load_in = |scratch: &Path| Snapshot::load_dir_in(dir, scratch, tolerance);
    if let Some(cache_dir) = cache_dir {
        return load_in(cache_dir);
    }
    match load_in(&std::env::temp_dir()) {
        // An image built from scratch has no /tmp, but every container has /dev/shm.
        Err(error @ LoadError::Spool(_)) if Path::new("/dev/shm").is_dir() => {
            load_in(Path::new("/dev/shm")).map_err(|second| match second {
                LoadError::Invalid(_) => second,
                LoadError::Spool(_) => error,
            })
        }
        outcome => outcome,
    }
}

fn load_and_report(
    dir: &Path,
    cache_dir: Option<&Path>,
    tolerance: Tolerance,
) -> anyhow::Result<Snapshot> {
    match load(dir, cache_dir, tolerance) {
        Err(LoadError::Invalid(problems)) => {
            for problem in &problems {
                eprint_line!("{problem}");
            }
            bail!("{} is not a valid catalog: {}", dir.display(), count(problems.len(), "problem"))
        }
        Err(error) => Err(error.into()),
        Ok(snapshot) => {
            if snapshot.graph().packages().is_empty() {
                eprint_line!("warning: {} holds no package", dir.display());
            }
            warn_of_omissions(dir, &snapshot);
            Ok(snapshot)
        }
    }
}

/// Reads a catalog as a cluster does in `direct` mode.
pub(crate) fn load_sound_packages(dir: &Path) -> Result<Snapshot, LoadError> {
    load(dir, None, Tolerance::Packages).inspect(|snapshot| warn_of_omissions(dir, snapshot))
}

fn warn_of_omissions(dir: &Path, snapshot: &Snapshot) {
    if let Some(omissions) = snapshot.omissions() {
        let (dir, problems) = (dir.display(), &omissions.message);
        eprint_line!("warning: {dir} is read without its invalid parts: {problems}");
    }
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    output::print(text)?;
    Ok(ExitCode::SUCCESS)
}

fn size(graph: &Graph) -> String {
    let bundles: usize = graph.packages().iter().map(|package| package.bundles.len()).sum();
    format!("{} of {}", count(bundles, "bundle"), count(graph.packages().len(), "package"))
}
