//! Operator catalogs and bundles: reading, validating, rendering and querying.
