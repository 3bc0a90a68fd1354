# One NodePool and everything in the management cluster that its configuration depends on:
#
#   towline nodepool render -f objects.yaml --image-info image-info.json
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata: {name: workers, namespace: clusters}
spec:
  clusterName: acme
  replicas: 3
  release: {image: registry.example.com/release:4.20.3}
  platform: {type: None}
  management: {upgradeType: Replace}
  config:
  - name: max-pods
---
apiVersion: v1
kind: ConfigMap
metadata: {name: max-pods, namespace: clusters}
data:
  config: |
    apiVersion: machineconfiguration.openshift.io/v1
    kind: KubeletConfig
    metadata: {name: max-pods}
    spec:
      kubeletConfig: {maxPods: 500}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata: {name: acme, namespace: clusters}
spec:
  clusterID: 7c1f4e0a-93b2-4d6e-8a57-2e9b0c3d5f18
  release: {image: registry.example.com/release:4.20.3}
  pullSecret: {name: acme-pull-secret}
  platform: {type: None}
  networking:
    clusterNetwork: [{cidr: 10.132.0.0/14}]
    serviceNetwork: [{cidr: 172.31.0.0/16}]
  services:
  - {service: APIServer, servicePublishingStrategy: {type: LoadBalancer}}
  - {service: Ignition, servicePublishingStrategy: {type: Route}}
  - {service: Konnectivity, servicePublishingStrategy: {type: Route}}
  - {service: OAuthServer, servicePublishingStrategy: {type: Route}}
status:
  ignitionEndpoint: ignition.acme.example.com
  kubeconfig: {name: acme-admin-kubeconfig}
---
apiVersion: v1
kind: Secret
metadata: {name: acme-pull-secret, namespace: clusters}
stringData:
  .dockerconfigjson: '{"auths":{}}'
---
# HyperShift writes the rest.
apiVersion: v1
kind: Secret
metadata: {name: acme-admin-kubeconfig, namespace: clusters}
stringData:
  kubeconfig: |
    current-context: admin
    contexts: [{name: admin, context: {cluster: acme}}]
    clusters: [{name: acme, cluster: {server: "https://api.acme.example.com:6443"}}]
---
apiVersion: v1
kind: Secret
metadata: {name: ignition-server-ca-cert, namespace: clusters-acme}
stringData:
  tls.crt: (a certificate)
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ignition-config-fips
  namespace: clusters-acme
  labels: {hypershift.openshift.io/core-ignition-config: "true"}
data:
  config: |
    apiVersion: machineconfiguration.openshift.io/v1
    kind: MachineConfig
    metadata: {name: 30-fips}
    spec: {fips: false}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ignition-config-worker-ssh
  namespace: clusters-acme
  labels: {hypershift.openshift.io/core-ignition-config: "true"}
data:
  config: |
    apiVersion: machineconfiguration.openshift.io/v1
    kind: MachineConfig
    metadata: {name: 99-worker-ssh}
    spec:
      config:
        ignition: {version: 3.2.0}
        passwd: {users: [{name: core}]}
