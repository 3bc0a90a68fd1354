{{- $name := printf "towline-%s" .Release.Namespace }}
# Clients find the installation here. The gate adds the certificate of the CA, as ca.crt.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: kube-public
  labels:
    {{- include "towline.labels" . | nindent 4 }}
    towline.dev/installation: "true"
data:
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.globalMetadata" (list . "publish" "kube-public") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.globalMetadata" (list . "publish" "kube-public") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "towline.globalName" (list . "publish") | quote }}}
{{ include "towline.subjects" (list . "gate") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.globalMetadata" (list . "discover" "kube-public") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.globalMetadata" (list . "discover" "kube-public") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "towline.globalName" (list . "discover") | quote }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
