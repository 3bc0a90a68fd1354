//! Decides whether an operator is healthy.
//!
//! [`assess`] is the only place that does so. Its answer becomes a condition of the Subscription,
//! which Argo CD reads, and the state that `towline status`, `explain`, `inventory`, the metrics
//! and a Guest's counts show.

use towline_kube_types::olm::{
    BANNED_VERSION_INSTALLED, BELOW_MINIMUM_VERSION, OPERATOR_FAILED, OPERATOR_PROGRESSING,
    OPERATOR_WAITING, RESOLUTION_FAILED, ROLLED_BACK, SubscriptionCondition, UNINSTALLING,
    UPGRADE_HELD,
};
use towline_kube_types::reasons::SubscriptionReason::{
    self, BundleUnpacking, CatalogLoading, NewPermissions, NoPathToMinimum, ReplacementInProgress,
    RollbackRefused, UninstallRefused, Uninstalling, VersionLimit, WaitingForDependency,
};
use towline_proto::v1::OperatorState;
use towline_resolver::DeadEndKind;

use crate::conditions::{CATALOGS_UNHEALTHY, PLAN_FAILED, UNPACK_FAILED, UNPACKING};
use crate::csv_state::{CsvProblem, CsvState};
use crate::decision::Decision;
use crate::progress::{SkipReason, SubscriptionProgress};
use crate::view::Plan;

/// The state of a Subscription, with the most urgent reason for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Health {
    pub(crate) state: OperatorState,
    pub(crate) reason: SubscriptionReason,
    pub(crate) message: String,
    /// Its CSV has succeeded, and nothing keeps it from upgrading but the user's own choice.
    pub(crate) healthy: bool,
}

/// What is known of a Subscription at the end of a pass.
pub(crate) struct Facts<'a> {
    pub(crate) decision: &'a Decision<'a>,
    pub(crate) progress: &'a SubscriptionProgress<'a>,
    /// The plan that its status refers to, and its CSV there.
    pub(crate) plan: Option<(&'a Plan, &'a str)>,
    pub(crate) csv: &'a CsvState,
    /// Its other conditions, some of which are kept from earlier passes.
    pub(crate) conditions: &'a [SubscriptionCondition],
}

impl Health {
    fn new(
        state: OperatorState,
        reason: impl Into<SubscriptionReason>,
        message: impl Into<String>,
    ) -> Self {
        Self { state, reason: reason.into(), message: message.into(), healthy: false }
    }

    /// Marks a wait as healthy, provided that the operator runs meanwhile.
    fn healthy_if(self, running: bool) -> Self {
        Self { healthy: running, ..self }
    }

    /// The type of the condition that publishes it. A healthy operator has none.
    pub(crate) fn condition_type(&self) -> Option<&'static str> {
        match self.state {
            _ if self.healthy => None,
            OperatorState::Failed => Some(OPERATOR_FAILED),
            OperatorState::Held | OperatorState::AwaitingApproval => Some(OPERATOR_WAITING),
            _ => Some(OPERATOR_PROGRESSING),
        }
    }
}

pub(crate) fn assess(facts: &Facts<'_>) -> Health {
    if let Some(health) = facts.uninstall() {
        return health;
    }
    let health =
        facts.refused_rollback().or_else(|| facts.failure()).unwrap_or_else(|| facts.next_step());
    let health = facts.with_health_checks(health);
    let Some(ban) = facts.raised(BANNED_VERSION_INSTALLED) else { return health };
    let has_no_way_out = health.state == OperatorState::Current || health.reason == VersionLimit;
    if has_no_way_out {
        return Health::new(OperatorState::Failed, &*ban.reason, &ban.message);
    }
    let message = format!("{}. {}", health.message.trim_end_matches('.'), ban.message);
    Health { message, healthy: false, ..health }
}

impl Facts<'_> {
    fn raised(&self, type_: &str) -> Option<&SubscriptionCondition> {
        let mut conditions = self.conditions.iter();
        conditions.find(|condition| condition.type_ == type_ && condition.status == "True")
    }

    fn uninstall(&self) -> Option<Health> {
        let condition = self.conditions.iter().find(|condition| condition.type_ == UNINSTALLING)?;
        Some(match self.raised(UNINSTALLING) {
            Some(_) => Health::new(OperatorState::Progressing, Uninstalling, &condition.message),
            None => Health::new(OperatorState::Failed, UninstallRefused, &condition.message),
        })
    }

    /// An operator is not healthy while a policy's health check fails.
    fn with_health_checks(&self, health: Health) -> Health {
        let report = self.decision.view.observations.health.get(self.progress.name());
        let report = report.filter(|report| Some(&*report.csv) == self.progress.installed);
        match report.and_then(|report| report.failure.as_ref()) {
            None => health,
            Some(failure) if health.state == OperatorState::Current => {
                Health::new(OperatorState::Progressing, "HealthCheckFailing", failure)
            }
            Some(failure) => {
                let message = format!("{}; also, {failure}", health.message.trim_end_matches('.'));
                Health { message, healthy: false, ..health }
            }
        }
    }

    /// A refused rollback needs a person, unless an upgrade takes the operator off its version.
    fn refused_rollback(&self) -> Option<Health> {
        let rollback = self.progress.rollback.as_ref().filter(|_| !self.is_installing())?;
        rollback.refusal(self.decision.view, self.progress.name())?;
        let condition = self.conditions.iter().find(|condition| condition.type_ == ROLLED_BACK)?;
        Some(Health::new(OperatorState::Failed, RollbackRefused, &condition.message))
    }

    /// Something that needs a person. A failure to install comes first, since it often causes the rest.
    fn failure(&self) -> Option<Health> {
        let failed = |type_: &str| {
            let condition = self.raised(type_)?;
            Some(Health::new(OperatorState::Failed, type_, &condition.message))
        };
        let fatal = self.csv.problem().filter(|problem| problem.fatal);
        let fatal = fatal.filter(|problem| !(problem.mended_by_install && self.is_installing()));
        let install = [RESOLUTION_FAILED, UNPACK_FAILED, PLAN_FAILED].into_iter().find_map(failed);
        match (install, fatal) {
            (Some(health), Some(CsvProblem { message, .. })) => {
                let message = format!("{}. {message}", health.message.trim_end_matches('.'));
                Some(Health { message, ..health })
            }
            (Some(health), None) => Some(health),
            (None, Some(CsvProblem { reason, message, .. })) => {
                Some(Health::new(OperatorState::Failed, reason.clone(), message))
            }
            (None, None) => failed(CATALOGS_UNHEALTHY),
        }
    }

    fn next_step(&self) -> Health {
        use OperatorState::{AwaitingApproval, Current, Held, Progressing};
        let running = matches!(self.csv, CsvState::Succeeded);
        if let Some((reason, message)) = self.open_plan().and_then(|(plan, _)| plan.obstacle()) {
            return Health::new(Held, reason, message);
        }
        let next = self.next();
        if let Some(CsvProblem { reason, message, .. }) = self.csv.problem() {
            return match next {
                Some((csv, false)) => {
                    let message = format!("{csv} awaits approval. {message}");
                    Health::new(AwaitingApproval, "RequiresApproval", message)
                }
                _ => Health::new(Progressing, reason.clone(), message),
            };
        }
        let raised = |type_| self.raised(type_).map(|set| ((*set.reason).into(), &set.message));
        if let Some((reason @ NoPathToMinimum, message)) = raised(BELOW_MINIMUM_VERSION) {
            return Health::new(Held, reason, message);
        }
        if let Some((reason, message)) = raised(UPGRADE_HELD) {
            return match reason {
                ReplacementInProgress | CatalogLoading | WaitingForDependency => {
                    Health::new(Progressing, reason, message)
                }
                VersionLimit => Health::new(Held, reason, message).healthy_if(running),
                NewPermissions => {
                    Health::new(AwaitingApproval, reason, message).healthy_if(running)
                }
                _ => Health::new(Held, reason, message),
            };
        }
        if let Some(unpacking) = self.raised(UNPACKING) {
            return Health::new(Progressing, BundleUnpacking, &unpacking.message);
        }
        let (name, resolution) = (self.progress.name(), &self.decision.resolution);
        match (next, &self.progress.skip, resolution.failed.get(name)) {
            (Some((csv, false)), ..) => {
                Health::new(AwaitingApproval, "RequiresApproval", format!("{csv} awaits approval"))
                    .healthy_if(running)
            }
            (Some((csv, true)), ..) => {
                Health::new(Progressing, "Installing", format!("{csv} is being installed"))
            }
            (None, Some(SkipReason::Replacing(older)), _) => {
                let message = format!("olm-operator has yet to remove {older}");
                Health::new(Progressing, ReplacementInProgress, message)
            }
            (None, Some(SkipReason::CheckingRollback), _) => {
                Health::new(Progressing, "RollingBack", "its rollback is being checked")
            }
            (None, Some(_), _) => {
                Health::new(Progressing, "Installing", "its InstallPlan has not completed")
            }
            // Every catalog loads again after a restart, which does not make a running operator unhealthy.
            (None, None, Some(failure)) => {
                Health::new(Progressing, CatalogLoading, &failure.message).healthy_if(running)
            }
            (None, None, None) if running => {
                let dead_end = resolution.dead_ends.get(name);
                let ended = dead_end.filter(|dead_end| dead_end.kind == DeadEndKind::ChannelEnded);
                let message = ended.map_or("its channel offers nothing newer", |end| &end.message);
                Health::new(Current, "AtLatestKnown", message).healthy_if(true)
            }
            (None, None, None) => Health::new(Progressing, "Installing", "it has no CSV yet"),
        }
    }

    fn open_plan(&self) -> Option<(&Plan, &str)> {
        self.plan.filter(|(plan, _)| !plan.has_ended())
    }

    /// The CSV that comes next, and whether its plan is approved or would be.
    fn next(&self) -> Option<(&str, bool)> {
        let chosen = self
            .decision
            .next(self.progress.name())
            .map(|selection| (&*selection.bundle.name, !self.decision.needs_approval(selection)));
        self.open_plan().map(|(plan, csv)| (csv, plan.object.spec.approved)).or(chosen)
    }

    /// Whether a CSV is on its way, with nothing to wait for.
    fn is_installing(&self) -> bool {
        self.next().is_some_and(|(_, approved)| approved)
            && self.open_plan().is_none_or(|(plan, _)| plan.obstacle().is_none())
    }
}
