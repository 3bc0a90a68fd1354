//! Loopback ports that no other test will take.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use parking_lot::Mutex;

use crate::eventually;
use crate::wait::WAIT_LIMIT;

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

/// The body of a plain HTTP GET, if the answer is 200.
pub fn http_get(address: SocketAddr, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(WAIT_LIMIT)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).ok()?;
    let reply = io::read_to_string(stream).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.into())
}
