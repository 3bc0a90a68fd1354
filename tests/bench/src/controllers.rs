//! Towline or upstream's programs on one cluster, and what a piece of work costs them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use towline_testbed::{Audit, ControlPlane, Process, Towline, Usage, command, eventually_within};

use crate::usage;

/// A controller has finished once it has been silent for this long. That also refills OLM's rate limit.
pub(crate) const IDLE_PERIOD: Duration = Duration::from_secs(2);
const WAIT_LIMIT: Duration = Duration::from_mins(10);
/// The user whose requests are counted.
const USER: &str = "controller";

/// The cost of one piece of work. Requests are counted until the controllers are idle.
pub(crate) struct Timing {
    pub(crate) seconds: f64,
    pub(crate) requests: f64,
}

pub(crate) enum Controllers {
    Towline(Box<Towline>),
    Upstream(Vec<Process>),
}

impl Controllers {
    pub(crate) fn towline(plane: &ControlPlane, configure: impl FnOnce(&mut Command)) -> Self {
        let kubeconfig = plane.kubeconfig_for(USER);
        Self::Towline(Box::new(Towline::run_with(plane, |run| {
            configure(run.arg("--kubeconfig").arg(kubeconfig))
        })))
    }

    /// Starts `catalog`, `olm` or both.
    pub(crate) fn upstream(plane: &ControlPlane, programs: &[&Path]) -> Self {
        let start = |program: &&Path| {
            let (mut run, kubeconfig) = (command(program), plane.kubeconfig_for(USER));
            run.env("KUBECONFIG", &kubeconfig).args(["--namespace", "olm"]);
            if program.ends_with("catalog") {
                run.arg("--kubeconfig").arg(kubeconfig);
            }
            Process::spawn("upstream", run)
        };
        Self::Upstream(programs.iter().map(start).collect())
    }

    pub(crate) fn usage(&self) -> Usage {
        match self {
            Self::Towline(towline) => towline.usage(),
            Self::Upstream(processes) => usage::total(processes.iter().map(Process::usage)),
        }
    }

    /// Times `work`, which returns the moment at which it was done.
    pub(crate) fn time(&self, plane: &ControlPlane, work: impl FnOnce() -> Instant) -> Timing {
        let (audit, start) = (plane.audit(), Instant::now());
        let used = || [plane.apiserver.usage().cpu, self.usage().cpu];
        let before = used();
        let seconds = work().duration_since(start).as_secs_f64();
        let [server, own] = [0, 1].map(|index| used()[index] - before[index]);
        await_silence(plane);
        let kinds = count_requests(&audit);
        eprintln!(
            "  {seconds:.3} s; CPU: API server {server:.2} s, controller {own:.2} s; {kinds:?}"
        );
        Timing { seconds, requests: kinds.values().sum::<usize>() as f64 }
    }
}

/// The controllers' requests by verb and resource. Lease renewals are left out, as they never stop.
fn count_requests(audit: &Audit) -> BTreeMap<String, usize> {
    let mut kinds = BTreeMap::new();
    for request in audit.by(USER).iter().filter(|request| request.resource != "leases") {
        *kinds.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    kinds
}

pub(crate) fn await_silence(plane: &ControlPlane) {
    eventually_within(WAIT_LIMIT, "the controller to fall silent", || {
        let audit = plane.audit();
        sleep(IDLE_PERIOD);
        count_requests(&audit).is_empty().then_some(())
    });
}
