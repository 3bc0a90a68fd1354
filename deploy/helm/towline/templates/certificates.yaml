{{- /* A service is known by the DNS name in its certificate. */}}
{{- $services := include "towline.services" . | fromYaml }}
{{- $prefix := include "towline.name" . }}

{{- if eq .Values.tls.mode "generated" }}
{{- $secrets := list "authority" }}
{{- range $key, $_ := $services }}
{{- $secrets = append $secrets (printf "%s-certificate" $key) }}
{{- end }}
{{- range $secrets }}
---
# The Job below fills this, so that no key is ever rendered.
apiVersion: v1
kind: Secret
metadata:
  {{- include "towline.metadata" (list $ .) | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "towline.metadata" (list . "certificates") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "towline.metadata" (list . "certificates") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, update]
    resourceNames:
      {{- range $secrets }}
      - {{ $prefix }}-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "towline.metadata" (list . "certificates") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $prefix }}-certificates}
{{ include "towline.subjects" (list . "certificates") }}
{{- $pod := include "towline.commandPod" (list . "certificates" (list "renew-certificates" $prefix)) | fromYaml }}
{{- $pod = merge $pod (dict "restartPolicy" "OnFailure" "priorityClassName" .Values.priorityClassName) }}
{{- $template := dict "metadata" (dict "annotations" .Values.podAnnotations) "spec" $pod }}
---
# It is no hook, because `helm install --wait` runs those only once the pods are ready. A Job cannot be changed, so each
# revision has one of its own.
apiVersion: batch/v1
kind: Job
metadata:
  {{- $digest := list $template .Release.Revision | toJson | sha256sum | trunc 8 }}
  {{- include "towline.metadata" (list . (printf "certificates-%s" $digest)) | nindent 2 }}
spec:
  template: {{ toJson $template }}
---
# A certificate lasts a year, and is renewed after half of that.
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "towline.metadata" (list . "renewal") | nindent 2 }}
spec:
  schedule: "17 3 * * 2"
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template: {{ toJson $template }}

{{- else }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (printf "%s-root" $prefix) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "towline.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "towline.metadata" (list . "root") | nindent 2 }}
spec:
  isCA: true
  commonName: towline-ca
  secretName: {{ $prefix }}-root
  duration: 87600h
  # With the same key, certificates from before and after a renewal trust each other.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $prefix }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "towline.metadata" (list . "root") | nindent 2 }}
spec:
  ca: {secretName: {{ $prefix }}-root}
{{- end }}
{{- range $key, $name := $services }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
spec:
  secretName: {{ $prefix }}-{{ $key }}-tls
  commonName: {{ $name }}
  dnsNames: [{{ $name }}, {{ $prefix }}-{{ $key }}.{{ $.Release.Namespace }}.svc]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
