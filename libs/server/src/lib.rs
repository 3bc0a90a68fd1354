//! What every Towline process needs, so that each `main` stays tiny.
//!
//! ```text
//! flags, environment, file ─▶ settings ─▶ telemetry, admin (HTTP), server (gRPC) ─▶ shutdown
//! ```
//!
//! The gRPC port speaks only TLS, and a [`Guard`](server::Guard) decides on every call. A trace crosses every call made
//! through a [`Channel`]. Nothing here knows Kubernetes.

pub mod admin;
mod channel;
mod error;
pub mod http2;
pub mod https;
mod identity;
pub mod listen;
mod log;
pub mod metrics;
mod name;
mod pace;
mod protocol;
pub mod server;
pub mod settings;
mod shutdown;
mod tasks;
pub mod telemetry;
mod timed_permit;
pub mod tls;
pub mod trace;

pub use channel::{Channel, Connections};
pub use error::describe;
pub use identity::{Identity, Pem};
pub use name::ServiceName;
pub use pace::{Pace, Paced};
pub use protocol::blocking;
pub use shutdown::Shutdown;
pub use tasks::Tasks;
pub use timed_permit::TimedPermit;
