//! Detects that a replica is dead, so that its successor need not wait for its Lease to expire.
//!
//! A replica binds an abstract socket named after its Lease, which the kernel frees when it exits.
//! Such names belong to a network namespace, and a restarted container keeps that of its pod.

use std::os::unix::net::UnixDatagram;

/// Names the network namespace of this process among all machines. Empty where that cannot be told.
pub(crate) fn network() -> String {
    let identify = || {
        let [boot, host] = ["random/boot_id", "hostname"]
            .map(|name| std::fs::read(format!("/proc/sys/kernel/{name}")));
        let namespace =
            std::fs::read_link("/proc/self/ns/net").ok()?.into_os_string().into_encoded_bytes();
        let hash = xxhash_rust::xxh3::xxh3_128(&[boot.ok()?, host.ok()?, namespace].concat());
        Some(format!("{hash:032x}"))
    };
    identify().unwrap_or_default()
}

/// Takes the socket for a Lease. It fails while a live process has it.
#[cfg(target_os = "linux")]
pub(crate) fn claim(lease: &str) -> Option<UnixDatagram> {
    use std::os::linux::net::SocketAddrExt;
    UnixDatagram::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(lease).ok()?).ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn claim(_lease: &str) -> Option<UnixDatagram> {
    None
}
