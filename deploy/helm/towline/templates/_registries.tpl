{{/*
The value `registries`, as JSON with two parts: `settings` is the table [catalog.registries], and `files` has the files
that it names, in base64. They are kept as bytes, because a file that Windows has saved need not be UTF-8.
*/}}
{{- define "towline.registries" -}}
{{- $values := .Values.registries -}}
{{- $folder := "/etc/towline/settings" -}}
{{- $settings := dict -}}
{{- $files := dict -}}
{{- range $key := list "insecure" "allowed" "blocked" }}
{{- with index $values $key }}{{ $_ := set $settings $key . }}{{ end }}
{{- end }}
{{- range $key, $names := dict "conf" (list "conf" "registries.conf") "ca" (list "ca_files" "registries-ca.pem") }}
{{- with index $values $key }}
{{- $_ := set $files (last $names) (b64enc .) }}
{{- $_ := set $settings (first $names) (list (printf "%s/%s" $folder (last $names))) }}
{{- end }}
{{- end }}

{{- $mirrors := list }}
{{- range $values.mirrors }}
{{- $mirrors = append $mirrors (dict "source" .source "mirrors" .mirrors "never_contact_source" (default false .neverContactSource)) }}
{{- end }}
{{- with $mirrors }}{{ $_ := set $settings "mirrors" . }}{{ end }}

{{- $rules := list }}
{{- range $index, $given := $values.signatures }}
{{- $rule := set (pick $given "scopes" "issuer" "subject") "match_tag" (default false $given.matchTag) }}
{{- range $key, $setting := dict "publicKey" "public_key_file" "fulcioCA" "fulcio_ca_file" "rekorKey" "rekor_key_file" }}
{{- with index $given $key }}
{{- $file := printf "signatures-%d-%s.pem" $index $key }}
{{- $_ := set $files $file (b64enc .) }}
{{- $_ := set $rule $setting (printf "%s/%s" $folder $file) }}
{{- end }}
{{- end }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- with $rules }}{{ $_ := set $settings "signatures" . }}{{ end }}
{{- dict "settings" $settings "files" $files | toJson }}
{{- end }}
