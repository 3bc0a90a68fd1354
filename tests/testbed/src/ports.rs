//! Loopback ports that no other test will take.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use parking_lot::Mutex;

use crate::eventually;

/// A TCP port that stays ours until this process ends, even while nothing listens on it.
///
/// It lies below the range that the kernel gives to outgoing connections, and holding the UDP
/// port of the same number claims it against other test processes.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    eventually("a free port", || {
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(23_000..32_000));
        let claim = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        CLAIMS.lock().push(claim);
        Some(address.1)
    })
}

/// `127.0.0.1` with a [`free_port`].
pub fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// Waits until something listens at `address`.
#[track_caller]
pub fn wait_for_port(address: SocketAddr) {
    eventually(&format!("a listener at {address}"), || TcpStream::connect(address).ok());
}
