//! Chooses the bundles that a namespace's Subscriptions install next.
