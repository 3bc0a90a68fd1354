//! What a process has used, according to `/proc`.

use std::fs;

use crate::Process;

/// Linux reports CPU time in this unit, whatever the kernel's own tick rate is.
const TICKS_PER_SECOND: f64 = 100.0;

/// CPU time and memory. Memory is in MiB.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Seconds in user and kernel mode, over all threads.
    pub cpu: f64,
    /// Resident now, mapped files included.
    pub resident: f64,
    /// The part of that which no file backs.
    pub private: f64,
    /// The most that was ever resident.
    pub peak: f64,
}

impl Process {
    /// What it has used since it was last started.
    pub fn usage(&self) -> Usage {
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", self.id()));
        let (stat, status) = (read("stat").expect("a live process"), read("status"));
        let (_, after_name) = stat.rsplit_once(')').expect("a process's name");
        let ticks = after_name.split_whitespace().skip(11).take(2);
        let status = status.expect("a live process");
        let mebibytes = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name));
            let value = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
            value.map(|kibibytes: f64| kibibytes / 1024.0).expect("a live process")
        };
        Usage {
            cpu: ticks.filter_map(|field| field.parse::<f64>().ok()).sum::<f64>()
                / TICKS_PER_SECOND,
            resident: mebibytes("VmRSS:"),
            private: mebibytes("RssAnon:"),
            peak: mebibytes("VmHWM:"),
        }
    }
}
