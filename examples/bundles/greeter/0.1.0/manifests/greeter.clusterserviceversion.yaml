apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: greeter.v0.1.0
spec:
  displayName: Greeter
  description: An operator to try installs with. Its Deployment has no replicas, so nothing runs.
  version: 0.1.0
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: greetings.example.towline.dev, version: v1, kind: Greeting}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: greeter
          rules:
            - apiGroups: [example.towline.dev]
              resources: [greetings]
              verbs: [get, list, watch]
      deployments:
        - name: greeter
          spec:
            replicas: 0
            selector:
              matchLabels: {app: greeter}
            template:
              metadata:
                labels: {app: greeter}
              spec:
                serviceAccountName: greeter
                containers:
                  - {name: operator, image: "localhost/greeter:0.1.0"}
