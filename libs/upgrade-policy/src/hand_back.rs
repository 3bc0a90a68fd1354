//! The Subscriptions that OLM would move where Towline would not. They become Manual before OLM starts.

use kube::ResourceExt;
use towline_catalog::Version;
use towline_kube_types::olm::{
    APPROVE_FIRST_INSTALL_ANNOTATION, Approval, BANNED_VERSION_INSTALLED, CRDS_ANNOTATION,
    INSTALL_PLANS_ANNOTATION, MANUAL_WHILE_ANNOTATION, ON_DELETE_ANNOTATION, OPERANDS_ANNOTATION,
    RECORD_ANNOTATIONS, RESOLUTION_FAILED, Subscription, SubscriptionCondition, TOWLINE_PREFIX,
    UPGRADE_HELD, VERSION_ANNOTATION,
};
use towline_kube_types::reasons::SubscriptionReason;

use crate::Policy;

/// Our annotations that limit no version. Any other is a pin, or may be a misspelt one.
const NOT_PINS: [&str; 5] = [
    INSTALL_PLANS_ANNOTATION,
    APPROVE_FIRST_INSTALL_ANNOTATION,
    ON_DELETE_ANNOTATION,
    OPERANDS_ANNOTATION,
    CRDS_ANNOTATION,
];

/// What holds an Automatic Subscription back under Towline alone, if anything does.
///
/// `policies` are those that select its cluster, as far as the caller can read them. The Subscription's
/// conditions tell what the others did to it.
pub fn reason_to_hold<'p>(
    subscription: &Subscription,
    installed: Option<&Version>,
    policies: impl IntoIterator<Item = &'p Policy>,
) -> Option<String> {
    if subscription.spec.install_plan_approval == Approval::Manual {
        return None;
    }
    let csv = subscription.status.as_ref().map(|status| &*status.installed_csv);
    let is_manual = subscription.is_manual_while(csv.filter(|csv| !csv.is_empty()));
    let pin = subscription.annotations().iter().find(|(key, value)| {
        let is_empty_pin = *key == VERSION_ANNOTATION && value.trim().is_empty();
        // Kubernetes accepts an annotation's prefix in any case.
        key.to_ascii_lowercase().starts_with(TOWLINE_PREFIX)
            && !NOT_PINS.contains(&key.as_str())
            && !RECORD_ANNOTATIONS.contains(&key.as_str())
            && (*key != MANUAL_WHILE_ANNOTATION || is_manual)
            && !is_empty_pin
    });
    if let Some((key, value)) = pin {
        return Some(format!("it has the annotation {key}: {value:.200}"));
    }
    let mut conditions = subscription.status.iter().flat_map(|status| &status.conditions);
    if let Some(condition) = conditions.find(|condition| is_our_hold(condition)) {
        return Some(format!("{}: {:.500}", condition.reason, condition.message));
    }
    let package = &subscription.spec.name;
    policies.into_iter().find_map(|policy| {
        // A ban of only older versions can never affect this Subscription again.
        let is_behind = policy.error().is_none()
            && policy.bans().any(|(banned, range)| {
                banned == package && installed.is_some_and(|version| range.ends_below(version))
            });
        policy.forbids(package, None).filter(|_| !is_behind).map(|(_, message)| message)
    })
}

fn is_our_hold(condition: &SubscriptionCondition) -> bool {
    // A failed resolution has one reason for every constraint, so only its message tells ours from OLM's.
    let names_our_limit =
        ["UpgradePolicy ", TOWLINE_PREFIX].iter().any(|name| condition.message.contains(name));
    // Any other reason, even an unknown one, counts as Towline's own.
    let holds_olm_too = matches!(
        condition.reason.as_str().into(),
        SubscriptionReason::CatalogLoading
            | SubscriptionReason::ClusterServiceVersionDeleted
            | SubscriptionReason::ConstraintsNotSatisfiable
            | SubscriptionReason::NoUpgradePath
            | SubscriptionReason::ReplacementInProgress
            | SubscriptionReason::WaitingForDependency
    );
    condition.status == "True"
        && match condition.type_.as_str() {
            UPGRADE_HELD => names_our_limit || !holds_olm_too,
            RESOLUTION_FAILED => names_our_limit,
            BANNED_VERSION_INSTALLED => true,
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_held(mut subscription: Value, installed: &str, banned: Option<&str>) -> bool {
        subscription["spec"]["name"] = "a".into();
        let packages = json!([{"name": "a", "banned": banned}, {"name": "b", "banned": ">=0.0.0"}]);
        let policy = json!({"metadata": {"name": "p"}, "spec": {"packages": packages}});
        let policy = Policy::new(&serde_json::from_value(policy).unwrap());
        let subscription = serde_json::from_value(subscription).unwrap();
        reason_to_hold(&subscription, installed.parse().ok().as_ref(), [&policy]).is_some()
    }

    #[test]
    fn a_pin_holds_unless_the_subscription_is_manual_already() {
        for (key, value, approval, expected) in [
            ("towline.dev/version", "<2.0.0", "", true),
            ("towline.dev/verison", "<2.0.0", "Automatic", true),
            ("towline.dev/version", "<2.0.0", "Manual", false),
            ("towline.dev/version", "", "", false),
            ("towline.dev/hold", "", "", true),
            ("Towline.dev/version", "<2.0.0", "", true),
            ("towline.dev/install-plans", "separate", "", false),
            ("towline.dev/on-delete", "uninstall", "", false),
            ("towline.dev/previous-bundle", "{}", "", false),
            ("towline.dev/rollback-from", "2.0.0", "", true),
            ("towline.dev/manual-while", "none", "", true),
            ("towline.dev/manual-while", "a.v0.9.0", "", false),
            ("example.com/version", "1", "", false),
        ] {
            let subscription = json!({"metadata": {"annotations": {key: value}}, "spec": {"installPlanApproval": approval}});
            assert_eq!(is_held(subscription, "1.0.0", None), expected, "{key}={value} {approval}");
        }
    }

    #[test]
    fn only_the_conditions_that_olm_would_not_respect_hold() {
        let ban = "UpgradePolicy p, which rules out b.v1";
        for (type_, reason, message, expected) in [
            ("UpgradeHeld", "VersionLimit", "", true),
            ("UpgradeHeld", "WaitingForWave", "", true),
            ("UpgradeHeld", "Halted", "", true),
            ("UpgradeHeld", "OutsideWindow", "", true),
            ("UpgradeHeld", "Frozen", "", true),
            ("UpgradeHeld", "ConstraintsNotSatisfiable", ban, true),
            ("UpgradeHeld", "ConstraintsNotSatisfiable", "b needs a.v1", false),
            ("UpgradeHeld", "ReplacementInProgress", "", false),
            ("UpgradeHeld", "NoUpgradePath", "nothing replaces a.v1", false),
            ("ResolutionFailed", "ConstraintsNotSatisfiable", ban, true),
            ("ResolutionFailed", "ConstraintsNotSatisfiable", "no such package", false),
            ("BelowMinimumVersion", "UpgradeNeeded", "UpgradePolicy p asks for more", false),
        ] {
            let condition =
                json!({"type": type_, "status": "True", "reason": reason, "message": message});
            let subscription = json!({"metadata": {}, "status": {"conditions": [condition]}});
            assert_eq!(is_held(subscription, "1.0.0", None), expected, "{condition}");
        }
    }

    #[test]
    fn a_ban_holds_unless_all_of_it_lies_below_the_installed_version() {
        for (banned, installed, expected) in [
            ("3.0.0", "2.0.0", true),
            ("1.0.0 || >=3.0.0", "2.0.0", true),
            ("2.x", "2.1.0", true),
            ("<2.0.0", "", true),
            ("<=2.0.0", "2.0.0-1", true),
            ("!=2.0.0", "2.0.0", true),
            ("1.x", "2.0.0-1", false),
            ("not a range", "2.0.0", true),
            ("<2.0.0", "2.0.0", false),
            ("1.0.0 || >=1.2.0 <=1.3.0", "2.0.0", false),
        ] {
            assert_eq!(
                is_held(json!({"metadata": {}}), installed, Some(banned)),
                expected,
                "{banned}"
            );
        }
    }
}
