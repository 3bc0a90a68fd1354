# Each service's cluster-wide rights: `always`, and those of the mode `single` or `fleet`.
# In a fleet, a service acts on a guest with that guest's kubeconfig, and needs no right here for it.
# `bound` has the rights that the gate grants by namespace, and `users` the roles for people and their programs.
# OwnerReferencesPermissionEnforcement lets only those who may delete an object change its owners.

all:
  always:
    # To await an API that the cluster lacks.
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
    # To ask who a caller is, and what it may do.
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  single:
    # To see whether another installation manages this cluster, and whether that one still runs.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}

catalog:
  always:
    # Pulls follow the mirrors and signature policies that NodePools give to a guest's nodes.
    - {apiGroups: [hypershift.openshift.io], resources: [nodepools], verbs: [list, watch]}
    # They also follow those of this cluster's own nodes. In a fleet, that concerns HyperShift's default catalogs.
    - apiGroups: [config.openshift.io]
      resources: [images, imagedigestmirrorsets, imagetagmirrorsets, clusterimagepolicies]
      verbs: [list, watch]
    - {apiGroups: [operator.openshift.io], resources: [imagecontentsourcepolicies], verbs: [list, watch]}
  single:
    - {apiGroups: [operators.coreos.com], resources: [catalogsources], verbs: [get, list, watch, patch]}
    - {apiGroups: [operators.coreos.com], resources: [catalogsources/status], verbs: [patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, patch, delete]}
    # Pull secrets, and the rest of what a kubelet would pull with.
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
    - {apiGroups: [config.openshift.io], resources: [proxies, imagepolicies], verbs: [list, watch]}
    # Catalog pods, and the Services by which packageserver finds catalogs.
    - {apiGroups: [""], resources: [pods, services, serviceaccounts], verbs: &keep [get, list, watch, create, patch, delete]}
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: *keep}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: *keep}
    # A pod must meet its namespace's Pod Security level.
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    # To stand aside while OLM's catalog-operator runs.
    - &olm {apiGroups: [apps], resources: [deployments], resourceNames: [catalog-operator, olm-operator], verbs: [list, watch]}
  # With the value packages.enabled, to keep the CA in the APIService.
  packages:
    - apiGroups: [apiregistration.k8s.io]
      resources: [apiservices]
      resourceNames: [v1.packages.operators.coreos.com]
      verbs: [list, watch, patch]
  fleet:
    - &guests {apiGroups: [towline.dev], resources: [guests], verbs: [list, watch]}
    # To stand aside while OLM's catalog-operator runs.
    - *olm
    # Its UID tells this management cluster from others in the guests' manager records.
    - &identity {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
    # These name the images of HyperShift's default catalogs.
    - {apiGroups: [image.openshift.io], resources: [imagestreams], resourceNames: [catalogs], verbs: [list, watch]}
    - apiGroups: [apps]
      resources: [deployments]
      resourceNames:
        [certified-operators-catalog, community-operators-catalog, redhat-marketplace-catalog, redhat-operators-catalog]
      verbs: [list, watch]

executor:
  always:
    - {apiGroups: [towline.dev], resources: [upgradepolicies], verbs: [list, watch]}
  # Whoever may install any operator can grant any right: this amounts to cluster-admin, as OLM's does.
  single:
    - {apiGroups: [operators.coreos.com], resources: [subscriptions, clusterserviceversions], verbs: &apply [get, create, patch]}
    - {apiGroups: [operators.coreos.com], resources: [installplans], verbs: [get, create, patch, delete]}
    - {apiGroups: [operators.coreos.com], resources: [subscriptions/status, installplans/status], verbs: [patch]}
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: *apply}
    - {apiGroups: [""], resources: [secrets, configmaps, services, serviceaccounts], verbs: &own [get, create, patch, delete]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [get, create, patch, delete, escalate, bind]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterrolebindings], verbs: *own}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *own}
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: *own}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *own}
    - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: *own}
    - {apiGroups: [monitoring.coreos.com], resources: [prometheusrules, servicemonitors], verbs: *own}
    - apiGroups: [console.openshift.io]
      resources: [consoleyamlsamples, consolequickstarts, consoleclidownloads, consolelinks, consoleplugins]
      verbs: *own
    # A bundle's objects of its own API groups, whose kinds are named like the ones above.
    - apiGroups: ["*"]
      resources:
        [secrets, configmaps, services, serviceaccounts, subscriptions, roles, rolebindings, clusterroles,
         clusterrolebindings, networkpolicies, servicemonitors, prometheusrules]
      verbs: *own
    # Before a CRD changes, every object of its kind is checked against the new schema.
    - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
    # An uninstall deletes CSVs and what they leave and, where that is asked for, operands, which can be of any kind.
    - {apiGroups: ["*"], resources: ["*"], verbs: [delete]}
    - {apiGroups: [operators.coreos.com], resources: [catalogsources, operators, operatorconditions], verbs: [get]}
    - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get]}
    # A rollback retires one CSV and restarts the other, and compares the selectors of their Deployments.
    - {apiGroups: [operators.coreos.com], resources: [clusterserviceversions/status], verbs: [patch]}
    - {apiGroups: [apps], resources: [deployments], verbs: [get]}
    # To tell a mistyped namespace from an empty one.
    - {apiGroups: [""], resources: [namespaces], verbs: [get]}
    # To install as an OperatorGroup's ServiceAccount.
    - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
    # For the setting `cluster_operator`.
    - {apiGroups: [config.openshift.io], resources: [clusteroperators, clusteroperators/status], verbs: *apply}
  # With the value runOperators.
  operators:
    - {apiGroups: [operators.coreos.com], resources: [clusterserviceversions, operatorconditions, operators], verbs: *own}
    - apiGroups: [operators.coreos.com]
      resources: [operatorgroups, olmconfigs/status, operatorconditions/status, operatorgroups/status, operators/status]
      verbs: [patch]
    - {apiGroups: [apps], resources: [deployments], verbs: *own}
    - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: *own}
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      verbs: *own
    - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  fleet:
    - *guests
    - *olm
    - *identity
    - {apiGroups: [towline.dev], resources: [fleetsubscriptions], verbs: [list, watch]}

nodepool:
  always:
    - {apiGroups: [hypershift.openshift.io], resources: [nodepools, hostedclusters], verbs: [get, list, watch]}
    - {apiGroups: [cluster.x-k8s.io], resources: [machines, machinesets, machinedeployments], verbs: [list, watch]}
    - {apiGroups: [towline.dev], resources: [nodeconfigs], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [towline.dev], resources: [nodeconfigs/status], verbs: [patch]}
    # A control plane's namespace may not exist yet.
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    # The shared ingress's address, and the settings of HyperShift's operator.
    - {apiGroups: [""], resources: [services], resourceNames: [router], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments], resourceNames: [operator], verbs: [list, watch]}
    # The mirrors through which release images are read.
    - {apiGroups: [config.openshift.io], resources: [imagedigestmirrorsets], verbs: [list, watch]}
    - {apiGroups: [operator.openshift.io], resources: [imagecontentsourcepolicies], verbs: [list, watch]}

# The gate reads no Secret.
gate:
  always:
    - {apiGroups: [towline.dev], resources: [upgradepolicies, fleetsubscriptions], verbs: [get, list, watch]}
    - {apiGroups: [towline.dev], resources: [upgradepolicies/status, fleetsubscriptions/status], verbs: [patch]}
    # To find the namespaces in which the other services need rights. The template adds the right to bind them.
    - {apiGroups: [hypershift.openshift.io], resources: [nodepools, hostedclusters], verbs: [list, watch]}
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [list, watch]}
  fleet:
    - {apiGroups: [towline.dev], resources: [guests], verbs: *keep}
    - {apiGroups: [towline.dev], resources: [guests/status], verbs: [patch]}
    # A HostedCluster that opts in gets a Guest, and a NetworkPolicy that lets us reach konnectivity.
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
    - apiGroups: [networking.k8s.io]
      resources: [networkpolicies]
      resourceNames: [towline-konnectivity, towline-catalogs, towline-packageserver]
      verbs: [get, create, patch, delete]
    # To join the Service packageserver. An admission policy keeps the slice from naming any other.
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [towline-packageserver], verbs: *keep}
    # OpenShift asks for this when a slice names addresses of its pod network.
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}

bound:
  # In a Guest's namespace, for the catalog service and the executor: kubeconfigs, the proxies' certificates, and the
  # pods of OLM's catalog-operator.
  guest-credentials:
    - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # There too, for the executor: to record who asked for a write.
  guest-events:
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # In a NodePool's namespace, for a fleet's catalog service: the pool's mirrors and signature policies.
  pool-config:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  # There and in its control plane's namespace, for the nodepool service.
  pool-inputs:
    - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
  # In a control plane's namespace, for the nodepool service. An admission policy confines it to its own Secrets.
  pool-secrets:
    - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}

# Each role also has the rights of those before it.
users:
  viewer:
    - {apiGroups: [towline.dev], resources: [guests, fleetsubscriptions, upgradepolicies, nodeconfigs], verbs: [get, list, watch]}
    - {apiGroups: [towline.dev], resources: [guests/catalogs, guests/diffs, guests/operators, guests/reconciles], verbs: [get]}
    - {apiGroups: [towline.dev], resources: [guests/previews, guests/checks], verbs: [create]}
  approver:
    - {apiGroups: [towline.dev], resources: [guests/approvals], verbs: [create]}
  administrator:
    - apiGroups: [towline.dev]
      resources: [guests, fleetsubscriptions, upgradepolicies, nodeconfigs]
      verbs: [create, update, patch, delete]
    - {apiGroups: [towline.dev], resources: [guests/repairs, guests/rollbacks, guests/uninstalls], verbs: [create]}
    - {apiGroups: [towline.dev], resources: [guests/handovers, nodeconfigs/renderings, nodeconfigs/previews], verbs: [create]}
