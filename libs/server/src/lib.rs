//! What every Towline process needs, so that each `main` stays tiny.
//!
//! ```text
//! flags, environment, file ─▶ settings ─▶ telemetry, admin (HTTP), server (gRPC) ─▶ shutdown
//! ```
//!
//! Services speak mutual TLS unless they listen on loopback, and a trace crosses every call made
//! through a [`Channel`]. Nothing here knows Kubernetes.

pub mod admin;
mod call_limits;
mod channel;
mod error;
mod listen;
mod log;
pub mod metrics;
mod name;
mod pace;
mod protocol;
pub mod server;
pub mod settings;
mod shutdown;
pub mod telemetry;
mod timed_permit;
pub mod tls;
pub mod trace;

pub use channel::{Channel, Connections};
pub use error::describe;
pub use name::ServiceName;
pub use pace::{Pace, Paced};
pub use protocol::{Conforming, blocking};
pub use shutdown::Shutdown;
pub use timed_permit::TimedPermit;
