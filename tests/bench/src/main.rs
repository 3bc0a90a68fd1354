//! Measures the built binaries on real servers, beside upstream's when they are given.
//!
//! ```text
//! Row ─▶ real servers, fresh for each contestant ─▶ Figures ─▶ results.md, results.json, *.svg
//! ```
//!
//! - A row checks that the work was done before it reports a time. One that fails is named in the
//!   report, and the exit code is 1. A missed goal is a result, and no failure.
//! - Everything runs in a network namespace that has only loopback, because upstream's programs
//!   listen on every interface.

#![expect(clippy::expect_used, reason = "a row that cannot do its work fails, and the rest go on")]
#![allow(clippy::cast_precision_loss, reason = "counts here are far below 2^52")]

mod catalogs;
mod controllers;
mod fleet_subscription;
mod guests;
mod installs;
mod noisy;
mod operators;
mod packages;
mod parallel;
mod partition;
mod plot;
mod pools;
mod replicas;
mod report;
mod restart;
mod running_guests;
mod shared_catalogs;
mod state_watch;
mod usage;
mod workload;

use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::{Parser, ValueEnum};

use crate::report::Report;

/// Measures the binaries beside this one, or those in `$TOWLINE_BIN`.
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    /// A folder with upstream's `catalog`, `olm`, `package-server` and `opm`, to run on the same work
    #[arg(long, value_name = "DIR")]
    peer_bin: Option<PathBuf>,
    /// Where the table, the JSON and the plots go
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// Divide every size by this, for a quick look. Goals are then not judged
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=50))]
    shrink: u8,
    /// Serve the fleet from `towline run --fleet`, in place of four processes
    #[arg(long)]
    one_process: bool,
    #[arg(long, hide = true)]
    isolated: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Row {
    /// One install, 50 at once and their upgrade, with the API server's floor
    Installs,
    /// The same until the operators run, beside all of upstream's programs
    Succeeded,
    /// An operator for 100 namespaces, installed and upgraded until it runs
    Operators,
    /// Loading, listing and resolving in a large catalog
    Catalog,
    /// A catalog image, after a cold start and after a restart
    Restart,
    /// Listing the PackageManifests of a large catalog
    Packages,
    /// 100 and 1,000 idle guests
    Guests,
    /// 4,000 guests on four replicas, of which one is lost
    Replicas,
    /// Idle guests in which five operators are run
    RunningGuests,
    /// 1,000 guests whose default catalogs and PackageManifests are served
    SharedCatalogs,
    /// One FleetSubscription for 200 guests, with the API server's floor
    FleetSubscription,
    /// A quiet guest's installs beside a noisy guest
    Noisy,
    /// Previewing 5,000 NodePools
    Pools,
    /// Ten times the namespaces
    GrowNamespaces,
    /// Ten times the Subscriptions in one namespace
    GrowSubscriptions,
    /// Ten times the bundles
    GrowBundles,
}

impl Options {
    fn size(&self, usual: usize) -> usize {
        usual.div_ceil(self.shrink.into())
    }

    fn peer(&self, name: &str) -> Option<PathBuf> {
        let path = self.peer_bin.as_ref()?.join(name);
        let found = path.canonicalize();
        found.inspect_err(|error| eprintln!("leaving out {}: {error}", path.display())).ok()
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.isolated {
        eprintln!("error: cannot run unshare: {}", isolate());
        return ExitCode::FAILURE;
    }
    usage::raise_file_limit();
    let mut report = Report::new(options.shrink == 1);
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    for row in rows {
        let measure = match row {
            Row::Installs => installs::measure,
            Row::Succeeded => installs::measure_succeeded,
            Row::Restart => restart::measure,
            Row::Replicas => replicas::measure,
            Row::Operators => operators::measure,
            Row::RunningGuests => running_guests::measure,
            Row::Catalog => catalogs::measure,
            Row::Packages => packages::measure,
            Row::SharedCatalogs => shared_catalogs::measure,
            Row::Guests => guests::measure,
            Row::FleetSubscription => fleet_subscription::measure,
            Row::Noisy => noisy::measure,
            Row::Pools => pools::measure,
            Row::GrowNamespaces => installs::grow_namespaces,
            Row::GrowSubscriptions => installs::grow_subscriptions,
            Row::GrowBundles => catalogs::grow,
        };
        let (start, load) = (Instant::now(), usage::busy_cores());
        eprintln!("{row:?}: starting, with {load:.2} cores busy");
        let done = catch_unwind(AssertUnwindSafe(|| measure(&options, &mut report))).is_ok();
        report.ran(format!("{row:?}"), done, load, start.elapsed());
        report.write(&options.out);
    }
    print!("{}", report.table());
    if report.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Executes this command again in a new network namespace. Returns only if it cannot.
fn isolate() -> std::io::Error {
    let script = r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@" --isolated"#;
    Command::new("unshare")
        .arg(if rustix::process::geteuid().is_root() { "-n" } else { "-Urn" })
        .args(["sh", "-c", script, "sh"])
        .arg(std::env::current_exe().expect("find the running program"))
        .args(std::env::args_os().skip(1))
        .exec()
}
