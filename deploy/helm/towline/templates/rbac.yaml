{{- /* The rights of the services. */}}
{{- $rights := .Files.Get "files/rights.yaml" | fromYaml }}
{{- $mode := ternary "fleet" "single" .Values.fleet.enabled }}
{{- $bound := list }}
{{- range $suffix, $rules := $rights.bound }}
{{- $bound = append $bound (include "towline.globalName" (list $ $suffix)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "towline.globalMetadata" (list $ $suffix) | nindent 2 }}
rules: {{ toJson $rules }}
{{- end }}
{{- range $key, $_ := include "towline.services" . | fromYaml }}
{{- $name := printf "%s-%s" (include "towline.name" $) $key }}
{{- $own := index $rights $key }}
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
  {{- if and $.Values.fleet.guestCredentials (has $key (list "catalog" "executor")) }}
  # The gate binds no role in this namespace, so the Guests here have their objects named.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: {{ toJson $.Values.fleet.guestCredentials }}
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if eq $key "executor" }}
  {{- index $rights.bound "guest-events" | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "towline.subjects" (list $ $key) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "towline.globalMetadata" (list $ $key) | nindent 2 }}
rules:
  {{- concat $rights.all.always (default list (index $rights.all $mode)) (default list $own.always) (default list (index $own $mode)) | toYaml | nindent 2 }}
  {{- if and $.Values.runOperators $own.operators }}
  {{- toYaml $own.operators | nindent 2 }}
  {{- end }}
  {{- if and $.Values.packages.enabled $own.packages }}
  {{- toYaml $own.packages | nindent 2 }}
  {{- end }}
  {{- if eq $key "gate" }}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: {{ toJson $bound }}, verbs: [bind]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: {{ toJson $bound }}
    verbs: [get, create, patch, delete]
  # This role owns the bindings.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ include "towline.globalName" (list $ $key) | quote }}]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "towline.globalMetadata" (list $ $key) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $.Release.Namespace }}:{{ $name }}"}
{{ include "towline.subjects" (list $ $key) }}
{{- end }}
---
# The CA of the cluster's own client certificates is in this ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.globalMetadata" (list . "client-ca" "kube-system") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
{{ include "towline.subjects" (list . "catalog" "executor" "nodepool" "gate") }}
---
# Bind this to whatever scrapes the services.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "towline.globalMetadata" (list . "metrics") | nindent 2 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- if not .Values.fleet.enabled }}
---
# The Lease that names the installation which manages this cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.globalMetadata" (list . "manager" "kube-system") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [towline-manager], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.globalMetadata" (list . "manager" "kube-system") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "towline.globalName" (list . "manager") | quote }}}
{{ include "towline.subjects" (list . "catalog" "executor") }}
{{- end }}
