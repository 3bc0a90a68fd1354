image:
  # Each image is <repository>/<binary>:<tag>, as `make images` names them.
  repository: localhost/towline
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

fleet:
  # false: manage this cluster. true: manage every Guest, and install nothing here.
  enabled: false
  # For Guests in the release's own namespace: the names of the Secrets and ConfigMaps that they refer to.
  guestCredentials: []

followedClusters:
  # A Secret in the release's namespace, with a kubeconfig for each management cluster whose UpgradePolicies are followed.
  # Each key is the name by which a policy's spec.follow knows that cluster.
  secretName: ""

# Also run the operators, in place of olm-operator. In a fleet, each Guest has spec.runOperators instead.
runOperators: false

packages:
  # Also serve PackageManifests, in place of packageserver, and register their APIService. That must not exist yet.
  # In a fleet, each Guest has spec.packages instead.
  enabled: false

olm:
  # With runOperators: add what the cluster lacks of OLM's CRDs, roles, namespaces and global OperatorGroup.
  # They outlive an uninstall. Set false if the chart is rendered without a cluster that has OLM's already.
  install: true
  # The namespace whose operators serve all others.
  operatorsNamespace: operators

# Catalogs in this namespace serve all others. In a fleet, each Guest names its own.
globalCatalogNamespace: olm

# Where Towline pulls catalogs and bundles from, in every cluster; see docs/disconnected.md. Nodes have their own settings.
registries:
  # As in {source: quay.io, mirrors: [registry.example.com/quay], neverContactSource: true}.
  mirrors: []
  # The text of a registries.conf: --set-file registries.conf=/etc/containers/registries.conf
  conf: ""
  # PEM certificates that are trusted beside the image's: --set-file registries.ca=ca.pem
  ca: ""
  # Registries that may use any certificate, or plain HTTP.
  insecure: []
  # If any are given, the only registries, namespaces or repositories whose images may be asked for.
  allowed: []
  blocked: []
  # Each has scopes, and either publicKey or issuer and subject. It may have fulcioCA, rekorKey and matchTag.
  signatures: []

# Any key of the settings file; see docs/settings.md.
settings: {}

# Variables for every service, such as GRPC_PROXY, HTTPS_PROXY, NO_PROXY and OTEL_*.
env: []

otlp:
  # An OTLP/gRPC receiver for traces and metrics, as in http://collector.monitoring:4317.
  endpoint: ""

# Each also takes env, nodeSelector, tolerations, affinity, volumes and volumeMounts.
services:
  catalog:
    replicas: 1
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {memory: 2Gi}
  executor:
    replicas: 1
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {memory: 2Gi}
  nodepool:
    replicas: 1
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 1Gi}
  gate:
    replicas: 1
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 512Mi}

nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# The limit of each pod's scratch volume. Keep it above the settings budget.replica_disk and
# catalog.images.cache_megabytes together, because a pod that passes it is evicted.
scratchSizeLimit: 20Gi

tls:
  # generated: a Job makes a CA and certificates, and a CronJob renews them.
  # certManager: cert-manager does.
  mode: generated
  certManager:
    # An issuer that signs for Towline alone and fills ca.crt. Empty makes one.
    issuerRef: {}

crds:
  # Towline's own CRDs. They upgrade with the chart and outlive an uninstall.
  install: true

networkPolicy:
  enabled: true
  # Peers that may call gRPC besides the services. They also need a role.
  grpcFrom: []
  # Peers that may read the catalogs that Towline serves to packageserver. Empty allows the pods labelled
  # app=packageserver in globalCatalogNamespace and in openshift-operator-lifecycle-manager.
  packageserverFrom: []
  # In a fleet, peers that may reach the Guests' ports for PackageManifests. Empty allows HyperShift's konnectivity agents.
  packagesFrom: []
  # Peers that may reach /metrics. Empty allows all. They also need a token that may get /metrics.
  metricsFrom: []

podDisruptionBudget:
  enabled: true

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  rules:
    enabled: false
    labels: {}
    # Where your copy of docs/runbook.md is published.
    runbookURL: docs/runbook.md
  # ConfigMaps for Grafana's dashboard sidecar.
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
