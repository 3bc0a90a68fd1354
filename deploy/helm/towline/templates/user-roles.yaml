{{- /* The roles for people and their programs. */}}
{{- $users := (.Files.Get "files/rights.yaml" | fromYaml).users }}
{{- $rules := list }}
{{- range list "viewer" "approver" "administrator" }}
{{- $rules = concat $rules (index $users .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "towline.globalMetadata" (list $ .) | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
---
# For another management cluster whose policies follow those of this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "towline.globalMetadata" (list . "follower") | nindent 2 }}
rules:
  - {apiGroups: [towline.dev], resources: [upgradepolicies], verbs: [list, watch]}
---
# The command line needs this to find the services and reach their ports. It gives no right to any call.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.metadata" (list . "connect") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
# `helm test` runs as this account, and an administrator can make a token of it for a first gRPC call.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "towline.metadata" (list . "viewer") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "towline.globalMetadata" (list . "viewer") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "towline.globalName" (list . "viewer") | quote }}}
{{ include "towline.subjects" (list . "viewer") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.metadata" (list . "viewer") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "towline.name" . }}-connect}
{{ include "towline.subjects" (list . "viewer") }}
