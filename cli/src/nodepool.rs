//! `towline nodepool`: what a NodePool's machines run, and what would replace them.

mod input;
mod render;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Resolve one NodePool's configuration from files
    Render(render::Args),
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Render(args) => render::run(&args),
    }
}
