//! Loads, caches and serves the catalogs and bundles of every guest.

/// The settings of this service.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

/// Registers this service's routes and work.
pub fn start(_host: &mut towline_fleet::Host, _settings: Settings) -> anyhow::Result<()> {
    Ok(())
}
mod registry;

pub use registry::serve_snapshot;
