//! Calls the Deployments of operators ready, on a control plane that has no node. It runs no pod.

use std::process::ExitCode;
use std::{env, fs, thread};

use towline_testbed::{Api, FakeKubelet};

fn main() -> ExitCode {
    let Some(Ok(kubeconfig)) = env::args_os().nth(1).map(fs::read_to_string) else {
        eprintln!("usage: fake-kubelet KUBECONFIG");
        return ExitCode::from(2);
    };
    let _kubelet = FakeKubelet::start(&Api::connect(&kubeconfig));
    loop {
        thread::park();
    }
}
