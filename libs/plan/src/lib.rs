//! Turns bundles into ordered install steps, and judges CRD changes.
