{{- /* Templates rather than crds/, which Helm never upgrades. */}}
{{- if .Values.crds.install }}
{{- range regexSplit "(?m)^---$" (.Files.Get "files/crds.yaml") -1 }}
{{- with fromYaml . }}
{{- $metadata := dict "annotations" (dict "helm.sh/resource-policy" "keep") "labels" (include "towline.labels" $ | fromYaml) }}
---
{{ mergeOverwrite . (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
