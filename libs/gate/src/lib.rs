//! When a reconcile may run, and the controller loop that obeys it.
