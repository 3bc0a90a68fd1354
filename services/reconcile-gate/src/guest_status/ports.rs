//! Gives each Guest whose PackageManifests are served a port of its own. The Guests' statuses are the record.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer};
use towline_controller::ObjectKey;

pub(crate) struct Ports {
    range: RangeInclusive<u16>,
    owners: BTreeMap<u16, ObjectKey>,
    /// The search goes on after this one, so that a port that was freed, and may still be served, is taken last.
    last: u16,
}

impl Ports {
    /// `recorded` are the ports in the Guests' statuses. Of two Guests with the same one, the first keeps it.
    pub(crate) fn new(
        range: RangeInclusive<u16>,
        recorded: impl IntoIterator<Item = (ObjectKey, u16)>,
    ) -> Self {
        let mut owners = BTreeMap::new();
        for (guest, port) in recorded.into_iter().filter(|(_, port)| range.contains(port)) {
            owners.entry(port).or_insert(guest);
        }
        Self { last: owners.last_key_value().map_or(0, |(port, _)| *port), range, owners }
    }

    /// The port that a Guest has, or else a free one. The error says that there is none.
    pub(crate) fn assign(&mut self, guest: &ObjectKey) -> Result<u16, String> {
        if let Some((port, _)) = self.owners.iter().find(|(_, owner)| *owner == guest) {
            return Ok(*port);
        }
        let later = self.range.clone().filter(|port| *port > self.last);
        let free = later.chain(self.range.clone()).find(|port| !self.owners.contains_key(port));
        self.last = free.ok_or_else(|| {
            let (first, last) = (self.range.start(), self.range.end());
            format!(
                "other Guests have every port from {first} to {last}; widen gate.packages_ports"
            )
        })?;
        self.owners.insert(self.last, guest.clone());
        Ok(self.last)
    }

    pub(crate) fn free(&mut self, guest: &ObjectKey) {
        self.owners.retain(|_, owner| owner != guest);
    }
}

/// Reads a range such as `20000-29999`; for `#[serde(deserialize_with)]`.
pub(crate) fn range<'de, D: Deserializer<'de>>(from: D) -> Result<RangeInclusive<u16>, D::Error> {
    let text = String::deserialize(from)?;
    let range = text
        .split_once('-')
        .and_then(|(first, last)| Some(first.trim().parse().ok()?..=last.trim().parse().ok()?));
    range.filter(|range| !range.is_empty() && *range.start() > 0).ok_or_else(|| {
        serde::de::Error::custom(format!("{text:?} is not a range of ports, such as 20000-29999"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_keeps_its_port_and_no_two_share_one() {
        let guest = |name: &str| ObjectKey { namespace: "a".into(), name: name.into() };
        let recorded = [("kept", 11), ("restored", 11), ("outside", 99)];
        let mut ports = Ports::new(10..=13, recorded.map(|(name, port)| (guest(name), port)));
        let assigned = ["restored", "kept", "restored"].map(|name| ports.assign(&guest(name)));
        assert_eq!(assigned, [12, 11, 12].map(Ok));
        ports.free(&guest("restored"));
        let assigned = ["outside", "new", "newer"].map(|name| ports.assign(&guest(name)));
        assert_eq!(assigned, [13, 10, 12].map(Ok));
        assert!(ports.assign(&guest("one too many")).unwrap_err().contains("from 10 to 13"));
    }
}
