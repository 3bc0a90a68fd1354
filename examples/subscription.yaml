# Installs the operator in bundles/greeter from a catalog served at catalog.olm.svc:
#
#   mkdir catalog && towline catalog render examples/bundles > catalog/catalog.json
#   towline catalog serve catalog --listen 0.0.0.0:50051
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: examples, namespace: olm}
spec:
  sourceType: grpc
  address: catalog.olm.svc:50051
---
apiVersion: v1
kind: Namespace
metadata: {name: greeter}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: greeter, namespace: greeter}
spec:
  targetNamespaces: [greeter]
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: greeter, namespace: greeter}
spec:
  name: greeter
  channel: stable
  source: examples
  sourceNamespace: olm
