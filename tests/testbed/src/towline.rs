//! The binaries under test.

use std::env;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use crate::{ControlPlane, Process, command, scratch};

/// One of our built binaries: from `$TOWLINE_BIN`, else from the running program's target folder.
pub fn binary(name: &str) -> PathBuf {
    let dir = env::var_os("TOWLINE_BIN").map_or_else(
        || {
            let program = env::current_exe().expect("find the running program");
            let mut folders = program.ancestors().skip(1);
            folders.find(|dir| !dir.ends_with("deps")).expect("a target folder").into()
        },
        PathBuf::from,
    );
    let path = dir.join(name);
    assert!(path.exists(), "{} is missing: run `make build`", path.display());
    path
}

/// A [`command`] for `towline`.
pub fn towline() -> Command {
    ours("towline")
}

/// A command for one of our binaries, with a home and temporary folder of its own.
fn ours(name: &str) -> Command {
    let (mut command, home) = (command(binary(name)), scratch("home"));
    command.envs(["HOME", "TMPDIR", "XDG_CACHE_HOME"].map(|name| (name, &home)));
    command
}

/// A running `towline run`. It dereferences to its [`Process`].
pub struct Towline {
    process: Process,
}

impl Towline {
    /// Runs it as the user `towline`, with `olm` as the global catalog namespace.
    pub fn run(plane: &ControlPlane) -> Self {
        Self::run_with(plane, |_| {})
    }

    /// Like [`run`](Self::run), after `configure` has added flags or variables.
    pub fn run_with(plane: &ControlPlane, configure: impl FnOnce(&mut Command)) -> Self {
        let mut run = towline();
        run.arg("run");
        configure(&mut run);
        if !run.get_args().any(|arg| arg == "--kubeconfig") {
            run.arg("--kubeconfig").arg(plane.kubeconfig());
        }
        if !run.get_args().any(|arg| arg == "--namespace") {
            run.args(["--namespace", "olm"]);
        }
        Self { process: Process::spawn("towline", run) }
    }
}

impl Deref for Towline {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
