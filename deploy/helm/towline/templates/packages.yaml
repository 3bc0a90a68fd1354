{{- if .Values.packages.enabled }}
# The catalog service adds the caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.packages.operators.coreos.com
  labels:
    {{- include "towline.labels" . | nindent 4 }}
spec:
  group: packages.operators.coreos.com
  version: v1
  groupPriorityMinimum: 2000
  versionPriority: 15
  service: {namespace: {{ .Release.Namespace | quote }}, name: {{ include "towline.name" . }}-catalog, port: 5443}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "towline.globalMetadata" (list . "view-packages") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [packages.operators.coreos.com], resources: [packagemanifests, packagemanifests/icon], verbs: [get, list]}
{{- end }}
