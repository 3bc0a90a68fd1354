# What Kubernetes' roles admin, edit and view may do with OLM's kinds. The names are those of OLM's own roles.
# None of them may create a CSV or an OperatorGroup, since either can give its author any right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aggregate-olm-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true", rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - {apiGroups: [operators.coreos.com], resources: [subscriptions], verbs: [create, update, patch, delete]}
  - {apiGroups: [operators.coreos.com], resources: [catalogsources, clusterserviceversions, installplans], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aggregate-olm-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, clusterserviceversions, installplans, operatorgroups, subscriptions]
    verbs: [get, list, watch]
