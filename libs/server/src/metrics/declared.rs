//! Every metric of Towline.

use super::{Counter, Declaration, Histogram, Kind, Observed};

/// Makes a static of each metric, and the list [`DECLARED`].
macro_rules! declare {
    ($($topic:literal {
        $($constant:ident: $type:ident = $kind:expr, $name:literal [$($label:ident $(= $($value:literal)|+)?),*] $help:literal;)+
    })+) => {
        $($(#[doc = $help] pub static $constant: $type = $type::new(&declarations::$constant);)+)+

        mod declarations {
            use super::{Declaration, Kind};
            $($(pub(super) static $constant: Declaration = Declaration {
                name: $name,
                kind: $kind,
                labels: &[$((stringify!($label), &[$($($value),+)?])),*],
                help: $help,
            };)+)+
        }

        /// Every metric, by topic.
        pub static DECLARED: &[(&str, &[&Declaration])] = &[$(($topic, &[$(&declarations::$constant),+])),+];
    };
}

declare! {
    "Every service" {
        RECONCILES: Counter = Kind::Counter, "towline_reconciles"
            [controller, outcome = "success" | "failure" | "stalled", reason]
            "Reconciles that ran.";
        RECONCILE_DURATION: Histogram =
            Kind::Histogram(&[0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0]), "towline_reconcile_duration"
            [controller]
            "How long a reconcile ran.";
        EVENTS_DROPPED: Counter = Kind::Counter, "towline_events_dropped" [controller]
            "Events that caused no reconcile.";
        RECONCILES_UNGATED: Counter = Kind::Counter, "towline_reconciles_ungated" [controller]
            "Reconciles that ran without a budget because the gate was down.";
        CLUSTER_UNMANAGED: Observed = Kind::Gauge, "towline_cluster_unmanaged"
            [reason = "OLMIsRunning" | "AnotherInstallation" | "Unconfirmed" | "RecordNotWritten"]
            "1 while an installation for one cluster does not manage it, and absent otherwise. \
             In a fleet, see the condition `Managed` in `towline_guest_condition`.";
        REPLICA_DEGRADED: Observed = Kind::Gauge, "towline_replica_degraded"
            [reason = "WatchFailing" | "ReplicaBudgetExceeded" | "TaskFailed" | "OLMOperatorIsRunning"]
            "1 while a replica does not do all of its work on its own cluster, and absent otherwise.";
        LEASE_VALID: Observed = Kind::Gauge, "towline_lease_valid" []
            "0 while the replica's Lease is missing or has lapsed.";
        TASK_FAILURES: Counter = Kind::Counter, "towline_task_failures" []
            "Tasks that panicked, or ended though they should last.";
        REPLICA_BUDGET_BYTES: Observed = Kind::Gauge, "towline_replica_budget_bytes"
            [resource = "memory" | "disk", amount = "used" | "limit"]
            "The replica's totals.";
        GUEST_BUDGET_USED: Observed = Kind::Gauge, "towline_guest_budget_used"
            [guest, resource = "memory" | "disk" | "streams"]
            "What a guest of a fleet uses, in bytes or streams.";
        GRPC_CALLS_REFUSED: Counter = Kind::Counter, "towline_grpc_calls_refused" [code]
            "Calls that were refused for their caller, or for a limit on calls.";
        GRPC_CONNECTIONS_REFUSED: Counter = Kind::Counter, "towline_grpc_connections_refused"
            [clients = "users" | "services" | "registry"]
            "Connections that were closed because too many were open.";
        CERTIFICATE_EXPIRY_TIMESTAMP_SECONDS: Observed = Kind::Gauge, "towline_certificate_expiry_timestamp_seconds" []
            "When the certificate of this process expires.";
    }

    "The gate" {
        GATE_OBJECTS: Observed = Kind::Gauge, "towline_gate_objects"
            [controller, reason = "Running" | "Settled" | "Scheduled" | "Due" | "Backoff" | "Stalled" | "Breaker"
                | "GuestConcurrency" | "GuestRate" | "FleetConcurrency" | "FleetRate"]
            "The objects that the gate knows, by why they run or wait.";
        GUEST_CONDITION: Observed = Kind::Gauge, "towline_guest_condition" [guest, type, status, reason]
            "1 for the present state of each condition of each Guest.";
    }

    "Upgrade policies" {
        ROLLOUTS: Observed = Kind::Gauge, "towline_rollouts"
            [policy, package, state = "progressing" | "soaking" | "halted" | "complete" | "banned"]
            "Versions on their way through the waves.";
        UPGRADE_POLICY_VALID: Observed = Kind::Gauge, "towline_upgrade_policy_valid" [policy]
            "0 while the policy has a mistake, which holds its upgrades.";
        UPGRADE_POLICY_GUESTS: Observed = Kind::Gauge, "towline_upgrade_policy_guests"
            [policy, package, state = "installed" | "upgrading" | "below_minimum" | "banned" | "skipped" | "unknown"]
            "Guests by where the package stands. A guest can be in several states.";
        FLEET_SUBSCRIPTION_GUESTS: Observed = Kind::Gauge, "towline_fleet_subscription_guests"
            [fleet_subscription, state = "ready" | "progressing" | "failed" | "conflict" | "deselected" | "unknown"]
            "Guests by where they stand with a FleetSubscription.";
        FLEET_SUBSCRIPTION_HALTED: Observed = Kind::Gauge, "towline_fleet_subscription_halted" [fleet_subscription]
            "1 while more of its changes have failed than it tolerates, or its spec has a mistake.";
        UPGRADES_HELD: Observed = Kind::Gauge, "towline_upgrades_held" [reason]
            "Planned upgrades that a policy holds, each counted once in a guest.";
    }

    "Subscriptions" {
        SUBSCRIPTIONS: Observed = Kind::Gauge, "towline_subscriptions"
            [guest, state = "current" | "progressing" | "awaiting_approval" | "held" | "failed", reason]
            "Subscriptions by their health. For `held`, every reason but `VersionLimit` and `NoUpgradePath` is `Blocked`.";
        INSTALL_PLANS: Observed = Kind::Gauge, "towline_install_plans" [guest, phase]
            "InstallPlans by their phase.";
        SUBSCRIPTION_COUNT: Observed = Kind::Gauge, "subscription_count" []
            "Subscriptions in the guests of this replica, under OLM's name.";
        INSTALL_PLAN_COUNT: Observed = Kind::Gauge, "install_plan_count" []
            "InstallPlans in the guests of this replica, under OLM's name.";
        CSV_COUNT: Observed = Kind::Gauge, "csv_count" []
            "The CSVs that Towline runs, without their copies.";
        CSV_UPGRADE_COUNT: Observed = Kind::Gauge, "csv_upgrade_count" []
            "The CSVs that Towline has retired for a successor, since it took their cluster on.";
        CSV_SUCCEEDED: Observed = Kind::Gauge, "csv_succeeded" [namespace, name, version]
            "1 for a CSV that Towline runs and that has succeeded, and 0 for any other. It is absent in a fleet.";
        CSV_ABNORMAL: Observed = Kind::Gauge, "csv_abnormal" [namespace, name, version, phase, reason]
            "1 for each such CSV that has not succeeded. It is absent in a fleet.";
        SUBSCRIPTION_SYNC: Observed = Kind::Counter, "subscription_sync" [name, installed, channel, package, approval]
            "Passes over each Subscription's namespace. It is absent in a fleet.";
        OLM_RESOLUTION_DURATION: Histogram = Kind::Histogram(&[0.001, 0.01, 0.1, 1.0, 10.0]), "olm_resolution_duration"
            [outcome = "succeeded" | "failed"]
            "How long resolving a namespace took. OLM's is a summary, with the same `_sum` and `_count`.";
    }

    "Catalogs" {
        CATALOGS: Observed = Kind::Gauge, "towline_catalogs"
            [guest, state = "ready" | "stale" | "loading" | "failing" | "invalid"]
            "CatalogSources. `stale` ones serve their last good content, as an update was refused.";
        CATALOG_SNAPSHOTS_HELD: Observed = Kind::Gauge, "towline_catalog_snapshots_held" []
            "Distinct catalog contents in memory.";
        CATALOG_LOAD_DURATION: Histogram =
            Kind::Histogram(&[0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0]), "towline_catalog_load_duration"
            [outcome = "succeeded" | "failed"]
            "How long it took to read a catalog.";
        CATALOG_DIAL_FAILURES: Counter = Kind::Counter, "towline_catalog_dial_failures"
            [hop = "proxy" | "target" | "policy"]
            "Failed attempts to reach a catalog server.";
        BUNDLE_REQUESTS: Counter = Kind::Counter, "towline_bundle_requests"
            [outcome = "served" | "gone" | "pull_failed" | "unreadable" | "unavailable"]
            "Requests for a bundle's manifests.";
        PACKAGE_REQUESTS: Counter = Kind::Counter, "towline_package_requests" [code]
            "Requests to the API of PackageManifests, by their HTTP status.";
        CATALOG_SOURCE_COUNT: Observed = Kind::Gauge, "catalog_source_count" []
            "CatalogSources in the guests of this replica, under OLM's name.";
        CATALOGSOURCE_READY: Observed = Kind::Gauge, "catalogsource_ready" [namespace, name]
            "1 if the catalog answers. It is absent in a fleet.";
        CATALOG_SOURCE_SNAPSHOTS: Counter = Kind::Counter, "catalog_source_snapshots" [namespace, name]
            "Loads that brought new content or ended an outage. It is absent in a fleet.";
    }

    "InstallPlans" {
        PLAN_STEPS: Counter = Kind::Counter, "towline_plan_steps"
            [outcome = "created" | "present" | "waiting" | "failed"]
            "Steps that were tried.";
        INSTALLPLAN_WARNINGS: Counter = Kind::Counter, "installplan_warnings" []
            "Steps that the API server answered with a warning.";
    }

    "Node config" {
        NODEPOOLS: Observed = Kind::Gauge, "towline_nodepools"
            [mode, state = "settled" | "rollout_pending" | "failed" | "unknown", reason]
            "The NodePools that this replica holds.";
        NODEPOOL_MACHINES_PENDING: Observed = Kind::Gauge, "towline_nodepool_machines_pending" []
            "Machines in pools whose rollout is pending.";
        NODEPOOL_IMAGE_LOOKUPS: Counter = Kind::Counter, "towline_nodepool_image_lookups"
            [outcome = "success" | "failure"]
            "Look-ups of releases and labels in a registry.";
        NODEPOOL_SECRET_WRITES: Counter = Kind::Counter, "towline_nodepool_secret_writes"
            [operation = "create" | "patch" | "delete"]
            "Writes to token and user-data Secrets.";
    }

    "Images" {
        IMAGE_PULLS: Counter = Kind::Counter, "towline_image_pulls"
            [kind = "bundle" | "catalog" | "poll",
                outcome = "succeeded" | "forbidden" | "denied" | "not_found" | "unavailable" | "storage" | "invalid"]
            "Pulls and polls of images.";
        CACHE_BYTES: Observed = Kind::Gauge, "towline_cache_bytes" []
            "The size of the cache of pulled content.";
    }
}
