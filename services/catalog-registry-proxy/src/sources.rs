//! The controllers that load a CatalogSource from a ConfigMap or from an image.

pub(crate) mod config_map;
pub(crate) mod image;
mod pod;
mod polling;
mod template;
