//! Lists a guest's PackageManifests throughout the faults.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};

use towline_testbed::PackagesClient;

use super::*;

pub(super) struct Lister {
    client: PackagesClient,
    server: SocketAddr,
}

impl Lister {
    pub(super) fn new(home: &Api, guest: &str, plane: &ControlPlane) -> Self {
        let guest = home.wait("Guest", guest, |guest| guest["status"]["packagesPort"].is_number());
        let port = serde_json::from_value(guest["status"]["packagesPort"].clone()).unwrap();
        Self { client: PackagesClient::of(plane), server: (Ipv4Addr::LOCALHOST, port).into() }
    }

    /// Returns how many lists came. One may fail, or lack a catalog that cannot be reached, but none has part of it.
    pub(super) fn list_until(&self, stop: &AtomicBool) -> usize {
        let mut answered = 0;
        while !stop.load(Ordering::Relaxed) {
            if let Some(packages) = self.client.list(self.server, "") {
                assert!([0, PACKAGES.len() + 1].contains(&packages.len()), "{packages:?}");
                answered += 1;
            }
            sleep(Duration::from_millis(200));
        }
        answered
    }

    pub(super) fn has_heads(&self, heads: &Heads) -> Result<(), String> {
        let packages = self.client.list(self.server, "").ok_or("the packages cannot be listed")?;
        let listed: Vec<_> =
            packages.iter().map(|package| text(package, "/status/channels/0/currentCSV")).collect();
        let wanted: Vec<_> =
            heads.iter().map(|(package, head)| bundle(package, *head).name()).collect();
        (listed == wanted).then_some(()).ok_or(format!("the list has {listed:?}, not {wanted:?}"))
    }
}
