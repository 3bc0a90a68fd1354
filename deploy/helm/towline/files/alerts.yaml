# Each alert has an entry in docs/runbook.md, and a case in deploy/alerts/tests.yaml.
groups:
  - name: towline
    rules:
      - alert: TowlineServiceDown
        expr: max by (job) (up{job=~"catalog-registry-proxy|install-plan-executor|nodepool-config-generator|reconcile-gate|towline"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} answers."
          runbook_url: docs/runbook.md#towlineservicedown

      - alert: TowlineAbsent
        expr: absent(up{job=~"catalog-registry-proxy|install-plan-executor|nodepool-config-generator|reconcile-gate|towline"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no Towline to scrape."
          runbook_url: docs/runbook.md#towlineabsent

      - alert: TowlineGuestNotReady
        expr: max by (guest, reason) (towline_guest_condition{type="Ready", status!="True", reason!="Paused"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Guest {{ $labels.guest }} is not ready: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#towlineguestnotready

      - alert: TowlineNotManaging
        expr: max by (guest, reason) (towline_cluster_unmanaged or towline_guest_condition{type="Managed", status="False", reason!="Observing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Towline does not manage {{ or $labels.guest "its cluster" }}: {{ $labels.reason }}.'
          runbook_url: docs/runbook.md#towlinenotmanaging

      - alert: TowlinePackagesNotServed
        expr: max by (guest, reason) (towline_guest_condition{type="PackagesServed", status="False"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The API server of {{ $labels.guest }} cannot get PackageManifests from Towline: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#towlinepackagesnotserved

      - alert: TowlineReplicaDegraded
        expr: max by (job, reason) (towline_replica_degraded) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A replica of {{ $labels.job }} does not do all of its work: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#towlinereplicadegraded

      - alert: TowlineLeaseLapsed
        expr: min by (job) (towline_lease_valid) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A replica of {{ $labels.job }} has no valid Lease, and does no work."
          runbook_url: docs/runbook.md#towlineleaselapsed

      - alert: TowlineReplicaBudgetLow
        expr: max by (job, resource) (towline_replica_budget_bytes{amount="used"} / ignoring (amount) towline_replica_budget_bytes{amount="limit"}) > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A replica of {{ $labels.job }} has used most of its total for {{ $labels.resource }}."
          runbook_url: docs/runbook.md#towlinereplicabudgetlow

      - alert: TowlineCertificateExpiring
        expr: min by (job) (towline_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.job }} expires within a week."
          runbook_url: docs/runbook.md#towlinecertificateexpiring

      - alert: TowlineCatalogFailing
        expr: sum by (guest) (towline_catalogs{state=~"failing|invalid|stale"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A catalog of {{ $labels.guest }} cannot be read or updated."
          runbook_url: docs/runbook.md#towlinecatalogfailing

      - alert: TowlineSubscriptionFailed
        expr: sum by (guest, reason) (towline_subscriptions{state="failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A Subscription of {{ $labels.guest }} has failed: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#towlinesubscriptionfailed

      - alert: TowlineInstallStuck
        expr: sum by (guest) (towline_subscriptions{state="progressing"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "An install in {{ $labels.guest }} has been under way for an hour."
          runbook_url: docs/runbook.md#towlineinstallstuck

      - alert: TowlineRolloutHalted
        expr: max by (policy, package) (towline_rollouts{state="halted"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.package }} under {{ $labels.policy }} has halted."
          runbook_url: docs/runbook.md#towlinerollouthalted

      - alert: TowlineFleetSubscriptionHalted
        expr: max by (fleet_subscription) (towline_fleet_subscription_halted) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "FleetSubscription {{ $labels.fleet_subscription }} has halted, because a change failed."
          runbook_url: docs/runbook.md#towlinefleetsubscriptionhalted

      - alert: TowlineFleetSubscriptionConflict
        expr: max by (fleet_subscription) (towline_fleet_subscription_guests{state="conflict"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "FleetSubscription {{ $labels.fleet_subscription }} cannot be applied in some guests."
          runbook_url: docs/runbook.md#towlinefleetsubscriptionconflict

      - alert: TowlinePolicyInvalid
        expr: min by (policy) (towline_upgrade_policy_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "UpgradePolicy {{ $labels.policy }} has a mistake, and holds its upgrades."
          runbook_url: docs/runbook.md#towlinepolicyinvalid

      - alert: TowlineVersionNotAllowed
        expr: max by (policy, package) (towline_upgrade_policy_guests{state=~"below_minimum|banned"}) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "Guests still run a version of {{ $labels.package }} that {{ $labels.policy }} does not allow."
          runbook_url: docs/runbook.md#towlineversionnotallowed

      - alert: TowlineNodePoolFailed
        expr: sum by (reason) (towline_nodepools{state="failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The config of a NodePool cannot be resolved: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#towlinenodepoolfailed

      - alert: TowlineNodeRolloutPending
        expr: sum(towline_nodepools{state="rollout_pending"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The config of a NodePool differs from what its machines run."
          runbook_url: docs/runbook.md#towlinenoderolloutpending

      - alert: TowlineGateBypassed
        expr: sum(rate(towline_reconciles_ungated_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Services cannot reach the gate, so budgets are off and upgrades under a policy hold."
          runbook_url: docs/runbook.md#towlinegatebypassed

      - alert: TowlineBreakerOpen
        expr: sum by (controller) (towline_gate_objects{reason="Breaker"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An input of the {{ $labels.controller }} controller never settles."
          runbook_url: docs/runbook.md#towlinebreakeropen

      - alert: TowlineBudgetExhausted
        expr: sum by (reason) (towline_gate_objects{reason=~"FleetConcurrency|FleetRate"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Work is queueing for the fleet's budget: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#towlinebudgetexhausted
