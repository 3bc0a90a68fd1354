#!/usr/bin/env bash
# Runs docker-compose.yml with images made on this machine.
#
#   compose.sh up BIN   pack the binaries in BIN, start everything, install the example operator
#   compose.sh down     stop everything and remove .compose/
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly STATE=.compose
readonly SERVICES=(catalog-registry-proxy install-plan-executor nodepool-config-generator reconcile-gate)
export API_PORT=${API_PORT:-6443} PROMETHEUS_PORT=${PROMETHEUS_PORT:-9090}

compose() {
  if docker compose version >/dev/null 2>&1; then docker compose "$@"; else docker-compose "$@"; fi
}

kube() { kubectl --kubeconfig "$STATE/kubeconfig" --cache-dir "$STATE/cache" --request-timeout 20s "$@"; }

await() { # WHAT CMD...
  local deadline=$((SECONDS + 180))
  until "${@:2}" >"$STATE/await.log" 2>&1; do
    if ((SECONDS > deadline)); then
      cat "$STATE/await.log" >&2
      compose logs --no-color --tail 8 >&2
      echo "Gave up waiting for $1. 'make compose-down' cleans up." >&2
      exit 1
    fi
    sleep 1
  done
}

load() { # BINARY
  deploy/images/pack.sh "localhost/towline/$(basename "$1"):compose" "$STATE/image.tar" "$1"
  docker load --quiet --input "$STATE/image.tar"
  rm "$STATE/image.tar"
}

load_images() { # BIN
  local program
  for program in "${SERVICES[@]}" towline fake-kubelet; do load "$1/$program"; done
  for program in etcd kube-apiserver kube-controller-manager microsocks; do load "$(command -v "$program")"; done
  # Debian's build reads its web pages from disk.
  mkdir -p "$STATE/pages/usr/share"
  [[ ! -d /usr/share/prometheus ]] || ln -sfn /usr/share/prometheus "$STATE/pages/usr/share/prometheus"
  FILES=$STATE/pages load "$(command -v prometheus)"
}

certificate() { # KEY CERTIFICATE OPTION...
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -keyout "$1" -out "$2" "${@:3}" 2>"$STATE/openssl.log" || { cat "$STATE/openssl.log" >&2; exit 1; }
}

issue() { # FOLDER SUBJECT NAMES
  mkdir -p "$STATE/$1"
  certificate "$STATE/$1/tls.key" "$STATE/$1/tls.crt" -subj "$2" -CA "$STATE/ca.crt" -CAkey "$STATE/ca.key" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth -addext "subjectAltName=$3"
  cp "$STATE/ca.crt" "$STATE/$1"
  chmod a+r "$STATE/$1"/* # for the containers' user; the folder above keeps everyone else out
}

kubeconfig() { # SERVER
  cat <<END
apiVersion: v1
kind: Config
current-context: compose
contexts: [{name: compose, context: {cluster: compose, user: admin}}]
clusters:
  - name: compose
    cluster: {server: "$1", certificate-authority-data: $(base64 -w0 "$STATE/ca.crt")}
users:
  - name: admin
    user:
      client-certificate-data: $(base64 -w0 "$STATE/client/tls.crt")
      client-key-data: $(base64 -w0 "$STATE/client/tls.key")
END
}

write_credentials() {
  certificate "$STATE/ca.key" "$STATE/ca.crt" -subj /CN=compose-ca
  issue apiserver /CN=apiserver DNS:apiserver,IP:127.0.0.1
  issue client /CN=admin/O=system:masters DNS:admin
  kubeconfig https://apiserver:6443 >"$STATE/client/kubeconfig"
}

# The services show their metrics only to a token that may get /metrics.
write_metrics_token() {
  kube apply --server-side -f - <<END
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus, namespace: olm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:monitoring"}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: olm}]
END
  kube -n olm create token prometheus --duration 8760h >"$STATE/metrics/token"
}

up() { # BIN
  umask 022
  install -d -m 700 "$STATE"
  [[ -e $STATE/client/kubeconfig ]] || write_credentials
  kubeconfig "https://127.0.0.1:$API_PORT" >"$STATE/kubeconfig"
  mkdir -p "$STATE/catalog" "$STATE/metrics"
  "$1/towline" catalog render examples/bundles >"$STATE/catalog/catalog.json"
  "$1/towline" crds >"$STATE/crds.yaml"
  "$1/towline" crds --olm >"$STATE/olm-crds.yaml"
  load_images "$1"

  compose up --detach
  await "the control plane" kube get namespace default
  kube apply --server-side -f "$STATE/olm-crds.yaml" -f - <<<'{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "olm"}}'
  kube wait --for=condition=Established -f "$STATE/olm-crds.yaml"
  write_metrics_token
  kube apply --server-side -f "$STATE/crds.yaml" -f examples/subscription.yaml
  await "the operator" kube -n greeter wait csv/greeter.v0.2.0 --for=jsonpath='{.status.phase}'=Succeeded --timeout 5s
  kube -n greeter get installplans,clusterserviceversions
  cat <<END

The example operator is installed, from a catalog that only the proxy can reach.

  export KUBECONFIG=$PWD/$STATE/kubeconfig
  Prometheus: http://127.0.0.1:$PROMETHEUS_PORT
  To stop:    make compose-down
END
}

case ${1:-} in
  up) up "${2:?name the folder of the binaries}" ;;
  down)
    compose --profile observability down --volumes --timeout 5
    rm -rf "$STATE"
    ;;
  *) sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
