apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "towline.metadata" (list . "settings") | nindent 2 }}
data:
  towline.toml: |
    {{- include "towline.settings" . | nindent 4 }}
