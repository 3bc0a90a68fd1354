//! `towline nodepool`: what a NodePool's machines run, and what would replace them.

mod input;
mod pin;
mod preview;
mod render;

use std::process::ExitCode;

use clap::Subcommand;

use crate::cluster::block_on;
use crate::output::eprint_line;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Resolve one NodePool's configuration from files
    Render(render::Args),
    /// List the pools that a change would roll. Exits 0 for none, 1 for some, 2 if it cannot tell
    Preview(preview::Args),
    /// Fix pools to the HAProxy image that they run, so that an operator update rolls nothing
    Pin(pin::Args),
    /// Let pools follow the default HAProxy image again
    Unpin(pin::Args),
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Render(args) => render::run(&args),
        Command::Preview(args) => Ok(block_on(preview::run(args)).unwrap_or_else(|error| {
            eprint_line!("error: {error:#}");
            ExitCode::from(preview::ERROR)
        })),
        Command::Pin(args) => block_on(pin::run(args, towline_node_config::pin::pin)),
        Command::Unpin(args) => block_on(pin::run(args, towline_node_config::pin::unpin)),
    }
}
