apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "towline.metadata" (list . "settings") | nindent 2 }}
data:
  towline.toml: |
    {{- include "towline.settings" . | nindent 4 }}
{{- with (include "towline.registries" . | fromJson).files }}
binaryData:
  {{- toYaml . | nindent 2 }}
{{- end }}
