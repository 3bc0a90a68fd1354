//! Child processes that cannot outlive this one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::{env, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::scratch::ROOT;
use crate::{eventually, repository, scratch};

/// Destructors do not run for statics or after a signal. So every child joins one process group,
/// and a shell outside it waits for our end of a pipe to close, then kills that group.
pub(crate) struct Reaper {
    group: Child,
    _shell: Child,
}

pub(crate) static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let start = |command: &mut Command| {
        let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
        quiet.process_group(0).spawn().expect("start the reaper")
    };
    let group = start(Command::new("sleep").arg("2147483647").stdin(Stdio::null()));
    let script = r#"read -r _; kill -s KILL -- "-$1"; sleep 1
        [ ! -e "$2/at-exit" ] || sh "$2/at-exit"
        [ -n "$TOWLINE_KEEP" ] || rm -rf "$2""#;
    let shell = start(
        Command::new("sh")
            .args(["-c", script, "reaper", &group.id().to_string()])
            .arg(&*ROOT)
            .stdin(Stdio::piped()),
    );
    Reaper { group, _shell: shell }
});

/// Has the reaper run a line of shell, for what a kill does not clean up.
pub fn at_exit(line: &str) {
    LazyLock::force(&REAPER);
    let script = File::options().create(true).append(true).open(ROOT.join("at-exit"));
    let written = script.and_then(|mut script| script.write_all(format!("{line}\n").as_bytes()));
    written.expect("register a clean-up");
}

/// A command that finds fetched tools, dies with this process, and inherits no proxy, cluster or
/// telemetry settings.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    crate::tools::require(program.as_ref());
    let inherited = env::var_os("PATH").unwrap_or_default();
    let extra = [repository(".tools/bin"), "/usr/sbin".into(), "/sbin".into()];
    let path = env::join_paths(env::split_paths(&inherited).chain(extra)).expect("a valid PATH");
    let group = i32::try_from(REAPER.group.id()).expect("a process id");
    let mut command = Command::new(program);
    command.env("PATH", path).process_group(group).stdin(Stdio::null());
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let prefixes = ["KUBE", "OTEL_", "TOWLINE_"];
        if upper.ends_with("_PROXY") || prefixes.iter().any(|prefix| upper.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Runs a command to its end, whatever its exit code.
#[track_caller]
pub fn capture(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| cannot_start(command, &error));
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Runs a command that must exit 0, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { code, stdout, stderr } = capture(command);
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    assert!(code == 0, "{words:?} exited {code}\n{stdout}{stderr}");
    stdout
}

fn cannot_start(command: &Command, error: &std::io::Error) -> ! {
    panic!("cannot start {}: {error}; `make tools` fetches it", command.get_program().display())
}

/// A running child. Dropping it kills it, and shows the end of its log if the test is failing.
pub struct Process {
    name: String,
    log: PathBuf,
    command: Mutex<Command>,
    child: Mutex<Child>,
    /// The length of the log at the last restart.
    earlier: Mutex<usize>,
}

impl Process {
    /// Starts a [`command`], with both of its outputs in one log.
    pub fn spawn(name: &str, mut command: Command) -> Self {
        let log = scratch(name).join("log");
        let open = || File::options().create(true).append(true).open(&log).expect("open a log");
        command.stdout(open()).stderr(open());
        let child = command.spawn().unwrap_or_else(|error| cannot_start(&command, &error));
        Self {
            name: name.into(),
            log,
            command: command.into(),
            child: child.into(),
            earlier: 0.into(),
        }
    }

    /// The current process id.
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("poll a child")
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Sends SIGKILL, and waits.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.child.lock().wait().expect("wait for a child");
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGSTOP: its sockets stay open, and nothing answers.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Kills it if it still runs, and starts the same command again. The log goes on.
    pub fn restart(&self) {
        self.kill();
        *self.earlier.lock() = self.log().len();
        let mut command = self.command.lock();
        *self.child.lock() = command.spawn().unwrap_or_else(|error| cannot_start(&command, &error));
    }

    /// Everything it has printed.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// What it has printed since it was last started.
    pub fn log_since_start(&self) -> String {
        self.log().split_off(*self.earlier.lock())
    }

    /// The file that holds its [`log`](Self::log).
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// The lines of its log that are JSON.
    pub fn json_log(&self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Polls until `check` gives a value, and fails at once if the process ends.
    #[track_caller]
    pub fn wait_until<T>(&self, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
        eventually(&format!("{}: {what}", self.name), || {
            check().or_else(|| {
                let status = self.exit_status()?;
                panic!("{} ended ({status}) while we waited for {what}", self.name)
            })
        })
    }

    /// Waits until its log holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("the log line {text:?}"), || self.log().find(text));
    }

    /// Waits until it listens at `address`.
    #[track_caller]
    pub fn wait_for_port(&self, address: SocketAddr) {
        self.wait_until(&format!("a listener at {address}"), || TcpStream::connect(address).ok());
    }

    fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // Once reaped, its id may belong to another process.
        if matches!(child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&child), signal).expect("signal a child");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            // The log of a healthy etcd or API server does not help to explain a failed test.
            let infrastructure = self.name == "etcd" || self.name.starts_with("kube-");
            if !infrastructure || self.exit_status().is_some() {
                show_log(&self.log, "");
            }
        }
        self.kill();
    }
}

fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Prints the last lines of a log that hold `filter`.
pub(crate) fn show_log(path: &Path, filter: &str) {
    let log = read_log(path);
    let lines: Vec<_> = log.lines().filter(|line| line.contains(filter)).collect();
    eprintln!("--- {}", path.display());
    for line in &lines[lines.len().saturating_sub(40)..] {
        eprintln!("{line:.600}");
    }
}
