{{- /* A service is known by the DNS name in its certificate. `client` is for the CLI and your own programs. */}}
{{- $holders := set (include "towline.services" . | fromYaml) "client" "towline-client" }}
{{- $prefix := include "towline.name" . }}

{{- if eq .Values.tls.mode "generated" }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $prefix)).data }}
{{- $ca := "" }}
{{- if $kept }}
{{- $ca = buildCustomCert (index $kept "tls.crt") (index $kept "tls.key") }}
{{- else }}
{{- $ca = genCA "towline-ca" 3650 }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "towline.metadata" (list . "ca") | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- range $key, $name := $holders }}
{{- $data := default dict (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $prefix $key)).data }}
{{- if ne (get $data "ca.crt") (b64enc $ca.Cert) }}
{{- $names := list $name (printf "%s-%s.%s.svc" $prefix $key $.Release.Namespace) }}
{{- $new := genSignedCert $name nil $names 3650 $ca }}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) "ca.crt" (b64enc $ca.Cert) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "towline.metadata" (list $ (printf "%s-tls" $key)) | nindent 2 }}
    {{- if eq $key "client" }}
    towline.dev/client-certificate: "true"
    {{- end }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}

{{- else }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (printf "%s-ca" $prefix) }}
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
  {{- include "towline.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: towline-ca
  secretName: {{ $prefix }}-ca
  duration: 87600h
  # With the same key, certificates from before and after a renewal trust each other.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $prefix }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "towline.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $prefix }}-ca}
{{- end }}
{{- range $key, $name := $holders }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
spec:
  secretName: {{ $prefix }}-{{ $key }}-tls
  {{- if eq $key "client" }}
  secretTemplate:
    labels: {towline.dev/client-certificate: "true"}
  {{- end }}
  commonName: {{ $name }}
  dnsNames: [{{ $name }}, {{ $prefix }}-{{ $key }}.{{ $.Release.Namespace }}.svc]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
