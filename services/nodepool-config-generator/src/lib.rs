//! Renders node config, and keeps NodeConfigs and their Secrets.
