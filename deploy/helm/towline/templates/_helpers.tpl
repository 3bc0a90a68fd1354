{{/* The key of each service under `services`, and its binary. */}}
{{- define "towline.services" -}}
catalog: catalog-registry-proxy
executor: install-plan-executor
nodepool: nodepool-config-generator
gate: reconcile-gate
{{- end }}

{{/* Short enough for the longest suffix to fit a label. */}}
{{- define "towline.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "towline.selector" -}}
app.kubernetes.io/name: towline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "towline.labels" -}}
{{ include "towline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of a namespaced object. Takes the root and a suffix for the name. */}}
{{- define "towline.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "towline.name" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "towline.labels" $root | nindent 2 }}
{{- end }}

{{/* Takes the root and a binary. */}}
{{- define "towline.image" -}}
{{- $root := index . 0 -}}
image: {{ printf "%s/%s:%s" $root.Values.image.repository (index . 1) (default $root.Chart.AppVersion $root.Values.image.tag) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
{{- end }}

{{/* The restricted Pod Security level. No user id is named, so that OpenShift may choose one. */}}
{{- define "towline.securityContext" -}}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The user's settings, between our defaults and those that the chart's other objects rely on. */}}
{{- define "towline.settings" -}}
{{- /* [::] is every address of both IP families. */ -}}
{{- $defaults := dict "listen" "[::]:50051" "http" (dict "listen" "[::]:8080") -}}
{{- $fixed := dict
  "fleet" .Values.fleet.enabled
  "namespace" (ternary .Release.Namespace .Values.globalCatalogNamespace .Values.fleet.enabled)
  "tls" (dict "dir" "/etc/towline/tls")
  "catalog" (dict "registry_port" 50052)
  "gate" (dict "release" (include "towline.name" .))
  "lease" (dict "namespace" .Release.Namespace) -}}
{{- if or .Values.runOperators .Values.settings.run_operators }}
{{- if .Values.fleet.enabled }}{{ fail "runOperators is for one cluster; in a fleet, set spec.runOperators of each Guest" }}{{ end }}
{{- if not .Values.runOperators }}{{ fail "set runOperators in place of settings.run_operators, so that the rights are granted too" }}{{ end }}
{{- $_ := set $fixed "run_operators" true }}
{{- end }}
{{- if .Values.packages.enabled }}
{{- if .Values.fleet.enabled }}{{ fail "packages.enabled is for one cluster; in a fleet, set spec.packages of each Guest" }}{{ end }}
{{- $tls := $fixed.tls.dir }}
{{- $_ := set $fixed.catalog "packages" (dict
  "listen" "[::]:5443"
  "cert" (printf "%s/tls.crt" $tls)
  "key" (printf "%s/tls.key" $tls)
  "api_service_ca" (printf "%s/ca.crt" $tls)) }}
{{- end }}
{{- if .Values.followedClusters.secretName }}
{{- $_ := set $fixed.gate "followed_clusters" "/etc/towline/followed" }}
{{- end }}
{{- range $key, $value := (include "towline.registries" . | fromJson).settings }}
{{- if hasKey (dig "catalog" "registries" dict $.Values.settings) $key }}
{{- fail (printf "settings.catalog.registries.%s is also given under registries; keep one" $key) }}
{{- end }}
{{- $_ := merge $fixed.catalog (dict "registries" (dict $key $value)) }}
{{- end }}
{{ mergeOverwrite $defaults (deepCopy .Values.settings) $fixed | toToml }}
{{- end }}

{{/* The port of a listen address. Takes the address, which may be unset, and the default port. */}}
{{- define "towline.port" -}}
{{ index . 0 | default "" | toString | regexFind "[0-9]+$" | default (index . 1) }}
{{- end }}

{{/* The name of an object outside the release's namespace. Takes the root and a suffix. */}}
{{- define "towline.globalName" -}}
{{ (index . 0).Release.Namespace }}:{{ include "towline.name" (index . 0) }}-{{ index . 1 }}
{{- end }}

{{/* The metadata of such an object. Takes the root, a suffix, and a namespace unless it has none. */}}
{{- define "towline.globalMetadata" -}}
name: {{ include "towline.globalName" . | quote }}
{{- if gt (len .) 2 }}
namespace: {{ index . 2 }}
{{- end }}
labels:
  {{- include "towline.labels" (index . 0) | nindent 2 }}
{{- end }}

{{/* The subjects of a binding. Takes the root, and then the suffix of each ServiceAccount. */}}
{{- define "towline.subjects" -}}
{{- $root := first . -}}
subjects:
  {{- range rest . }}
  - {kind: ServiceAccount, name: {{ include "towline.name" $root }}-{{ . }}, namespace: {{ $root.Release.Namespace | quote }}}
  {{- end }}
{{- end }}

{{/* What the pods that run `towline` share. Takes the root, the suffix of their ServiceAccount, and the arguments. */}}
{{- define "towline.commandPod" -}}
{{- $root := index . 0 -}}
serviceAccountName: {{ include "towline.name" $root }}-{{ index . 1 }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
nodeSelector: {{ toJson $root.Values.nodeSelector }}
tolerations: {{ toJson $root.Values.tolerations }}
containers:
  - name: towline
    {{- include "towline.image" (list $root "towline") | nindent 4 }}
    args: {{ index . 2 | toJson }}
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 128Mi}
    {{- include "towline.securityContext" $root | nindent 4 }}
    terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
