# The source of the Grafana dashboards; `make generate` writes them out. Each leads with what is
# failing, then lists who is affected, then shows rates and timing.

def panel($type; $title; $expr): {type: $type, title: $title, targets: [{refId: "A", expr: $expr}]};

def steps($colour): {mode: "absolute", steps: [{color: "green", value: null}, {color: $colour, value: 1}]};

def stat($title; $colour; $expr):
  panel("stat"; $title; $expr)
  | .targets[0].instant = true
  | .options = {colorMode: "background", graphMode: "none"}
  | .fieldConfig.defaults = {noValue: "0", decimals: 0, thresholds: steps($colour)};

def failures($title; $expr): stat($title; "red"; $expr);
def waiting($title; $expr): stat($title; "orange"; $expr);
def total($title; $expr): stat($title; "green"; $expr) | .options.colorMode = "none";

def table($title; $expr):
  panel("table"; $title; $expr)
  | .targets[0] += {instant: true, format: "table"}
  | .fieldConfig.defaults = {noValue: "None"}
  | .transformations = [{id: "organize", options: {excludeByName: {Time: true}, renameByName: {Value: "count"}}}];

def graph($title; $unit; $labels; $expr):
  panel("timeseries"; $title; $expr)
  | .targets[0].legendFormat = ($labels | split(", ") | map("{{\(.)}}") | join(" "))
  | .fieldConfig.defaults = {unit: $unit, min: 0};

def level($title; $labels; $metric): graph($title; "short"; $labels; "sum by (\($labels)) (\($metric))");

def rate($title; $labels; $metric):
  graph($title; "ops"; $labels; "sum by (\($labels)) (rate(\($metric)[$__rate_interval]))");

def p95($title; $labels; $metric):
  graph($title; "s"; $labels; "histogram_quantile(0.95, sum by (le, \($labels)) (rate(\($metric)_bucket[$__rate_interval])))");

# Each row shares the grid's width among its panels.
def layout:
  [foreach .[] as $row ({y: 0, h: 0}; {y: (.y + .h), h: (if $row[0].type == "stat" then 4 else 8 end)};
    . as $at | (24 / ($row | length) | floor) as $w
    | $row | to_entries[] | .value + {gridPos: ($at + {x: (.key * $w), w: $w})})]
  | [to_entries[] | .value + {id: (.key + 1), datasource: {type: "prometheus", uid: "${datasource}"}}];

def guest_variable: {
  name: "guest", label: "Guest", type: "query", refresh: 2, sort: 1,
  datasource: {type: "prometheus", uid: "${datasource}"},
  query: "label_values(towline_catalogs, guest)",
  multi: true, includeAll: true, allValue: ".*", current: {text: "All", value: "$__all"}
};

def dashboard($title; $rows): {
  uid: "towline-\($name)", title: "Towline / \($title)", tags: ["towline"],
  schemaVersion: 39, refresh: "30s", time: {from: "now-3h", to: "now"},
  links: [{type: "dashboards", tags: ["towline"], title: "Towline", includeVars: true, keepTime: true}],
  templating: {list: (
    [{name: "datasource", label: "Data source", type: "datasource", query: "prometheus"}]
    + if $rows | tostring | contains("$guest") then [guest_variable] else [] end)},
  panels: ($rows | layout)
};

"guest=~\"$guest\"" as $g
| "job=~\"catalog-registry-proxy|install-plan-executor|nodepool-config-generator|reconcile-gate|towline\"" as $ours
| {
  fleet: dashboard("Fleet"; [
    [failures("Replicas down"; "sum(1 - up{\($ours)})"),
     failures("Guests not ready"; "count(towline_guest_condition{\($g), type=\"Ready\", status!=\"True\", reason!=\"Paused\"})"),
     failures("Catalogs failing"; "sum(towline_catalogs{\($g), state=~\"failing|invalid\"})"),
     failures("Subscriptions failed"; "sum(towline_subscriptions{\($g), state=\"failed\"})"),
     failures("Rollouts halted"; "sum(towline_rollouts{state=\"halted\"})"),
     failures("Policies invalid"; "sum(1 - towline_upgrade_policy_valid)")],
    [table("Guests not ready"; "sum by (guest, reason) (towline_guest_condition{\($g), type=\"Ready\", status!=\"True\"})"),
     table("Guests with failed Subscriptions"; "topk(50, sum by (guest) (towline_subscriptions{\($g), state=\"failed\"}) > 0)")],
    [level("Guests by readiness"; "reason"; "towline_guest_condition{\($g), type=\"Ready\"}"),
     level("Guests by mode"; "reason"; "towline_guest_condition{\($g), type=\"Managed\"}")],
    [level("Rollouts"; "package, state"; "towline_rollouts"),
     level("Guests under a policy"; "package, state"; "towline_upgrade_policy_guests"),
     level("Upgrades that a policy holds"; "reason"; "towline_upgrades_held")],
    [failures("FleetSubscriptions halted"; "sum(towline_fleet_subscription_halted)"),
     level("Guests under a FleetSubscription"; "fleet_subscription, state"; "towline_fleet_subscription_guests")]
  ]),

  catalogs: dashboard("Catalogs and tunnels"; [
    [failures("Catalogs failing"; "sum(towline_catalogs{\($g), state=~\"failing|invalid\"})"),
     failures("Tunnels down"; "count(towline_guest_condition{\($g), type=\"TunnelReachable\", status=\"False\"})"),
     waiting("Catalogs serving old content"; "sum(towline_catalogs{\($g), state=\"stale\"})"),
     total("Catalogs ready"; "sum(towline_catalogs{\($g), state=\"ready\"})")],
    [table("Guests with catalogs not ready"; "sum by (guest, state) (towline_catalogs{\($g), state!=\"ready\"}) > 0"),
     table("Tunnels down"; "sum by (guest, reason) (towline_guest_condition{\($g), type=\"TunnelReachable\", status=\"False\"})")],
    [rate("Failed dials, by the hop that failed"; "hop"; "towline_catalog_dial_failures_total"),
     rate("Bundle requests"; "outcome"; "towline_bundle_requests_total"),
     rate("Image pulls"; "kind, outcome"; "towline_image_pulls_total")],
    [p95("Time to load a catalog, 95th percentile"; "outcome"; "towline_catalog_load_duration_seconds"),
     level("Distinct catalogs in memory"; "instance"; "towline_catalog_snapshots_held"),
     (level("Cache on disk"; "instance"; "towline_cache_bytes") | .fieldConfig.defaults.unit = "bytes")]
  ]),

  installs: dashboard("Installs"; [
    [failures("Subscriptions failed"; "sum(towline_subscriptions{\($g), state=\"failed\"})"),
     waiting("Held or awaiting approval"; "sum(towline_subscriptions{\($g), state=~\"held|awaiting_approval\"})"),
     total("Current"; "sum(towline_subscriptions{\($g), state=\"current\"})")],
    [table("Failed, by cause"; "sum by (guest, reason) (towline_subscriptions{\($g), state=\"failed\"}) > 0"),
     table("Waiting, by cause"; "sum by (guest, reason) (towline_subscriptions{\($g), state=~\"held|awaiting_approval\"}) > 0")],
    [level("Subscriptions"; "state"; "towline_subscriptions{\($g)}"),
     level("InstallPlans"; "phase"; "towline_install_plans{\($g)}")],
    [rate("Steps"; "outcome"; "towline_plan_steps_total"),
     p95("Time to resolve a namespace, 95th percentile"; "outcome"; "olm_resolution_duration_seconds")]
  ]),

  "node-config": dashboard("Node config"; [
    [failures("Pools failed"; "sum(towline_nodepools{state=\"failed\"})"),
     waiting("Machines in pools that will roll"; "sum(towline_nodepool_machines_pending)"),
     total("Pools"; "sum(towline_nodepools)")],
    [table("Pools not settled, by cause"; "sum by (state, reason) (towline_nodepools{state!=\"settled\"}) > 0"),
     level("Pools"; "mode, state"; "towline_nodepools")],
    [rate("Release look-ups"; "outcome"; "towline_nodepool_image_lookups_total"),
     rate("Secret writes"; "operation"; "towline_nodepool_secret_writes_total")]
  ]),

  gate: dashboard("Gate"; [
    [failures("Objects failing"; "sum(towline_gate_objects{reason=~\"Backoff|Stalled|Breaker\"})"),
     waiting("Reconciles without the gate, last hour"; "sum(increase(towline_reconciles_ungated_total[1h]))"),
     total("Objects"; "sum(towline_gate_objects)")],
    [table("Objects that run or wait, and why"; "sum by (controller, reason) (towline_gate_objects{reason!=\"Settled\"}) > 0"),
     rate("Failed reconciles"; "controller, reason"; "towline_reconciles_total{outcome!=\"success\"}")],
    [rate("Reconciles"; "controller"; "towline_reconciles_total"),
     rate("Events dropped"; "controller"; "towline_events_dropped_total"),
     p95("Time to reconcile, 95th percentile"; "controller"; "towline_reconcile_duration_seconds")]
  ])
}[$name]
