//! What processes, and the machine, have used.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use towline_testbed::Usage;

/// A thousand guests need more sockets than the usual soft limit allows.
pub(crate) fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .expect("raise the limit on open files");
}

/// The sum over several processes.
pub(crate) fn total(usages: impl IntoIterator<Item = Usage>) -> Usage {
    usages.into_iter().fold(Usage::default(), |sum, usage| Usage {
        cpu: sum.cpu + usage.cpu,
        resident: sum.resident + usage.resident,
        private: sum.private + usage.private,
        peak: sum.peak + usage.peak,
    })
}

/// How many cores the machine keeps busy during one second. Between rows, that is other work.
pub(crate) fn busy_cores() -> f64 {
    let ticks = || -> f64 {
        let stat = std::fs::read_to_string("/proc/stat").expect("read /proc/stat");
        let fields = stat.split_whitespace().skip(1).take(8).enumerate();
        let busy = fields.filter(|(column, _)| !matches!(column, 3 | 4));
        busy.filter_map(|(_, ticks)| ticks.parse::<f64>().ok()).sum()
    };
    let before = ticks();
    sleep(Duration::from_secs(1));
    (ticks() - before) / 100.0
}

/// The processor and memory, in words.
pub(crate) fn hardware() -> String {
    let field = |file: &str, name: &str| {
        let text = std::fs::read_to_string(file).unwrap_or_default();
        let line = text.lines().find(|line| line.starts_with(name));
        line.and_then(|line| Some(line.split_once(':')?.1.trim().to_owned())).unwrap_or_default()
    };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let memory = field("/proc/meminfo", "MemTotal");
    let memory = memory.trim_end_matches(" kB").parse::<u64>().unwrap_or_default() >> 20;
    format!("{cores} cores of {}, {memory} GiB", field("/proc/cpuinfo", "model name"))
}
