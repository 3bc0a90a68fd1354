//! The one function that resolves a NodePool's configuration.
