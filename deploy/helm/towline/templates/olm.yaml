{{- /* What a cluster without OLM lacks. An object that exists is left alone, unless this release made it. */}}
{{- if and .Values.runOperators .Values.olm.install }}
{{- $objects := list }}
{{- range $file := list "files/olm-crds.yaml" "files/olm-roles.yaml" }}
{{- range regexSplit "(?m)^---$" ($.Files.Get $file) -1 }}
{{- with fromYaml . }}{{ $objects = append $objects . }}{{ end }}
{{- end }}
{{- end }}
{{- $home := .Values.olm.operatorsNamespace }}
{{- range without (list .Values.globalCatalogNamespace $home | uniq) .Release.Namespace }}
{{- $objects = append $objects (dict "apiVersion" "v1" "kind" "Namespace" "metadata" (dict "name" .)) }}
{{- end }}
{{- $release := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- range $objects }}
{{- $live := lookup .apiVersion .kind "" .metadata.name }}
{{- $marks := dig "metadata" "annotations" dict $live }}
{{- if or (not $live) (eq $release (printf "%s/%s" (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name"))) }}
---
{{ mergeOverwrite . (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- $hasKind := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "operatorgroups.operators.coreos.com" }}
{{- if not (and $hasKind (get (lookup "operators.coreos.com/v1" "OperatorGroup" $home "") "items")) }}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata:
  name: global-operators
  namespace: {{ $home | quote }}
  annotations:
    # It is a hook because its CRD must exist first. With this policy, Helm never deletes one that it has made.
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: hook-failed
{{- end }}
{{- end }}
