//! An UpgradePolicy that follows one in another management cluster. The input is the two, as JSON.

use serde_json::Deserializer;
use towline_kube_types::v1alpha1::{UpgradePolicy, UpgradePolicyStatus};
use towline_upgrade_policy::{Policy, Reading, review};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let mut objects = Deserializer::from_slice(input).into_iter::<UpgradePolicy>().map(Result::ok);
    let (own, followed) = (objects.next()??, objects.next()??);
    let mut policy = Policy::new(&own);
    policy.read_followed(|_, _| Reading::Read(&followed));
    let (policies, now) = ([policy], jiff::Timestamp::from_second(1_800_000_000).unwrap());
    let next = |last: &UpgradePolicyStatus| review(&policies, [last], &[], now).statuses.remove(0);
    let status = next(&own.status.clone().unwrap_or_default());
    assert_eq!(next(&status), status, "the gate would write again");
    let is_ready = status
        .conditions
        .iter()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True");
    if policies[0].error().is_some() {
        assert!(!is_ready, "a policy with a mistake is Ready");
        return None;
    }
    assert!(
        !is_ready || own.spec.follow.is_empty() || Policy::new(&followed).error().is_none(),
        "it follows a policy with a mistake"
    );
    Some(())
}
