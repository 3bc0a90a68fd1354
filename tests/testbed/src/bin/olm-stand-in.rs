//! Gives a cluster without OLM what Towline needs from it: CRDs, the namespace `olm`, and the
//! statuses that `olm-operator` would write. It runs no operator.

use std::process::ExitCode;
use std::{env, fs, thread};

use towline_testbed::{Api, OlmOperator, eventually};

fn main() -> ExitCode {
    let Some(Ok(kubeconfig)) = env::args_os().nth(1).map(fs::read_to_string) else {
        eprintln!("usage: olm-stand-in KUBECONFIG");
        return ExitCode::from(2);
    };
    let api = Api::connect(&kubeconfig);
    eventually("the API server", || api.try_get("/readyz").ok());
    api.install_olm_crds();
    api.create_namespace("olm");
    let _operator = OlmOperator::with(&api);
    println!("standing in for olm-operator");
    loop {
        thread::park();
    }
}
