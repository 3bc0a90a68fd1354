//! Towline as users get it: the demo, the chart, Compose, and its telemetry.

mod access;
mod chart;
mod compose;
mod demo;
mod helm;
mod monitoring;
mod olm;
mod release;
mod rights;
mod traces;
