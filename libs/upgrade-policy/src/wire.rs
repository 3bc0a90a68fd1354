//! How the gate tells an executor the reason for a hold.

use towline_kube_types::reasons::HoldReason;
use towline_proto::internal::v1::UpgradeHold;

const HOLDS: [(HoldReason, UpgradeHold); 16] = [
    (HoldReason::Banned, UpgradeHold::Banned),
    (HoldReason::InvalidPolicy, UpgradeHold::InvalidPolicy),
    (HoldReason::Halted, UpgradeHold::Halted),
    (HoldReason::WaitingForWave, UpgradeHold::WaitingForWave),
    (HoldReason::Soaking, UpgradeHold::Soaking),
    (HoldReason::Frozen, UpgradeHold::Frozen),
    (HoldReason::OutsideWindow, UpgradeHold::OutsideWindow),
    (HoldReason::GuestNotReady, UpgradeHold::GuestNotReady),
    (HoldReason::NoVersion, UpgradeHold::NoVersion),
    (HoldReason::ProgressNotSaved, UpgradeHold::ProgressNotSaved),
    (HoldReason::TooManyRollouts, UpgradeHold::TooManyRollouts),
    (HoldReason::RolloutPaused, UpgradeHold::RolloutPaused),
    (HoldReason::ConcurrencyLimit, UpgradeHold::ConcurrencyLimit),
    (HoldReason::InvalidWindow, UpgradeHold::InvalidWindow),
    (HoldReason::WaitingForFollowed, UpgradeHold::WaitingForFollowed),
    (HoldReason::FollowedUnreadable, UpgradeHold::FollowedUnreadable),
];

/// The value that the gate sends. The reasons that only an executor gives have none.
pub fn hold_to_wire(reason: HoldReason) -> UpgradeHold {
    HOLDS.iter().find(|pair| pair.0 == reason).map_or(UpgradeHold::Unspecified, |pair| pair.1)
}

/// The reason that the gate sent. A gate of another release may give none that this one knows.
pub fn hold_from_wire(hold: UpgradeHold) -> HoldReason {
    HOLDS.iter().find(|pair| pair.1 == hold).map_or(HoldReason::AwaitingGate, |pair| pair.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hold_on_the_wire_maps_to_the_reason_of_its_name_and_back() {
        let holds: Vec<_> =
            (1..100).filter_map(|number| UpgradeHold::try_from(number).ok()).collect();
        assert_eq!(holds.len(), HOLDS.len());
        for hold in holds {
            let reason = hold_from_wire(hold);
            assert_eq!(reason.as_str(), format!("{hold:?}"));
            assert_eq!(hold_to_wire(reason), hold);
        }
    }

    #[test]
    fn the_executors_own_reasons_are_not_sent_and_no_reason_still_holds() {
        for reason in
            [HoldReason::PolicyUnknown, HoldReason::AwaitingGate, HoldReason::GateUnavailable]
        {
            assert_eq!(hold_to_wire(reason), UpgradeHold::Unspecified, "{reason:?}");
        }
        assert_eq!(hold_from_wire(UpgradeHold::Unspecified), HoldReason::AwaitingGate);
    }
}
