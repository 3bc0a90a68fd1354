//! Decides what to do about the manager record next. It does no I/O.

use std::time::Duration;

use super::record::{Holder, ManagerRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The record is ours.
    Manage,
    /// The record is ours, and somebody wants a sign of life.
    Answer,
    /// The record is free, or its holder is gone.
    Claim,
    /// A fleet holds the record, and has not been heard from lately.
    Ask,
    /// Another installation holds the record.
    Wait,
}

/// `silence` is how long the holder has been watched without a sign of life.
pub(super) fn next(record: Option<&ManagerRecord>, ours: &Holder, silence: Duration) -> Step {
    let Some(record) = record else { return Step::Claim };
    if record.is_held_by(ours) {
        return if record.asked { Step::Answer } else { Step::Manage };
    }
    // A fleet keeps its cluster through an outage or a pause, so that its upgrade policies go on applying.
    if record.is_of_fleet() && matches!(ours, Holder::Cluster { .. }) {
        return Step::Wait;
    }
    // A fleet that has not been asked has no cause to write, so its silence proves nothing.
    if record.is_of_fleet() && !record.asked {
        return if silence >= record.silence_limit / 3 { Step::Ask } else { Step::Wait };
    }
    if silence >= record.silence_limit { Step::Claim } else { Step::Wait }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(identity: &str, asked: bool) -> Option<ManagerRecord> {
        let annotations = if asked { json!({"towline.dev/asked-at": "x"}) } else { json!({}) };
        let spec = json!({"holderIdentity": identity, "leaseDurationSeconds": 30});
        let lease = json!({"metadata": {"annotations": annotations}, "spec": spec});
        ManagerRecord::read(&serde_json::from_value(lease).unwrap())
    }

    #[test]
    fn a_record_is_taken_only_when_it_is_free_or_its_holder_has_stayed_silent() {
        let ours = Holder::Fleet {
            namespace: "towline".into(),
            guest: "clusters/acme".into(),
            guest_uid: "1".into(),
        };
        for (identity, asked, silence, expected) in [
            ("", false, 0, Step::Claim),
            ("fleet/towline/1", false, 999, Step::Manage),
            ("fleet/towline/1", true, 0, Step::Answer),
            ("cluster/towline", false, 29, Step::Wait),
            ("cluster/towline", false, 30, Step::Claim),
            ("fleet/towline/2", false, 9, Step::Wait),
            ("fleet/towline/2", false, 999, Step::Ask),
            ("fleet/other/1", true, 29, Step::Wait),
            ("fleet/other/1", true, 30, Step::Claim),
            ("cluster/../secrets", false, 30, Step::Ask),
            ("something else", true, 30, Step::Claim),
        ] {
            let step = next(record(identity, asked).as_ref(), &ours, Duration::from_secs(silence));
            assert_eq!(step, expected, "{identity:?}, asked: {asked}, after {silence} s");
        }
    }

    #[test]
    fn an_installation_for_one_cluster_never_takes_it_from_a_fleet() {
        let ours = Holder::Cluster { namespace: "kube-system".into() };
        for (identity, asked, expected) in [
            ("fleet/towline/1", false, Step::Wait),
            ("fleet/towline/1", true, Step::Wait),
            ("cluster/towline", false, Step::Claim),
            ("cluster/kube-system", false, Step::Manage),
        ] {
            let step = next(record(identity, asked).as_ref(), &ours, Duration::from_hours(24));
            assert_eq!(step, expected, "{identity:?}, asked: {asked}");
        }
    }
}
