# `make compose` builds these images, writes .compose/ and brings this up; see docs/install.md.
#
#   control: etcd, API server, the four services, Prometheus ─┐
#                                                           proxy
#   guest:   the catalog, as catalog.olm.svc ─────────────────┘

x-locked: &locked
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure
  networks: [control]

x-settings: &settings
  TOWLINE_KUBECONFIG: /kubernetes/kubeconfig
  TOWLINE_LISTEN: 0.0.0.0:50051
  TOWLINE_HTTP__LISTEN: 0.0.0.0:8080
  GRPC_PROXY: socks5://proxy:1080
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

services:
  catalog-registry-proxy:
    <<: *locked
    image: localhost/towline/catalog-registry-proxy:compose
    environment: {<<: *settings, TOWLINE_ADVERTISE: catalog-registry-proxy}
    volumes: ["./.compose/client:/kubernetes:ro"]
    depends_on: [apiserver, proxy]

  install-plan-executor:
    <<: *locked
    image: localhost/towline/install-plan-executor:compose
    environment: {<<: *settings, TOWLINE_ADVERTISE: install-plan-executor, TOWLINE_RUN_OPERATORS: "true"}
    volumes: ["./.compose/client:/kubernetes:ro"]
    depends_on: [apiserver]

  nodepool-config-generator:
    <<: *locked
    image: localhost/towline/nodepool-config-generator:compose
    environment: {<<: *settings, TOWLINE_ADVERTISE: nodepool-config-generator}
    volumes: ["./.compose/client:/kubernetes:ro"]
    depends_on: [apiserver]

  reconcile-gate:
    <<: *locked
    image: localhost/towline/reconcile-gate:compose
    environment: {<<: *settings, TOWLINE_ADVERTISE: reconcile-gate}
    volumes: ["./.compose/client:/kubernetes:ro"]
    depends_on: [apiserver]

  etcd:
    <<: *locked
    image: localhost/towline/etcd:compose
    command:
      - --data-dir=/tmp/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379

  apiserver:
    <<: *locked
    image: localhost/towline/kube-apiserver:compose
    command:
      - --etcd-servers=http://etcd:2379
      - --authorization-mode=RBAC
      - --client-ca-file=/tls/ca.crt
      - --tls-cert-file=/tls/tls.crt
      - --tls-private-key-file=/tls/tls.key
      - --service-account-key-file=/tls/tls.crt
      - --service-account-signing-key-file=/tls/tls.key
      - --service-account-issuer=https://apiserver
      - --service-cluster-ip-range=10.96.0.0/16
    volumes: ["./.compose/apiserver:/tls:ro"]
    ports: ["127.0.0.1:${API_PORT:-6443}:6443"]
    depends_on: [etcd]

  controller-manager:
    <<: *locked
    image: localhost/towline/kube-controller-manager:compose
    command:
      - --kubeconfig=/kubernetes/kubeconfig
      - --controllers=serviceaccount-token,serviceaccount,garbagecollector,namespace
      - --service-account-private-key-file=/tls/tls.key
      - --root-ca-file=/tls/ca.crt
      - --leader-elect=false
      - --secure-port=0
    volumes: ["./.compose/client:/kubernetes:ro", "./.compose/apiserver:/tls:ro"]
    depends_on: [apiserver]

  # There is no node, so this calls the operators' Deployments ready.
  fake-kubelet:
    <<: *locked
    image: localhost/towline/fake-kubelet:compose
    command: [/kubernetes/kubeconfig]
    volumes: ["./.compose/client:/kubernetes:ro"]
    depends_on: [apiserver]

  proxy:
    <<: *locked
    image: localhost/towline/microsocks:compose
    networks: [control, guest]

  catalog:
    <<: *locked
    image: localhost/towline/towline:compose
    command: [catalog, serve, /catalog, --listen, "0.0.0.0:50051"]
    volumes: ["./.compose/catalog:/catalog:ro"]
    networks:
      guest: {aliases: [catalog.olm.svc]}

  prometheus:
    <<: *locked
    image: localhost/towline/prometheus:compose
    command: [--config.file=/etc/prometheus.yaml, --storage.tsdb.path=/tmp/data]
    volumes:
      - ./deploy/compose/prometheus.yaml:/etc/prometheus.yaml:ro
      - ./deploy/alerts/alerts.yaml:/etc/alerts.yaml:ro
      - ./.compose/metrics:/metrics:ro
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  # The profile `observability` pulls public images, and is untested.
  collector:
    profiles: [observability]
    image: otel/opentelemetry-collector:0.111.0
    volumes: ["./deploy/compose/collector.yaml:/etc/otelcol/config.yaml:ro"]
    networks: [control]

  grafana:
    profiles: [observability]
    image: grafana/grafana:11.3.0
    environment: {GF_AUTH_ANONYMOUS_ENABLED: "true"}
    volumes:
      - ./deploy/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/towline.yaml:ro
      - ./deploy/compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/towline.yaml:ro
      - ./deploy/dashboards:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    networks: [control]

networks:
  control: {}
  guest: {internal: true}
