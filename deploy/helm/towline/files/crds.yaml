---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: guests.towline.dev
spec:
  group: towline.dev
  names:
    categories:
    - towline
    kind: Guest
    plural: guests
    singular: guest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.catalogs.failing
      name: Failing catalogs
      type: integer
    - jsonPath: .status.subscriptions.failing
      name: Failing subscriptions
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster that Towline manages. Deleting it leaves that cluster as it is.
        properties:
          spec:
            description: A cluster that Towline manages. Deleting it leaves that cluster as it is.
            properties:
              apiServerHost:
                description: The host of the API server, in place of the kubeconfig's. The port stays.
                nullable: true
                type: string
              clusterOperator:
                description: A ClusterOperator to keep in the guest.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    minLength: 1
                    type: string
                  version:
                    default: ""
                    description: The release version that it reports.
                    type: string
                required:
                - name
                type: object
              globalCatalogNamespace:
                default: olm
                description: The namespace whose catalogs every namespace can see.
                type: string
              kubeconfigSecretRef:
                description: "A kubeconfig in this namespace. It holds inline data only: no exec, auth provider or file path."
                properties:
                  key:
                    default: kubeconfig
                    description: The key.
                    type: string
                  name:
                    description: The Secret.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              mode:
                default: Manage
                description: Manage, or Observe, which reports and writes nothing to the guest.
                enum:
                - Manage
                - Observe
                type: string
              paused:
                default: false
                description: Leaves the guest alone, without even reading it.
                type: boolean
              proxy:
                description: "The way to what lies inside the guest: its catalogs and registries."
                nullable: true
                properties:
                  aliases:
                    additionalProperties:
                      type: string
                    description: >-
                      Names that the guest may use for hosts on the management side, which are
                      dialled directly.
                    type: object
                  caConfigMapRef:
                    description: A ConfigMap whose ca.crt verifies an https:// proxy.
                    nullable: true
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  noProxy:
                    description: >-
                      Hosts, .domains and CIDRs that the guest may have Towline dial directly.
                      Loopback is not implied.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  resolveServices:
                    default: false
                    description: >-
                      Asks the proxy for the cluster IP of a Service in the guest, in place of its
                      name.
                    type: boolean
                  tlsSecretRef:
                    description: >-
                      A Secret with tls.crt and tls.key for an https:// proxy, and its ca.crt unless
                      caConfigMapRef is set.
                    nullable: true
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: >-
                      socks5://, http:// or https://. Without it, only what noProxy names can be
                      dialled.
                    maxLength: 2048
                    type: string
                type: object
              yieldToOlm:
                default: false
                description: >-
                  Only observes while OLM's catalog-operator runs in this namespace, as it does
                  under HyperShift.
                type: boolean
            required:
            - kubeconfigSecretRef
            type: object
          status:
            description: What the services report about a guest.
            nullable: true
            properties:
              catalogs:
                description: CatalogSources by health.
                nullable: true
                properties:
                  failing:
                    description: Those that need attention.
                    format: int64
                    type: integer
                  healthy:
                    description: Those that need nothing.
                    format: int64
                    type: integer
                  pending:
                    description: Those under way, or awaiting approval.
                    format: int64
                    type: integer
                required:
                - failing
                - healthy
                - pending
                type: object
              conditions:
                default: []
                description: Ready, APIServerReachable, TunnelReachable and Managed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              findings:
                description: "While observing: what would happen on taking over. At most 100 are listed."
                items:
                  description: Something that Towline would do, or could not do.
                  properties:
                    message:
                      description: The details.
                      type: string
                    object:
                      description: The object in the guest.
                      type: string
                    reason:
                      description: A stable name for the finding.
                      type: string
                  required:
                  - message
                  - object
                  - reason
                  type: object
                type: array
              mode:
                description: Whether Towline writes to a guest.
                enum:
                - Manage
                - Observe
                nullable: true
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status is about.
                format: int64
                type: integer
              subscriptions:
                description: Subscriptions by health.
                nullable: true
                properties:
                  failing:
                    description: Those that need attention.
                    format: int64
                    type: integer
                  healthy:
                    description: Those that need nothing.
                    format: int64
                    type: integer
                  pending:
                    description: Those under way, or awaiting approval.
                    format: int64
                    type: integer
                required:
                - failing
                - healthy
                - pending
                type: object
            type: object
        required:
        - spec
        title: Guest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
