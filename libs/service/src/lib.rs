//! What every service needs: settings, telemetry, health, TLS and shutdown.
