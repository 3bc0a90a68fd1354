//! Who a caller is and what it may call, and the certificates by which the services know each other.
//!
//! ```text
//! call ─▶ rules ─▶ a service's certificate ─────────────────────────────────▶ the route
//!           │      a client certificate, or a TokenReview ─▶ SubjectAccessReview ─┘
//!           └─ no rule: denied
//! ```
//!
//! - Every call but health and reflection has a known caller. No setting turns that off.
//! - A service may call only the routes that name it. Its calls cost the API server nothing.
//! - Anyone else is a Kubernetes user, whose rights are those that RBAC gives on the Guest. An error denies the call.

mod caller;
mod certificates;
mod delegation;
mod guard;
mod limit;
mod named_guest;
mod reviews;
mod rules;

pub use caller::Caller;
pub use certificates::{Publication, Renewal, keep_issued, keep_published, observe_expiry};
pub use delegation::{Decision, Delegation};
pub use guard::Access;
pub use limit::Limit;

/// The id of the cluster of Towline's own kubeconfig. A Guest's id is `namespace/name`.
pub const LOCAL: &str = "local";
