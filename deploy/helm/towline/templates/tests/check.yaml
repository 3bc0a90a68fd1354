{{- /* `towline check` finds every replica through its Lease, and connects to it over mutual TLS. */}}
{{- $name := printf "%s-test" (include "towline.name" .) }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $before := merge (dict "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "towline.metadata" (list . "test") | nindent 2 }}
  annotations: {{ toJson $before }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.metadata" (list . "test") | nindent 2 }}
  annotations: {{ toJson $before }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.metadata" (list . "test") | nindent 2 }}
  annotations: {{ toJson $before }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "towline.metadata" (list . "test") | nindent 2 }}
  annotations: {{ toJson $hook }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
  nodeSelector: {{ toJson .Values.nodeSelector }}
  tolerations: {{ toJson .Values.tolerations }}
  containers:
    - name: check
      {{- include "towline.image" (list . "towline") | nindent 6 }}
      # Within our own namespace, so that a user's broken catalog does not fail the test.
      args: [check, "--namespace={{ .Release.Namespace }}", "--towline-namespace={{ .Release.Namespace }}", --tls-dir=/tls]
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 128Mi}
      {{- include "towline.securityContext" . | nindent 6 }}
      volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
  volumes:
    - name: tls
      secret: {secretName: {{ include "towline.name" . }}-client-tls}
