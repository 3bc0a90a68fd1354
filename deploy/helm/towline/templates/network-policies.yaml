{{- if .Values.networkPolicy.enabled }}
{{- range $key, $binary := include "towline.services" . | fromYaml }}
---
# Egress stays open: API servers, proxies and registries can be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "towline.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $binary }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels:
              {{- include "towline.selector" $ | nindent 14 }}
        {{- range $.Values.networkPolicy.grpcFrom }}
        - {{ toJson . }}
        {{- end }}
    {{- if and (eq $key "catalog") (not $.Values.fleet.enabled) }}
    # This port describes the catalogs of every namespace, so only packageserver may read it. Any pod can carry
    # packageserver's label, so its namespace counts too.
    - ports: [{port: registry}]
      from:
        {{- range $.Values.networkPolicy.packageserverFrom }}
        - {{ toJson . }}
        {{- else }}
        {{- range uniq (list $.Values.globalCatalogNamespace "openshift-operator-lifecycle-manager") }}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote . }}
          podSelector:
            matchLabels: {app: packageserver}
        {{- end }}
        {{- end }}
    {{- end }}
    {{- if and (eq $key "catalog") $.Values.packages.enabled }}
    # No selector can name the API server. Each caller is checked.
    - ports: [{port: packages}]
    {{- end }}
    {{- if and (eq $key "catalog") $.Values.fleet.enabled }}
    {{- $ports := dig "gate" "packages_ports" "20000-29999" $.Values.settings | toString | nospace | splitList "-" }}
    - ports: [{port: {{ first $ports | int }}, endPort: {{ last $ports | int }}}]
      from:
        {{- range $.Values.networkPolicy.packagesFrom }}
        - {{ toJson . }}
        {{- else }}
        - namespaceSelector:
            matchLabels: {hypershift.openshift.io/hosted-control-plane: "true"}
          podSelector:
            matchLabels: {app: konnectivity-agent}
        {{- end }}
    {{- end }}
    - ports: [{port: http}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
