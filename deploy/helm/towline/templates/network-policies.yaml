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
    # Catalogs for packageserver, as open as OLM's catalog pods are.
    - ports: [{port: registry}]
    {{- end }}
    - ports: [{port: http}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
