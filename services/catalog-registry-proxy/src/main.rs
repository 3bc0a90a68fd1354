//! catalog-registry-proxy as a process of its own.

fn main() -> std::process::ExitCode {
    towline_fleet::main(
        towline_server::ServiceName::Catalog,
        env!("CARGO_PKG_DESCRIPTION"),
        catalog_registry_proxy::start,
    )
}
