//! `towline crds`.

use std::process::ExitCode;

pub(crate) fn run() -> anyhow::Result<ExitCode> {
    for crd in towline_kube_types::v1alpha1::crds() {
        crate::output::print(&format!("---\n{}", serde_saphyr::to_string(&crd)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
