//! Guests, their API clients and caches, and the shards that share them.
