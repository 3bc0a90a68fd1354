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
              budget:
                description: What the guest may use of each replica, in place of the settings under budget.
                nullable: true
                properties:
                  concurrency:
                    description: Its resolutions and other long computations at once.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  disk:
                    description: >-
                      Disk space for its catalogs and the images that are being unpacked, such as
                      12Gi.
                    nullable: true
                    pattern: ^[1-9][0-9]{0,5}[MGT]i?$
                    type: string
                  memory:
                    description: Memory for its cached objects, catalogs and bundles, such as 1Gi.
                    nullable: true
                    pattern: ^[1-9][0-9]{0,5}[MGT]i?$
                    type: string
                  streams:
                    description: Its watches and its connections to catalog servers.
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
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
              defaultCatalogs:
                description: >-
                  Pulls HyperShift's default catalogs, in place of asking their pods in this
                  namespace.
                nullable: true
                properties:
                  pullSecretRef:
                    description: A Secret whose .dockerconfigjson opens their images.
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                required:
                - pullSecretRef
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
              packages:
                description: >-
                  Serves the guest's PackageManifests, in place of packageserver, on the port in
                  status.packagesPort.
                nullable: true
                properties:
                  ciphers:
                    description: >-
                      The ciphers that are accepted with TLS 1.2, by their names in OpenSSL. Without
                      any, all are.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  joinService:
                    default: false
                    description: Adds Towline's replicas to the Service packageserver in this namespace.
                    type: boolean
                  minTLSVersion:
                    default: VersionTLS12
                    description: The oldest version of TLS that is accepted.
                    enum:
                    - VersionTLS12
                    - VersionTLS13
                    type: string
                  tlsSecretRef:
                    description: A Secret with the tls.crt and tls.key that the guest's APIService trusts.
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                required:
                - tlsSecretRef
                type: object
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
                      Names that its catalogs may use for hosts on the management side, which are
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
                  credentialsSecretRef:
                    description: A Secret with the keys username and password, which are the proxy's login.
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
                      socks5://, http:// or https://, with no login. Without it, only what noProxy
                      names can be dialled.
                    maxLength: 2048
                    type: string
                type: object
                x-kubernetes-validations:
                - message: >-
                    url must not hold a login; put username and password in a Secret, and name it
                    in credentialsSecretRef
                  optionalOldSelf: true
                  rule: "!has(self.url) || !self.url.contains('@') || (oldSelf.hasValue() && has(oldSelf.value().url) && oldSelf.value().url == self.url)"
              runOperators:
                default: false
                description: Also runs the guest's operators, in place of olm-operator.
                type: boolean
              windows:
                description: If there are any, an upgrade of any operator starts only inside one.
                items:
                  description: A time of day, by the clocks of a zone.
                  properties:
                    days:
                      description: The days on which it opens, such as Mon or Saturday. Empty means every day.
                      items:
                        type: string
                      maxItems: 7
                      type: array
                    end:
                      description: When it closes, as HH:MM. If that is not after the start, it is on the next day.
                      type: string
                    start:
                      description: When it opens, as HH:MM.
                      type: string
                    timeZone:
                      description: An IANA zone, such as Europe/Berlin. The default is UTC.
                      nullable: true
                      type: string
                  required:
                  - end
                  - start
                  type: object
                maxItems: 32
                type: array
              yieldToOlm:
                default: false
                description: >-
                  Stands aside for the programs of OLM that run in this namespace, as they do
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
                description: >-
                  Ready, APIServerReachable, TunnelReachable and Managed, Degraded while that is
                  true, and PackagesServed and DefaultCatalogsPulled where the spec asks for those.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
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
              packagesPort:
                description: >-
                  The port on which every replica of catalog-registry-proxy serves the guest's
                  PackageManifests.
                format: int32
                nullable: true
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: upgradepolicies.towline.dev
spec:
  group: towline.dev
  names:
    categories:
    - towline
    kind: UpgradePolicy
    plural: upgradepolicies
    singular: upgradepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.guests
      name: Guests
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Steers the upgrades of some packages in some guests. Policies that overlap
          combine to the stricter.
        properties:
          spec:
            description: Steers the upgrades of some packages in some guests.
            properties:
              follow:
                description: >-
                  Policies in other management clusters. An upgrade starts here only once its
                  version has finished in each.
                items:
                  description: A policy in another management cluster.
                  properties:
                    cluster:
                      description: The name under which the gate has that cluster's kubeconfig.
                      maxLength: 63
                      pattern: ^[a-z0-9][-a-z0-9.]*$
                      type: string
                    policy:
                      description: The UpgradePolicy there. The default is this one's name.
                      maxLength: 253
                      nullable: true
                      type: string
                  required:
                  - cluster
                  type: object
                maxItems: 32
                type: array
              freezes:
                description: No upgrade starts inside one.
                items:
                  description: One stretch of time without upgrades.
                  properties:
                    end:
                      description: When it ends, in RFC 3339.
                      type: string
                    reason:
                      description: Shown on the Subscriptions that it holds.
                      maxLength: 256
                      type: string
                    start:
                      description: When it begins, in RFC 3339.
                      type: string
                  required:
                  - end
                  - start
                  type: object
                maxItems: 64
                type: array
              guestSelector:
                default: {}
                description: >-
                  The Guests, by label. Empty means all. Without a fleet, the one cluster has no
                  labels.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              packages:
                description: The packages.
                items:
                  description: One package, and the versions that it may run.
                  properties:
                    approveToMinimum:
                      default: false
                      description: >-
                        Approves the hops of a Manual Subscription that lead to the minimum, and no
                        more.
                      type: boolean
                    banned:
                      description: A range of versions that are never installed.
                      maxLength: 1024
                      nullable: true
                      type: string
                    bypassToMinimum:
                      description: What of this policy the hops that lead to the minimum need not wait for.
                      items:
                        description: Something that an upgrade waits for.
                        enum:
                        - Windows
                        - Freezes
                        - Soak
                        - GuestWindows
                        type: string
                      maxItems: 4
                      type: array
                    healthChecks:
                      description: >-
                        What must be true, besides a Succeeded CSV, before an upgrade counts as done.
                        They turn waves on.
                      items:
                        description: A condition on the objects of one kind in a guest.
                        properties:
                          apiVersion:
                            description: Such as apps/v1.
                            maxLength: 317
                            pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*$
                            type: string
                          expression:
                            description: >-
                              A CEL expression that must be true of each object. It sees the object as self,
                              and the operator's version as version.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          kind:
                            description: Such as Deployment.
                            maxLength: 63
                            minLength: 1
                            type: string
                          name:
                            description: Only the objects of this name.
                            maxLength: 253
                            nullable: true
                            pattern: ^[^,=/\\]+$
                            type: string
                          namespace:
                            description: Only in this namespace. The default is those of the operator's OperatorGroup.
                            maxLength: 63
                            nullable: true
                            pattern: ^[a-z0-9][-a-z0-9]*$
                            type: string
                          optional:
                            description: Whether the check passes in a guest that has no such object.
                            type: boolean
                        required:
                        - apiVersion
                        - expression
                        - kind
                        type: object
                      maxItems: 8
                      type: array
                    holdNewPermissions:
                      description: Has an upgrade that gains permissions wait until somebody approves its plan.
                      type: boolean
                    minimum:
                      description: The lowest version that should run.
                      maxLength: 256
                      nullable: true
                      type: string
                    name:
                      description: The package, as in a Subscription's spec.name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    rollback:
                      description: >-
                        When a guest returns to the version that it had before. A rollback does not
                        undo changes to data.
                      items:
                        description: What makes a policy roll a guest back.
                        enum:
                        - Failed
                        - Banned
                        type: string
                      maxItems: 2
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 100
                minItems: 1
                type: array
              paused:
                description: Lets no further upgrade start. One whose CSV exists goes on.
                type: boolean
              rollout:
                description: >-
                  Limits how many guests upgrade at once, and how many may fail. It turns waves
                  on.
                nullable: true
                properties:
                  maxConcurrent:
                    description: How many guests may change at once. A percentage allows at least one.
                    maxLength: 16
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    x-kubernetes-int-or-string: true
                  maxFailures:
                    description: How many guests may fail without halting a version. The default is 0.
                    maxLength: 16
                    maximum: 100000.0
                    minimum: 0.0
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
              waves:
                description: Orders upgrades by the Guests' label towline.dev/wave, and halts one that fails.
                nullable: true
                properties:
                  skipUnreachableAfter:
                    description: |-
                      How long later waves wait for a guest that cannot be reached. Without it they wait for 5m, and
                      then until another guest of its wave has succeeded.
                    nullable: true
                    type: string
                  soak:
                    description: How long a wave runs a version before the next may. The default is 0s.
                    nullable: true
                    type: string
                  timeout:
                    description: >-
                      How long an upgrade may take to succeed before it halts the rollout. The
                      default is 15m.
                    nullable: true
                    type: string
                type: object
              windows:
                description: If there are any, an upgrade starts only inside one.
                items:
                  description: A time of day, by the clocks of a zone.
                  properties:
                    days:
                      description: The days on which it opens, such as Mon or Saturday. Empty means every day.
                      items:
                        type: string
                      maxItems: 7
                      type: array
                    end:
                      description: When it closes, as HH:MM. If that is not after the start, it is on the next day.
                      type: string
                    start:
                      description: When it opens, as HH:MM.
                      type: string
                    timeZone:
                      description: An IANA zone, such as Europe/Berlin. The default is UTC.
                      nullable: true
                      type: string
                  required:
                  - end
                  - start
                  type: object
                maxItems: 32
                type: array
            required:
            - packages
            type: object
          status:
            description: >-
              How far the policy has come. This is the only record of that, and only the gate
              writes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready, Progressing, Overlapping and WindowOpen.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              followed:
                description: What was last read of each policy in spec.follow.
                items:
                  description: What was last read of a policy in another management cluster.
                  properties:
                    cluster:
                      default: ""
                      description: The cluster.
                      type: string
                    message:
                      description: Why it cannot.
                      type: string
                    packages:
                      description: The packages that both policies cover.
                      items:
                        description: >-
                          One package under a policy that is followed. Its halts and bans include those
                          of the policies that it follows.
                        properties:
                          banned:
                            description: The ranges that are banned.
                            items:
                              type: string
                            type: array
                          finished:
                            description: The highest version that has finished there.
                            type: string
                          halted:
                            description: The versions that are halted.
                            items:
                              type: string
                            type: array
                          name:
                            default: ""
                            description: The package.
                            type: string
                        type: object
                      type: array
                    policy:
                      default: ""
                      description: The UpgradePolicy there.
                      type: string
                    state:
                      default: Connecting
                      description: Whether it can be read now.
                      enum:
                      - Connecting
                      - Read
                      - Unreadable
                      type: string
                  type: object
                type: array
              guests:
                default: 0
                description: How many guests it selects.
                format: int64
                type: integer
              lastAdmitted:
                description: >-
                  With rollout.maxConcurrent, guests take turns in the order of their ids,
                  starting after this one.
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status is about.
                format: int64
                type: integer
              packages:
                default: []
                description: Where each package stands.
                items:
                  description: Where one package stands in the selected guests.
                  properties:
                    banned:
                      default:
                        count: 0
                      description: Guests that run a banned version, or have begun to install one.
                      properties:
                        count:
                          default: 0
                          description: How many there are.
                          format: int64
                          type: integer
                        items:
                          description: The first of them.
                          items:
                            description: A guest, and why it is listed.
                            properties:
                              guest:
                                default: ""
                                description: NAMESPACE/NAME, or local.
                                type: string
                              message:
                                description: The details, where there are any.
                                type: string
                              reason:
                                default: ""
                                description: In CamelCase.
                                type: string
                            type: object
                          type: array
                      type: object
                    belowMinimum:
                      default:
                        count: 0
                      description: Guests that run less than the minimum.
                      properties:
                        count:
                          default: 0
                          description: How many there are.
                          format: int64
                          type: integer
                        items:
                          description: The first of them.
                          items:
                            description: A guest, and why it is listed.
                            properties:
                              guest:
                                default: ""
                                description: NAMESPACE/NAME, or local.
                                type: string
                              message:
                                description: The details, where there are any.
                                type: string
                              reason:
                                default: ""
                                description: In CamelCase.
                                type: string
                            type: object
                          type: array
                      type: object
                    finished:
                      description: >-
                        The highest version that every guest has run or passed, for as long as
                        waves.soak.
                      type: string
                    installed:
                      default: 0
                      description: How many guests run it.
                      format: int64
                      type: integer
                    name:
                      default: ""
                      description: The package.
                      type: string
                    skipped:
                      default:
                        count: 0
                      description: "Guests that waves do not wait for: NotInstalled, Paused, Observed or Unreachable."
                      properties:
                        count:
                          default: 0
                          description: How many there are.
                          format: int64
                          type: integer
                        items:
                          description: The first of them.
                          items:
                            description: A guest, and why it is listed.
                            properties:
                              guest:
                                default: ""
                                description: NAMESPACE/NAME, or local.
                                type: string
                              message:
                                description: The details, where there are any.
                                type: string
                              reason:
                                default: ""
                                description: In CamelCase.
                                type: string
                            type: object
                          type: array
                      type: object
                    soaking:
                      description: The version that will have finished once it has soaked.
                      nullable: true
                      properties:
                        since:
                          description: Since when it has succeeded in all.
                          format: date-time
                          nullable: true
                          type: string
                        version:
                          default: ""
                          description: The version.
                          type: string
                      type: object
                    unknown:
                      default:
                        count: 0
                      description: "Guests of which nothing is known, and that waves wait for: NotReported or Unreachable."
                      properties:
                        count:
                          default: 0
                          description: How many there are.
                          format: int64
                          type: integer
                        items:
                          description: The first of them.
                          items:
                            description: A guest, and why it is listed.
                            properties:
                              guest:
                                default: ""
                                description: NAMESPACE/NAME, or local.
                                type: string
                              message:
                                description: The details, where there are any.
                                type: string
                              reason:
                                default: ""
                                description: In CamelCase.
                                type: string
                            type: object
                          type: array
                      type: object
                    upgrading:
                      default:
                        count: 0
                      description: Guests with an upgrade that is planned or under way.
                      properties:
                        count:
                          default: 0
                          description: How many there are.
                          format: int64
                          type: integer
                        items:
                          description: The first of them.
                          items:
                            description: A guest, and why it is listed.
                            properties:
                              guest:
                                default: ""
                                description: NAMESPACE/NAME, or local.
                                type: string
                              message:
                                description: The details, where there are any.
                                type: string
                              reason:
                                default: ""
                                description: In CamelCase.
                                type: string
                            type: object
                          type: array
                      type: object
                  type: object
                type: array
              rollouts:
                default: []
                description: With waves, one for each version that is on its way.
                items:
                  description: The way of one version through the waves.
                  properties:
                    admitted:
                      description: The guests that count towards rollout.maxConcurrent. No other may start.
                      items:
                        description: A guest that may start an upgrade, or has started it.
                        properties:
                          guest:
                            default: ""
                            description: NAMESPACE/NAME, or local.
                            type: string
                          idleSince:
                            description: Since when it has been seen not to be upgrading.
                            format: date-time
                            nullable: true
                            type: string
                          withdrawnAt:
                            description: When it was told to give way to a guest that waits. It may no longer start.
                            format: date-time
                            nullable: true
                            type: string
                        type: object
                      type: array
                    excused:
                      description: >-
                        Guests whose failure was tolerated, or that had failed when it was resumed.
                        They neither hold nor halt it.
                      items:
                        type: string
                      type: array
                    halt:
                      description: What halted it.
                      nullable: true
                      properties:
                        guest:
                          default: ""
                          description: Where it failed.
                          type: string
                        id:
                          default: ""
                          description: The annotation towline.dev/resume lifts the halt by naming this.
                          type: string
                        message:
                          default: ""
                          description: The details, in the guest's words.
                          type: string
                        reason:
                          default: ""
                          description: CSVFailed or TimedOut.
                          type: string
                      type: object
                    package:
                      default: ""
                      description: The package.
                      type: string
                    started:
                      description: The earliest upgrades that have begun and not yet succeeded.
                      items:
                        description: An upgrade under way.
                        properties:
                          guest:
                            description: Where.
                            type: string
                          since:
                            description: When the gate first saw it, by the gate's clock.
                            format: date-time
                            type: string
                        required:
                        - guest
                        - since
                        type: object
                      type: array
                    state:
                      default: Progressing
                      description: How far it has come.
                      enum:
                      - Progressing
                      - Soaking
                      - Halted
                      - Complete
                      - Banned
                      type: string
                    tolerated:
                      description: The failures that rollout.maxFailures has tolerated since it was last resumed.
                      items:
                        description: A guest, and why it is listed.
                        properties:
                          guest:
                            default: ""
                            description: NAMESPACE/NAME, or local.
                            type: string
                          message:
                            description: The details, where there are any.
                            type: string
                          reason:
                            default: ""
                            description: In CamelCase.
                            type: string
                        type: object
                      type: array
                    version:
                      default: ""
                      description: The version.
                      type: string
                    waves:
                      default: []
                      description: In order.
                      items:
                        description: One wave of a rollout.
                        properties:
                          skipped:
                            default: 0
                            description: Guests that it does not wait for.
                            format: int64
                            type: integer
                          state:
                            default: Waiting
                            description: How far it has come.
                            enum:
                            - Waiting
                            - Open
                            - Soaking
                            - Passed
                            - Skipped
                            type: string
                          succeeded:
                            default: 0
                            description: Guests that run the version or a later one.
                            format: int64
                            type: integer
                          succeededAt:
                            description: Since when it has waited for none.
                            format: date-time
                            nullable: true
                            type: string
                          waiting:
                            default:
                              count: 0
                            description: Guests that it waits for.
                            properties:
                              count:
                                default: 0
                                description: How many there are.
                                format: int64
                                type: integer
                              items:
                                description: The first of them.
                                items:
                                  description: A guest, and why it is listed.
                                  properties:
                                    guest:
                                      default: ""
                                      description: NAMESPACE/NAME, or local.
                                      type: string
                                    message:
                                      description: The details, where there are any.
                                      type: string
                                    reason:
                                      default: ""
                                      description: In CamelCase.
                                      type: string
                                  type: object
                                type: array
                            type: object
                          wave:
                            description: >-
                              The value of the label. It is absent for the last wave, of the guests without
                              one.
                            format: int64
                            nullable: true
                            type: integer
                        type: object
                      type: array
                  type: object
                type: array
            type: object
        required:
        - spec
        title: UpgradePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeconfigs.towline.dev
spec:
  group: towline.dev
  names:
    categories:
    - towline
    kind: NodeConfig
    plural: nodeconfigs
    singular: nodeconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="RolloutPending")].status
      name: Rollout
      type: string
    - jsonPath: .status.conditions[?(@.type=="RolloutPending")].reason
      name: Reason
      type: string
    - jsonPath: .status.configVersionHash
      name: Hash
      type: string
    - jsonPath: .status.haproxyImageSource
      name: Image source
      type: string
    - jsonPath: .status.haproxyImage
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.published.userDataSecret
      name: User data
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The configuration of the NodePool of the same name. Towline creates one for
          each pool.
        properties:
          spec:
            description: >-
              The configuration of the NodePool of the same name. Towline creates one for
              each pool.
            properties:
              mode:
                default: Shadow
                description: >-
                  Shadow only compares and predicts. Publish also keeps token and user-data
                  Secrets of Towline's own.
                enum:
                - Shadow
                - Publish
                type: string
            type: object
          status:
            description: >-
              What a pool resolves to. An absent field is written as null, so that a merge
              patch removes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready and RolloutPending; in Publish mode, Published and PayloadGenerated too.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configHash:
                description: HyperShift's hash of the documents.
                nullable: true
                type: string
              configVersionHash:
                description: The hash that names a pool's Secrets. Machines roll when it moves.
                nullable: true
                type: string
              haproxyImage:
                description: The chosen HAProxy image, even where the pool does not run HAProxy.
                nullable: true
                type: string
              haproxyImageSource:
                description: "Where that image came from: annotation, environment, default or release."
                nullable: true
                type: string
              liveHash:
                description: The hash of the token Secret that the pool's machines boot from.
                nullable: true
                type: string
              observedGeneration:
                description: The generation of this object that the status reflects.
                format: int64
                nullable: true
                type: integer
              published:
                description: The Secrets that machines should now be provisioned from, in Publish mode.
                nullable: true
                properties:
                  configVersionHash:
                    description: The hash in both names.
                    type: string
                  namespace:
                    description: The control plane's namespace, which holds both.
                    type: string
                  tokenSecret:
                    description: What ignition-server renders from.
                    type: string
                  userDataSecret:
                    description: What a machine boots from.
                    type: string
                required:
                - configVersionHash
                - namespace
                - tokenSecret
                - userDataSecret
                type: object
              variant:
                description: "What carries a node's API traffic: HAProxy, HTTPProxy, or ControlPlane if that supplies the document."
                nullable: true
                type: string
              verifiedHash:
                description: The last live hash that Towline reproduced.
                nullable: true
                type: string
              version:
                description: The version of the pool's release.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: NodeConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetsubscriptions.towline.dev
spec:
  group: towline.dev
  names:
    categories:
    - towline
    kind: FleetSubscription
    plural: fleetsubscriptions
    singular: fleetsubscription
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.subscription.spec.name
      name: Package
      type: string
    - jsonPath: .status.guests
      name: Guests
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Installs one operator in some guests. Deleting it, or deselecting a guest,
          removes nothing.
        properties:
          spec:
            description: Installs one operator in some guests.
            properties:
              adopt:
                default: IfMatching
                description: What to do about a Subscription to the package that the namespace has already.
                enum:
                - IfMatching
                - Never
                - Always
                type: string
              catalogSource:
                description: A CatalogSource to make there.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  spec:
                    description: Its spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              guestSelector:
                description: The Guests, by label. Empty means all.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              namespace:
                description: The operator's namespace in each guest, which is made where it is missing.
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels that it should have.
                    type: object
                  name:
                    description: Its name, which cannot change.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: the namespace cannot change; make another FleetSubscription
                      rule: self == oldSelf
                required:
                - name
                type: object
              operatorGroup:
                description: |-
                  The OperatorGroup to make there, or that an existing one must agree with. Without it, any existing one is used,
                  and a new one targets all namespaces.
                nullable: true
                properties:
                  serviceAccountName:
                    description: The ServiceAccount that installs it.
                    type: string
                  targetNamespaces:
                    description: The namespaces that the operator serves. Empty means all.
                    items:
                      type: string
                    maxItems: 1000
                    type: array
                  upgradeStrategy:
                    description: Default or TechPreviewUnsafeFailForward.
                    type: string
                type: object
              overrides:
                description: Differences for some guests. The first that selects a guest is merged in.
                items:
                  description: Differences for some guests.
                  properties:
                    catalogSource:
                      description: Merged into spec.catalogSource.
                      nullable: true
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        spec:
                          description: Its spec.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    guestSelector:
                      description: Which of the selected Guests, by label.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    state:
                      description: Whether an operator should be installed.
                      enum:
                      - Present
                      - Absent
                      nullable: true
                      type: string
                    subscription:
                      description: Merged into spec.subscription. It cannot change the package.
                      nullable: true
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          description: Its annotations, such as towline.dev/version.
                          type: object
                        spec:
                          default: {}
                          description: Its spec.
                          properties:
                            channel:
                              description: The channel.
                              type: string
                            config:
                              description: Changes to the operator's Deployments.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            installPlanApproval:
                              description: Automatic or Manual.
                              pattern: ^(Automatic|Manual)?$
                              type: string
                            name:
                              description: The package, which cannot change.
                              maxLength: 253
                              type: string
                            source:
                              description: The CatalogSource. The default is that of spec.catalogSource.
                              type: string
                            sourceNamespace:
                              description: >-
                                Its namespace. The default is the operator's for spec.catalogSource, and
                                otherwise the guest's global one.
                              type: string
                            startingCSV:
                              description: The bundle to install first.
                              type: string
                          type: object
                      type: object
                  required:
                  - guestSelector
                  type: object
                maxItems: 32
                type: array
              paused:
                description: Lets no further guest change.
                type: boolean
              rollout:
                description: Limits how many guests change at once, by default 10%, and how many may fail.
                nullable: true
                properties:
                  maxConcurrent:
                    description: How many guests may change at once. A percentage allows at least one.
                    maxLength: 16
                    maximum: 100000.0
                    minimum: 1.0
                    nullable: true
                    x-kubernetes-int-or-string: true
                  maxFailures:
                    description: How many guests may fail without halting a version. The default is 0.
                    maxLength: 16
                    maximum: 100000.0
                    minimum: 0.0
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
              state:
                default: Present
                description: Present, or Absent to uninstall the operator.
                enum:
                - Present
                - Absent
                type: string
              subscription:
                description: The Subscription.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Its annotations, such as towline.dev/version.
                    type: object
                  spec:
                    default: {}
                    description: Its spec.
                    properties:
                      channel:
                        description: The channel.
                        type: string
                      config:
                        description: Changes to the operator's Deployments.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      installPlanApproval:
                        description: Automatic or Manual.
                        pattern: ^(Automatic|Manual)?$
                        type: string
                      name:
                        description: The package, which cannot change.
                        maxLength: 253
                        type: string
                      source:
                        description: The CatalogSource. The default is that of spec.catalogSource.
                        type: string
                      sourceNamespace:
                        description: >-
                          Its namespace. The default is the operator's for spec.catalogSource, and
                          otherwise the guest's global one.
                        type: string
                      startingCSV:
                        description: The bundle to install first.
                        type: string
                    type: object
                type: object
                x-kubernetes-validations:
                - message: spec.name must name the package
                  rule: has(self.spec.name)
                - message: the package cannot change; make another FleetSubscription
                  rule: self.spec.name == oldSelf.spec.name
              timeout:
                description: >-
                  How long a guest's change may take before it counts as failed. The default is
                  15m.
                nullable: true
                type: string
            required:
            - guestSelector
            - namespace
            - subscription
            type: object
          status:
            description: Where the operator stands in the selected guests. Only the gate writes it.
            nullable: true
            properties:
              admitted:
                description: The guests that count towards rollout.maxConcurrent.
                items:
                  description: A guest that may change, or is changing.
                  properties:
                    guest:
                      default: ""
                      description: NAMESPACE/NAME.
                      type: string
                    since:
                      description: When the gate first saw it change, by the gate's clock.
                      format: date-time
                      nullable: true
                      type: string
                  type: object
                type: array
              conditions:
                default: []
                description: Ready, Progressing and Overlapping.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              conflict:
                default:
                  count: 0
                description: Guests that get no write, because something there disagrees.
                properties:
                  count:
                    default: 0
                    description: How many there are.
                    format: int64
                    type: integer
                  items:
                    description: The first of them.
                    items:
                      description: A guest, and why it is listed.
                      properties:
                        guest:
                          default: ""
                          description: NAMESPACE/NAME, or local.
                          type: string
                        message:
                          description: The details, where there are any.
                          type: string
                        reason:
                          default: ""
                          description: In CamelCase.
                          type: string
                      type: object
                    type: array
                type: object
              deselected:
                default:
                  count: 0
                description: Guests that are no longer selected, and still have its Subscription.
                properties:
                  count:
                    default: 0
                    description: How many there are.
                    format: int64
                    type: integer
                  items:
                    description: The first of them.
                    items:
                      description: A guest, and why it is listed.
                      properties:
                        guest:
                          default: ""
                          description: NAMESPACE/NAME, or local.
                          type: string
                        message:
                          description: The details, where there are any.
                          type: string
                        reason:
                          default: ""
                          description: In CamelCase.
                          type: string
                      type: object
                    type: array
                type: object
              failed:
                default:
                  count: 0
                description: Guests whose operator or change has failed.
                properties:
                  count:
                    default: 0
                    description: How many there are.
                    format: int64
                    type: integer
                  items:
                    description: The first of them.
                    items:
                      description: A guest, and why it is listed.
                      properties:
                        guest:
                          default: ""
                          description: NAMESPACE/NAME, or local.
                          type: string
                        message:
                          description: The details, where there are any.
                          type: string
                        reason:
                          default: ""
                          description: In CamelCase.
                          type: string
                      type: object
                    type: array
                type: object
              failures:
                description: >-
                  The guests that count towards rollout.maxFailures, because a change failed and
                  they have not been ready since.
                items:
                  description: A guest, and why it is listed.
                  properties:
                    guest:
                      default: ""
                      description: NAMESPACE/NAME, or local.
                      type: string
                    message:
                      description: The details, where there are any.
                      type: string
                    reason:
                      default: ""
                      description: In CamelCase.
                      type: string
                  type: object
                type: array
              guests:
                default: 0
                description: How many guests it selects.
                format: int64
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status is about.
                format: int64
                type: integer
              progressing:
                default:
                  count: 0
                description: Guests that are changing, or wait for their turn or for approval.
                properties:
                  count:
                    default: 0
                    description: How many there are.
                    format: int64
                    type: integer
                  items:
                    description: The first of them.
                    items:
                      description: A guest, and why it is listed.
                      properties:
                        guest:
                          default: ""
                          description: NAMESPACE/NAME, or local.
                          type: string
                        message:
                          description: The details, where there are any.
                          type: string
                        reason:
                          default: ""
                          description: In CamelCase.
                          type: string
                      type: object
                    type: array
                type: object
              ready:
                default: 0
                description: >-
                  How many of them have this generation, with their operator running or, where
                  that is asked for, gone.
                format: int64
                type: integer
              unknown:
                default:
                  count: 0
                description: >-
                  Guests that are paused, observed or unreachable, or have not reported on this
                  generation.
                properties:
                  count:
                    default: 0
                    description: How many there are.
                    format: int64
                    type: integer
                  items:
                    description: The first of them.
                    items:
                      description: A guest, and why it is listed.
                      properties:
                        guest:
                          default: ""
                          description: NAMESPACE/NAME, or local.
                          type: string
                        message:
                          description: The details, where there are any.
                          type: string
                        reason:
                          default: ""
                          description: In CamelCase.
                          type: string
                      type: object
                    type: array
                type: object
              versions:
                description: The ten most common versions.
                items:
                  description: How many guests run one version.
                  properties:
                    guests:
                      default: 0
                      description: How many run it.
                      format: int64
                      type: integer
                    version:
                      default: ""
                      description: The version.
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: FleetSubscription
        type: object
    served: true
    storage: true
    subresources:
      status: {}
