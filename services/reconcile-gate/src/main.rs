//! reconcile-gate as a process of its own.

fn main() -> std::process::ExitCode {
    towline_fleet::main(
        towline_server::ServiceName::Gate,
        env!("CARGO_PKG_DESCRIPTION"),
        reconcile_gate::start,
    )
}
