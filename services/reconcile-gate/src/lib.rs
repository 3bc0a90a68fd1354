//! Decides when a reconcile or an upgrade may run, across the fleet.
