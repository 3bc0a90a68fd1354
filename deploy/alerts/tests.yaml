# promtool test rules deploy/alerts/tests.yaml
#
# Each case shows one alert quiet before its time, then firing for the bad series and not for the others.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="reconcile-gate", instance="a"}', values: 0x30}
      - {series: 'up{job="install-plan-executor", instance="b"}', values: 0x30}
      - {series: 'up{job="install-plan-executor", instance="c"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineServiceDown, eval_time: 4m}
      - alertname: TowlineServiceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: reconcile-gate}
            exp_annotations:
              summary: "No replica of reconcile-gate answers."
              runbook_url: docs/runbook.md#towlineservicedown

  - interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineAbsent, eval_time: 9m}
      - alertname: TowlineAbsent
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Prometheus finds no Towline to scrape."
              runbook_url: docs/runbook.md#towlineabsent

  - interval: 1m
    input_series:
      - {series: 'towline_guest_condition{guest="a/a", type="Ready", status="False", reason="ProxyUnreachable"}', values: 1x30}
      - {series: 'towline_guest_condition{guest="b/b", type="Ready", status="False", reason="Paused"}', values: 1x30}
      - {series: 'towline_guest_condition{guest="c/c", type="Ready", status="True", reason="Connected"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineGuestNotReady, eval_time: 9m}
      - alertname: TowlineGuestNotReady
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, guest: a/a, reason: ProxyUnreachable}
            exp_annotations:
              summary: "Guest a/a is not ready: ProxyUnreachable."
              runbook_url: docs/runbook.md#towlineguestnotready

  - interval: 1m
    input_series:
      - {series: 'towline_cluster_unmanaged{job="catalog-registry-proxy", reason="OLMIsRunning"}', values: 1x30}
      - {series: 'towline_cluster_unmanaged{job="install-plan-executor", reason="OLMIsRunning"}', values: 1x30}
      - {series: 'towline_guest_condition{guest="a/a", type="Managed", status="False", reason="AnotherInstallation"}', values: 1x30}
      - {series: 'towline_guest_condition{guest="b/b", type="Managed", status="False", reason="Observing"}', values: 1x30}
      - {series: 'towline_guest_condition{guest="c/c", type="Managed", status="True", reason="Managing"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineNotManaging, eval_time: 9m}
      - alertname: TowlineNotManaging
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, reason: OLMIsRunning}
            exp_annotations:
              summary: "Towline does not manage its cluster: OLMIsRunning."
              runbook_url: docs/runbook.md#towlinenotmanaging
          - exp_labels: {severity: warning, guest: a/a, reason: AnotherInstallation}
            exp_annotations:
              summary: "Towline does not manage a/a: AnotherInstallation."
              runbook_url: docs/runbook.md#towlinenotmanaging

  - interval: 1m
    input_series:
      - {series: 'towline_catalogs{guest="a/a", state="failing"}', values: 1x30}
      - {series: 'towline_catalogs{guest="b/b", state="failing"}', values: 0x30}
      - {series: 'towline_catalogs{guest="b/b", state="ready"}', values: 2x30}
    alert_rule_test:
      - {alertname: TowlineCatalogFailing, eval_time: 14m}
      - alertname: TowlineCatalogFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, guest: a/a}
            exp_annotations:
              summary: "A catalog of a/a cannot be read or updated."
              runbook_url: docs/runbook.md#towlinecatalogfailing

  - interval: 1m
    input_series:
      - {series: 'towline_subscriptions{guest="a/a", state="failed", reason="ConstraintsNotSatisfiable"}', values: 1x30}
      - {series: 'towline_subscriptions{guest="b/b", state="awaiting_approval", reason="RequiresApproval"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineSubscriptionFailed, eval_time: 14m}
      - alertname: TowlineSubscriptionFailed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, guest: a/a, reason: ConstraintsNotSatisfiable}
            exp_annotations:
              summary: "A Subscription of a/a has failed: ConstraintsNotSatisfiable."
              runbook_url: docs/runbook.md#towlinesubscriptionfailed

  - interval: 1m
    input_series:
      - {series: 'towline_subscriptions{guest="a/a", state="progressing"}', values: 1x90}
      - {series: 'towline_subscriptions{guest="b/b", state="progressing"}', values: 1x20 0x70}
    alert_rule_test:
      - {alertname: TowlineInstallStuck, eval_time: 59m}
      - alertname: TowlineInstallStuck
        eval_time: 63m
        exp_alerts:
          - exp_labels: {severity: warning, guest: a/a}
            exp_annotations:
              summary: "An install in a/a has been under way for an hour."
              runbook_url: docs/runbook.md#towlineinstallstuck

  - interval: 1m
    input_series:
      - {series: 'towline_rollouts{policy="p", package="etcd", state="halted"}', values: 1x30}
      - {series: 'towline_rollouts{policy="p", package="loki", state="halted"}', values: 0x30}
    alert_rule_test:
      - {alertname: TowlineRolloutHalted, eval_time: 0m}
      - alertname: TowlineRolloutHalted
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, policy: p, package: etcd}
            exp_annotations:
              summary: "The rollout of etcd under p has halted."
              runbook_url: docs/runbook.md#towlinerollouthalted

  - interval: 1m
    input_series:
      - {series: 'towline_fleet_subscription_halted{fleet_subscription="etcd"}', values: 0 1x90}
      - {series: 'towline_fleet_subscription_halted{fleet_subscription="calm"}', values: 0x90}
    alert_rule_test:
      - {alertname: TowlineFleetSubscriptionHalted, eval_time: 1m}
      - alertname: TowlineFleetSubscriptionHalted
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, fleet_subscription: etcd}
            exp_annotations:
              summary: "FleetSubscription etcd has halted, because a change failed."
              runbook_url: docs/runbook.md#towlinefleetsubscriptionhalted

  - interval: 1m
    input_series:
      - {series: 'towline_fleet_subscription_guests{fleet_subscription="etcd", state="ready"}', values: 5x90}
      - {series: 'towline_fleet_subscription_guests{fleet_subscription="calm", state="conflict"}', values: 1x90}
    alert_rule_test:
      - {alertname: TowlineFleetSubscriptionConflict, eval_time: 50m}
      - alertname: TowlineFleetSubscriptionConflict
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, fleet_subscription: calm}
            exp_annotations:
              summary: "FleetSubscription calm cannot be applied in some guests."
              runbook_url: docs/runbook.md#towlinefleetsubscriptionconflict

  - interval: 1m
    input_series:
      - {series: 'towline_upgrade_policy_valid{policy="p"}', values: 0x30}
      - {series: 'towline_upgrade_policy_valid{policy="q"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlinePolicyInvalid, eval_time: 4m}
      - alertname: TowlinePolicyInvalid
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, policy: p}
            exp_annotations:
              summary: "UpgradePolicy p has a mistake, and holds its upgrades."
              runbook_url: docs/runbook.md#towlinepolicyinvalid

  - interval: 1m
    input_series:
      - {series: 'towline_upgrade_policy_guests{policy="p", package="etcd", state="banned"}', values: 2x1500}
      - {series: 'towline_upgrade_policy_guests{policy="p", package="loki", state="installed"}', values: 2x1500}
    alert_rule_test:
      - {alertname: TowlineVersionNotAllowed, eval_time: 1439m}
      - alertname: TowlineVersionNotAllowed
        eval_time: 1443m
        exp_alerts:
          - exp_labels: {severity: warning, policy: p, package: etcd}
            exp_annotations:
              summary: "Guests still run a version of etcd that p does not allow."
              runbook_url: docs/runbook.md#towlineversionnotallowed

  - interval: 1m
    input_series:
      - {series: 'towline_nodepools{state="failed", reason="InvalidConfig"}', values: 1x30}
      - {series: 'towline_nodepools{state="settled", reason="UpToDate"}', values: 9x30}
    alert_rule_test:
      - {alertname: TowlineNodePoolFailed, eval_time: 14m}
      - alertname: TowlineNodePoolFailed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, reason: InvalidConfig}
            exp_annotations:
              summary: "The config of a NodePool cannot be resolved: InvalidConfig."
              runbook_url: docs/runbook.md#towlinenodepoolfailed

  - interval: 1m
    input_series:
      - {series: 'towline_nodepools{state="rollout_pending"}', values: 1x60}
    alert_rule_test:
      - {alertname: TowlineNodeRolloutPending, eval_time: 29m}
      - alertname: TowlineNodeRolloutPending
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "The config of a NodePool differs from what its machines run."
              runbook_url: docs/runbook.md#towlinenoderolloutpending

  - interval: 1m
    input_series:
      - {series: 'towline_reconciles_ungated_total{controller="plans"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: TowlineGateBypassed, eval_time: 9m}
      - alertname: TowlineGateBypassed
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Services cannot reach the gate, so budgets are off and upgrades under a policy hold."
              runbook_url: docs/runbook.md#towlinegatebypassed

  - interval: 1m
    input_series:
      - {series: 'towline_gate_objects{controller="plans", reason="Breaker"}', values: 1x30}
      - {series: 'towline_gate_objects{controller="catalogs", reason="Backoff"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineBreakerOpen, eval_time: 9m}
      - alertname: TowlineBreakerOpen
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, controller: plans}
            exp_annotations:
              summary: "An input of the plans controller never settles."
              runbook_url: docs/runbook.md#towlinebreakeropen

  - interval: 1m
    input_series:
      - {series: 'towline_gate_objects{reason="FleetRate"}', values: 40x30}
      - {series: 'towline_gate_objects{reason="GuestRate"}', values: 40x30}
    alert_rule_test:
      - {alertname: TowlineBudgetExhausted, eval_time: 14m}
      - alertname: TowlineBudgetExhausted
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, reason: FleetRate}
            exp_annotations:
              summary: "Work is queueing for the fleet's budget: FleetRate."
              runbook_url: docs/runbook.md#towlinebudgetexhausted

  - interval: 1m
    input_series:
      - {series: 'towline_replica_degraded{job="a", reason="WatchFailing"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineReplicaDegraded, eval_time: 4m}
      - alertname: TowlineReplicaDegraded
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, reason: WatchFailing}
            exp_annotations:
              summary: "A replica of a does not do all of its work: WatchFailing."
              runbook_url: docs/runbook.md#towlinereplicadegraded

  - interval: 1m
    input_series:
      - {series: 'towline_lease_valid{job="a", instance="1"}', values: 0x30}
      - {series: 'towline_lease_valid{job="a", instance="2"}', values: 1x30}
      - {series: 'towline_lease_valid{job="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlineLeaseLapsed, eval_time: 4m}
      - alertname: TowlineLeaseLapsed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: "A replica of a has no valid Lease, and does no work."
              runbook_url: docs/runbook.md#towlineleaselapsed

  - interval: 1m
    input_series:
      - {series: 'towline_replica_budget_bytes{job="a", resource="memory", amount="used"}', values: 80x30}
      - {series: 'towline_replica_budget_bytes{job="a", resource="memory", amount="limit"}', values: 100x30}
      - {series: 'towline_replica_budget_bytes{job="a", resource="disk", amount="used"}', values: 50x30}
      - {series: 'towline_replica_budget_bytes{job="a", resource="disk", amount="limit"}', values: 100x30}
    alert_rule_test:
      - {alertname: TowlineReplicaBudgetLow, eval_time: 14m}
      - alertname: TowlineReplicaBudgetLow
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, resource: memory}
            exp_annotations:
              summary: "A replica of a has used most of its total for memory."
              runbook_url: docs/runbook.md#towlinereplicabudgetlow

  - interval: 1m
    input_series:
      - {series: 'towline_certificate_expiry_timestamp_seconds{job="a"}', values: 86400x30}
      - {series: 'towline_certificate_expiry_timestamp_seconds{job="b"}', values: 8640000x30}
    alert_rule_test:
      - {alertname: TowlineCertificateExpiring, eval_time: 14m}
      - alertname: TowlineCertificateExpiring
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: "A certificate of a expires within a week."
              runbook_url: docs/runbook.md#towlinecertificateexpiring

  - interval: 1m
    input_series:
      - {series: 'towline_guest_condition{guest="a/a", type="PackagesServed", status="False", reason="NotRouted"}', values: 1x30}
      - {series: 'towline_guest_condition{guest="b/b", type="PackagesServed", status="True", reason="Answers"}', values: 1x30}
    alert_rule_test:
      - {alertname: TowlinePackagesNotServed, eval_time: 4m}
      - alertname: TowlinePackagesNotServed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, guest: a/a, reason: NotRouted}
            exp_annotations:
              summary: "The API server of a/a cannot get PackageManifests from Towline: NotRouted."
              runbook_url: docs/runbook.md#towlinepackagesnotserved
