//! nodepool-config-generator as a process of its own.

fn main() -> std::process::ExitCode {
    towline_fleet::main(
        towline_service::ServiceName::NodePool,
        env!("CARGO_PKG_DESCRIPTION"),
        nodepool_config_generator::start,
    )
}
