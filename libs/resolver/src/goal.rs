//! What a solution must contain.

use std::rc::Rc;

use crate::Subscription;
use crate::problem::NodeId;

/// The first goals keep the installed CSVs, and have their node's number. Subscriptions follow.
pub(crate) type GoalId = usize;

/// Something that the namespace must have.
pub(crate) struct Goal<'a> {
    pub(crate) candidates: Rc<[NodeId]>,
    /// For a goal that keeps a CSV, the Subscription that is not moving it, if it has one.
    pub(crate) subscription: Option<&'a Subscription>,
    pub(crate) installed: Option<NodeId>,
    pub(crate) active: bool,
}
