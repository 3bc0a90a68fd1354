//! nodepool-config-generator as a process of its own.

fn main() -> std::process::ExitCode {
    towline_fleet::main(
        towline_server::ServiceName::NodePool,
        env!("CARGO_PKG_DESCRIPTION"),
        nodepool_config_generator::start,
    )
}
