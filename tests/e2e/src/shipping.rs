//! Towline as users get it: the demo, the chart, Compose, and its telemetry.

mod access;
pub(crate) mod chart;
mod compose;
mod demo;
mod helm;
mod monitoring;
mod olm;
pub(crate) mod release;
pub(crate) mod rights;
mod traces;
