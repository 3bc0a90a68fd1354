{{- range $key, $binary := include "towline.services" . | fromYaml }}
{{- $service := index $.Values.services $key }}
{{- $name := printf "%s-%s" (include "towline.name" $) $key }}
{{- $registry := and (eq $key "catalog") (not $.Values.fleet.enabled) }}
{{- $packages := and (eq $key "catalog") $.Values.packages.enabled }}
{{- $followed := and (eq $key "gate") $.Values.followedClusters.secretName }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
    app.kubernetes.io/component: {{ $binary }}
spec:
  replicas: {{ $service.replicas }}
  selector:
    matchLabels:
      {{- include "towline.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $binary }}
  template:
    metadata:
      labels:
        {{- include "towline.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $binary }}
      annotations:
        towline.dev/settings-digest: {{ include "towline.settings" $ | sha256sum | quote }}
        {{- if eq $key "catalog" }}
        towline.dev/registries-digest: {{ include "towline.registries" $ | sha256sum | quote }}
        {{- end }}
        {{- with $.Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # Otherwise an fsGroup opens a cache on a volume to its group at each mount, and Towline empties it.
      securityContext: {fsGroupChangePolicy: OnRootMismatch}
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ default $.Values.nodeSelector $service.nodeSelector | toJson }}
      tolerations: {{ default $.Values.tolerations $service.tolerations | toJson }}
      {{- with $service.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "towline.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $binary }}
      containers:
        - name: {{ $binary }}
          {{- include "towline.image" (list $ $binary) | nindent 10 }}
          args: [--config, /etc/towline/settings/towline.toml]
          env:
            - name: TOWLINE_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- if $registry }}
            - name: TOWLINE_CATALOG__REGISTRY_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- end }}
            {{- with $.Values.otlp.endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
            {{- end }}
            {{- range concat $.Values.env (default list $service.env) }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ include "towline.port" (list $.Values.settings.listen 50051) }}}
            - {name: http, containerPort: {{ include "towline.port" (list (dig "http" "listen" "" $.Values.settings) 8080) }}}
            {{- if $registry }}
            - {name: registry, containerPort: 50052}
            {{- end }}
          {{- if $packages }}
            - {name: packages, containerPort: 5443}
          # The pod goes on answering until the API server has turned to another.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $service.resources }}
          {{- include "towline.securityContext" $ | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/towline/settings, readOnly: true}
            - {name: tls, mountPath: /etc/towline/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $followed }}
            - {name: followed, mountPath: /etc/towline/followed, readOnly: true}
            {{- end }}
            {{- range $service.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ include "towline.name" $ }}-settings}
        - name: tls
          secret:
            secretName: {{ $name }}-{{ eq $.Values.tls.mode "generated" | ternary "certificate" "tls" }}
            # With these named, the pod waits until the Secret has been filled.
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
        - name: tmp
          emptyDir: {sizeLimit: {{ quote $.Values.scratchSizeLimit }}}
        {{- if $followed }}
        # Without the Secret the gate still runs, and only the policies that follow others hold.
        - name: followed
          secret: {secretName: {{ quote $followed }}, optional: true}
        {{- end }}
        {{- range $service.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
    app.kubernetes.io/component: {{ $binary }}
spec:
  selector:
    {{- include "towline.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $binary }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8080, targetPort: http}
    {{- if $packages }}
    - {name: packages, port: 5443, targetPort: packages}
    {{- end }}
{{- if $.Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "towline.metadata" (list $ $key) | nindent 2 }}
spec:
  # Not minAvailable, which with one replica would block every drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "towline.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $binary }}
{{- end }}
{{- end }}
