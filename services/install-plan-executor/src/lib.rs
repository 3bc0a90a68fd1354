//! Resolves Subscriptions and applies InstallPlans.
