//! install-plan-executor as a process of its own.

fn main() -> std::process::ExitCode {
    towline_fleet::main(
        towline_server::ServiceName::Executor,
        env!("CARGO_PKG_DESCRIPTION"),
        install_plan_executor::start,
    )
}
