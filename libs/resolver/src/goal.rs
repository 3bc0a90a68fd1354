//! What a solution must contain.

use std::rc::Rc;

use crate::Subscription;
use crate::problem::NodeId;

/// The first goals keep the installed CSVs, and have their nodes' IDs. Subscriptions' goals follow.
pub(crate) type GoalId = usize;

/// Something that the namespace must have.
pub(crate) struct Goal<'a> {
    pub(crate) candidates: Rc<[NodeId]>,
    /// The Subscription to serve. For a goal that keeps a CSV, it is the CSV's owner, if any.
    pub(crate) subscription: Option<&'a Subscription>,
    pub(crate) installed: Option<NodeId>,
    pub(crate) active: bool,
}
