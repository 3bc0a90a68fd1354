{{- range $key, $_ := include "towline.services" . | fromYaml }}
{{- $name := printf "%s-%s" (include "towline.name" $) $key }}
{{- $mode := ternary "fleet" "single" $.Values.fleet.enabled }}
{{- $rights := $.Files.Get "files/rights.yaml" | fromYaml }}
{{- $own := index $rights $key }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" $.Release.Namespace) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Namespace }}:{{ $name }}
  labels:
    {{- include "towline.labels" $ | nindent 4 }}
rules:
  {{- concat $rights.all.always (default list (index $rights.all $mode)) (default list $own.always) (default list (index $own $mode)) | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Namespace }}:{{ $name }}
  labels:
    {{- include "towline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $.Release.Namespace }}:{{ $name }}"}
subjects: {{ toJson $subjects }}
{{- end }}
---
# Bind this to whatever scrapes the services.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}:{{ include "towline.name" . }}-metrics
  labels:
    {{- include "towline.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- if not .Values.fleet.enabled }}
{{- $name := printf "%s:%s-manager" .Release.Namespace (include "towline.name" .) }}
---
# The Lease that names the installation which manages this cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels:
    {{- include "towline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [towline-manager], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels:
    {{- include "towline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  {{- range list "catalog" "executor" }}
  - {kind: ServiceAccount, name: {{ include "towline.name" $ }}-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
{{- end }}
