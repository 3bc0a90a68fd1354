//! The writes that make olm-operator hand an operator back from a newer CSV to an earlier one.
//!
//! olm-operator never compares versions. It follows `spec.replaces`, so reversing that link leads it backwards. The order
//! of the writes never leaves a `Replacing` CSV without a neighbour, so they can be cut off anywhere.

use towline_kube_types::olm::{ClusterServiceVersion, CsvPhase};

/// One write, which must be conditional on the object that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    /// Sets the earlier CSV's `replaces` to the newer one.
    LinkEarlier,
    /// Gives the newer CSV the phase `Replacing`, which a broken one would never reach by itself.
    RetireNewer,
    /// Clears the newer CSV's `replaces`.
    UnlinkNewer,
    /// Gives the earlier CSV the phase `Pending`, since one that is `Replacing` never returns to service by itself.
    RestartEarlier,
}

/// The next write, given the `last` one of this attempt. `newer` is `None` once it is gone or going.
pub fn next_write(
    earlier: &ClusterServiceVersion,
    newer: Option<&ClusterServiceVersion>,
    last: Option<Write>,
) -> Option<Write> {
    let [earlier_name, newer_name] =
        [Some(earlier), newer].map(|csv| csv.and_then(|csv| csv.metadata.name.as_ref()));
    // olm-operator may be about to call the earlier CSV `Replacing` because of the link that has just gone. Any write
    // to that CSV makes this fail.
    let is_retired = *earlier.phase() == CsvPhase::Replacing || last == Some(Write::UnlinkNewer);
    match newer {
        Some(_) if Some(&earlier.spec.replaces) != newer_name => Some(Write::LinkEarlier),
        Some(newer) if !matches!(newer.phase(), CsvPhase::Replacing | CsvPhase::Deleting) => {
            Some(Write::RetireNewer)
        }
        Some(newer) if Some(&newer.spec.replaces) == earlier_name => Some(Write::UnlinkNewer),
        _ => is_retired.then_some(Write::RestartEarlier),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Write::{LinkEarlier, RestartEarlier, RetireNewer, UnlinkNewer};
    use super::*;

    fn csv(name: &str, replaces: &str, phase: &str) -> ClusterServiceVersion {
        let csv = json!({"metadata": {"name": name}, "spec": {"replaces": replaces}, "status": {"phase": phase}});
        serde_json::from_value(csv).unwrap()
    }

    #[test]
    fn the_writes_follow_from_the_two_csvs_alone() {
        let all = [LinkEarlier, RetireNewer, UnlinkNewer, RestartEarlier];
        for (earlier, newer, expected) in [
            (("", "Replacing"), Some(("a1", "Failed")), &all[..]),
            (("a0", "Succeeded"), Some(("a1", "Pending")), &all),
            (("a2", "Replacing"), Some(("a1", "Succeeded")), &all[1..]),
            (("a2", "Replacing"), Some(("", "Replacing")), &[RestartEarlier]),
            (("a2", "Pending"), Some(("", "Failed")), &[RetireNewer]),
            (("a2", ""), Some(("", "Replacing")), &[]),
            (("", "Replacing"), None, &[RestartEarlier]),
            (("a2", "Succeeded"), None, &[]),
        ] {
            let (mut earlier, mut newer, mut written) = (earlier, newer, Vec::new());
            while let Some(write) = next_write(
                &csv("a1", earlier.0, earlier.1),
                newer.map(|(replaces, phase)| csv("a2", replaces, phase)).as_ref(),
                written.last().copied(),
            ) {
                match write {
                    LinkEarlier => earlier.0 = "a2",
                    RetireNewer => newer = newer.map(|(replaces, _)| (replaces, "Replacing")),
                    UnlinkNewer => newer = newer.map(|(_, phase)| ("", phase)),
                    RestartEarlier => earlier.1 = "Pending",
                }
                written.push(write);
            }
            assert_eq!(written, expected);
        }
    }
}
