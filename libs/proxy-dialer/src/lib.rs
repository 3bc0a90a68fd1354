//! The one way out: direct, SOCKS5 and HTTP CONNECT connections.
