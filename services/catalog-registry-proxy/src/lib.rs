//! Loads, caches and serves the catalogs and bundles of every guest.
