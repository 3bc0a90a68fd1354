//! The reasons in statuses that decisions depend on.
//!
//! A variant's name is what clusters store and what the manual shows, so it must not be renamed.

closed_enum! {
    /// Why an UpgradePolicy or a Guest's windows keep an approved plan from starting.
    HoldReason {
        /// The policies cannot be read.
        PolicyUnknown,
        /// The gate has yet to decide.
        AwaitingGate,
        /// The gate does not answer.
        GateUnavailable,
        /// A policy bans the version.
        Banned,
        /// A policy that covers the package has a mistake.
        InvalidPolicy,
        /// The version has failed in some guest.
        Halted,
        /// An earlier wave has not succeeded.
        WaitingForWave,
        /// An earlier wave has not run the version for long enough.
        Soaking,
        /// A freeze is in force.
        Frozen,
        /// No window is open.
        OutsideWindow,
        /// The Guest is not ready, so the gate could not follow the upgrade.
        GuestNotReady,
        /// The bundle has no version by which waves could order it.
        NoVersion,
        /// The gate cannot write the policy's status.
        ProgressNotSaved,
        /// The policy already follows as many versions as it can.
        TooManyRollouts,
        /// A policy is paused.
        RolloutPaused,
        /// As many guests as a policy allows are upgrading.
        ConcurrencyLimit,
        /// A window of the Guest has a mistake.
        InvalidWindow,
        /// The version has not finished under a policy that is followed.
        WaitingForFollowed,
        /// A policy that is followed cannot be read.
        FollowedUnreadable,
    }
}

closed_enum! {
    /// Why an InstallPlan's condition `Installed` is false.
    PlanReason {
        /// OLM's reason for anything that goes wrong with a step.
        InstallComponentFailed,
        /// OLM's reason for a namespace that is not ready for installs.
        InstallCheckFailed,
        /// The content that the plan pins can no longer be had.
        ContentChanged,
        /// A later version of its operator was installed first.
        Superseded,
        /// Its Subscription's annotations rule it out.
        HeldBySubscription,
        /// The cluster is older than a CSV's `minKubeVersion`.
        KubernetesTooOld,
        /// A copy of another namespace's CSV has the name of its own.
        CopiedCSVInTheWay,
        /// Its status could not be written.
        StatusNotSaved;
        /// An UpgradePolicy holds it.
        Held(HoldReason)
    }
}

open_enum! {
    /// The reason of a Subscription's condition, or of its health. Those that are only shown, such as one that is
    /// copied from its plan or its CSV, are `Other`.
    SubscriptionReason {
        /// Its next step cannot be worked out.
        ResolutionFailed,
        /// No choice of bundles meets every requirement.
        ConstraintsNotSatisfiable,
        /// A pin or a ban rules the upgrade out.
        VersionLimit,
        /// Nothing in the channel replaces the installed CSV.
        NoUpgradePath,
        /// No upgrades lead to an UpgradePolicy's minimum.
        NoPathToMinimum,
        /// olm-operator has yet to remove the CSV that its own replaces.
        ReplacementInProgress,
        /// Another operator has to be installed or upgraded first.
        WaitingForDependency,
        /// A catalog that it needs has not been read yet.
        CatalogLoading,
        /// Its next bundle is being read.
        BundleUnpacking,
        /// Its next bundle cannot be read.
        BundleUnpackFailed,
        /// Its CSV was deleted.
        ClusterServiceVersionDeleted,
        /// Its upgrade gains permissions, and an UpgradePolicy has it wait for approval.
        NewPermissions,
        /// Its operator is being uninstalled.
        Uninstalling,
        /// Its uninstall cannot go on.
        UninstallRefused,
        /// The rollback that its annotation orders cannot begin.
        RollbackRefused,
    }
}

closed_enum! {
    /// Why an UpgradePolicy's status lists a guest, or names it in a halt.
    GuestReason {
        /// Its Guest is paused.
        Paused,
        /// Its Guest's mode is Observe.
        Observed,
        /// It does not answer, or has another manager.
        Unreachable,
        /// No executor reports on it.
        NotReported,
        /// It does not run the package.
        NotInstalled,
        /// It has no plan for an upgrade.
        NotOffered,
        /// No upgrades lead to the minimum.
        NoPath,
        /// Its plan is not approved.
        AwaitingApproval,
        /// Its plan is approved, and has not started.
        Held,
        /// Its plan has started, or its CSV has not succeeded yet.
        Installing,
        /// Its CSV has failed.
        CSVFailed,
        /// Its upgrade did not succeed in time.
        TimedOut,
    }
}

closed_enum! {
    /// The reason of a Subscription's condition `Uninstalling`.
    UninstallReason {
        /// Its checks have yet to run.
        Checking,
        /// A plan that has started is left to finish.
        WaitingForPlan,
        /// Operands have finalizers, and the operator that would remove those is down.
        WaitingForOperator,
        /// Its operands are being deleted.
        DeletingOperands,
        /// Its CSVs are being deleted.
        DeletingCSVs,
        /// An annotation cannot be read.
        InvalidAnnotation,
        /// Another operator needs this one, or another Subscription has the same CSV.
        InUse,
        /// It has operands, and nobody has said what to do about them.
        OperandsExist,
        /// The API server refused a request, or did not answer.
        RequestFailed,
    }
}

closed_enum! {
    /// The reason of a Subscription's condition `RolledBack`.
    RollbackReason {
        /// The earlier version runs.
        Succeeded,
        /// The earlier version is on its way.
        InProgress,
        /// The earlier version has failed too.
        Failed,
        /// The annotation does not name the installed version.
        NotInstalled,
        /// The earlier bundle is not known.
        NoPreviousBundle,
        /// A pin, a ban or a minimum rules the earlier version out.
        VersionLimit,
        /// olm-operator could not be led back from these CSVs.
        UnsupportedChain,
        /// An operator would lack something that it requires.
        RequirementsNotMet,
        /// The operator says that it must not be replaced now.
        NotUpgradeable,
        /// The earlier bundle's objects cannot be applied, for example because stored data would break.
        ObjectsRefused,
        /// The checks could not be made.
        CheckFailed,
    }
}

impl UninstallReason {
    /// Whether the uninstall is refused, and so does not go on by itself.
    pub fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::InvalidAnnotation | Self::InUse | Self::OperandsExist | Self::RequestFailed
        )
    }
}

impl PlanReason {
    /// Whether a plan that failed for this reason is never tried again.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::ContentChanged | Self::Superseded)
    }
}

/// The reason of the finding which says that a guest's CSVs have been compared with what Towline would write.
pub const OPERATORS_CHECKED: &str = "OperatorsChecked";
/// The reason of the finding that stands in its place while the CSVs are being read.
pub const OPERATORS_UNCHECKED: &str = "OperatorsUnchecked";
/// The reason of the finding about a running CSV that would fail under Towline.
pub const WOULD_FAIL: &str = "WouldFail";
/// The reason of the finding about a running CSV whose pods would get a new certificate.
pub const CERTIFICATE_WOULD_CHANGE: &str = "CertificateWouldChange";

/// A Guest's port for PackageManifests is open, but its API server's way does not lead there.
pub const NOT_ROUTED: &str = "NotRouted";
/// That way leads to Towline, but the API server does not call the APIService available.
pub const API_SERVICE_UNAVAILABLE: &str = "APIServiceUnavailable";
