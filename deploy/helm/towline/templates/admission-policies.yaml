{{- /* These narrow three rights further than RBAC can. */}}
{{- $prefix := include "towline.name" . }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $prefix }}
{{- $name := printf "%s.%s" .Release.Namespace $prefix }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-gate
  labels:
    {{- include "towline.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: ["*"], resources: [rolebindings], operations: [CREATE, UPDATE]}
  matchConditions:
    - {name: by-the-gate, expression: "request.userInfo.username == '{{ $account }}-gate'"}
  variables:
    - name: holders
      expression: >-
        object.metadata.name.endsWith('-guest-credentials') ? ['{{ $prefix }}-catalog', '{{ $prefix }}-executor'] :
        object.metadata.name.endsWith('-guest-events') ? ['{{ $prefix }}-executor'] :
        object.metadata.name.endsWith('-pool-config') ? ['{{ $prefix }}-catalog'] : ['{{ $prefix }}-nodepool']
  validations:
    - expression: "!(request.namespace in ['{{ .Release.Namespace }}', 'kube-system'])"
      message: the gate may bind no role in this namespace
    - expression: object.roleRef.kind == 'ClusterRole' && object.roleRef.name == object.metadata.name
      message: the gate may bind only the ClusterRole that has the binding's name
    - expression: >-
        object.?subjects.orValue([]).all(subject, subject.kind == 'ServiceAccount' &&
        subject.?namespace.orValue('') == '{{ .Release.Namespace }}' && subject.name in variables.holders)
      message: the gate may bind a role only to the services that need it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-nodepool
  labels:
    {{- include "towline.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - {name: by-the-nodepool-service, expression: "request.userInfo.username == '{{ $account }}-nodepool'"}
  validations:
    - expression: >-
        [object, oldObject].all(secret, secret == null || (secret.type == 'Opaque' &&
        has(secret.metadata.labels) && 'towline.dev/published' in secret.metadata.labels))
      message: the nodepool service may write only Opaque Secrets with the label towline.dev/published
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-endpoints
  labels:
    {{- include "towline.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [discovery.k8s.io], apiVersions: ["*"], resources: [endpointslices], operations: [CREATE, UPDATE]}
  matchConditions:
    - {name: by-the-gate, expression: "request.userInfo.username == '{{ $account }}-gate'"}
  validations:
    - expression: object.metadata.?labels[?'kubernetes.io/service-name'].orValue('') == 'packageserver'
      message: the gate may add endpoints only to a Service named packageserver
{{- range list "gate" "nodepool" "endpoints" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
  labels:
    {{- include "towline.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ . }}
  validationActions: [Deny]
{{- end }}
