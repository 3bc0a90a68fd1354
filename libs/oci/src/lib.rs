//! Image pulls through the dialer, under a cluster's mirrors and image policy.
