{{- /* `towline check` finds every replica through its Lease, and connects to it as a viewer. */}}
{{- /* It stays within our own namespace, so that a user's broken catalog does not fail the test. */}}
{{- $args := list "check" (printf "--namespace=%s" .Release.Namespace) (printf "--towline-namespace=%s" .Release.Namespace) }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "towline.metadata" (list . "test") | nindent 2 }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  restartPolicy: Never
  {{- include "towline.commandPod" (list . "viewer" $args) | nindent 2 }}
