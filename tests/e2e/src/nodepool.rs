//! Node config against a real API server, registry, HAProxy and ignition-validate.

mod commands;
mod controller;
pub(crate) mod fixture;
mod lifecycle;
mod node;
