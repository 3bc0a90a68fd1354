{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
{{- $account := printf "%s-metrics" (include "towline.name" $) }}
---
# Prometheus shows this account's token, which may get /metrics and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "towline.metadata" (list $ "metrics") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Namespace }}:{{ $account }}
  labels:
    {{- include "towline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $.Release.Namespace }}:{{ $account }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "towline.metadata" (list $ "metrics-token") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $account }}
type: kubernetes.io/service-account-token
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "towline.metadata" (list $ "services") | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "towline.selector" $ | nindent 6 }}
  # The alerts and dashboards know a service by its binary's name.
  jobLabel: app.kubernetes.io/component
  endpoints:
    - port: http
      interval: {{ .interval | quote }}
      authorization:
        credentials: {name: {{ $account }}-token, key: token}
      # A `namespace` label names a catalog's or a pool's, not ours.
      honorLabels: true
{{- end }}
{{- end }}

{{- with .Values.monitoring.rules }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "towline.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
  {{- $url := .runbookURL }}
  {{- range $rules.groups }}
  {{- range .rules }}
  {{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $url .annotations.runbook_url) }}
  {{- end }}
  {{- end }}
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "towline.metadata" (list $ "dashboards") | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{- ($.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
