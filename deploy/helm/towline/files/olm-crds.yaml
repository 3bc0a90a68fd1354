---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: catalogsources.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: CatalogSource
    plural: catalogsources
    shortNames:
    - catsrc
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.displayName
      name: Display
      type: string
    - jsonPath: .spec.sourceType
      name: Type
      type: string
    - jsonPath: .spec.publisher
      name: Publisher
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              address:
                type: string
              configMap:
                type: string
              description:
                type: string
              displayName:
                type: string
              grpcPodConfig:
                properties:
                  affinity:
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                weight:
                                  format: int32
                                  type: integer
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                weight:
                                  format: int32
                                  type: integer
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                weight:
                                  format: int32
                                  type: integer
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  extractContent:
                    properties:
                      cacheDir:
                        type: string
                      catalogDir:
                        type: string
                    required:
                    - catalogDir
                    type: object
                  memoryTarget:
                    x-kubernetes-int-or-string: true
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  priorityClassName:
                    type: string
                  securityContextConfig:
                    enum:
                    - legacy
                    - restricted
                    type: string
                  tolerations:
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              icon:
                properties:
                  base64data:
                    type: string
                  mediatype:
                    type: string
                required:
                - base64data
                - mediatype
                type: object
              image:
                type: string
              priority:
                format: int64
                type: integer
              publisher:
                type: string
              secrets:
                items:
                  type: string
                type: array
              sourceType:
                type: string
              updateStrategy:
                properties:
                  registryPoll:
                    properties:
                      interval:
                        type: string
                    type: object
                type: object
            required:
            - sourceType
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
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
              configMapReference:
                properties:
                  lastUpdateTime:
                    format: date-time
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                required:
                - name
                - namespace
                type: object
              connectionState:
                properties:
                  address:
                    type: string
                  lastConnect:
                    format: date-time
                    type: string
                  lastObservedState:
                    type: string
                required:
                - lastObservedState
                type: object
              latestImageRegistryPoll:
                format: date-time
                type: string
              message:
                type: string
              reason:
                type: string
              registryService:
                properties:
                  createdAt:
                    format: date-time
                    type: string
                  port:
                    type: string
                  protocol:
                    type: string
                  serviceName:
                    type: string
                  serviceNamespace:
                    type: string
                type: object
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterserviceversions.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: ClusterServiceVersion
    plural: clusterserviceversions
    shortNames:
    - csv
    - csvs
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.displayName
      name: Display
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .spec.release
      name: Release
      type: string
    - jsonPath: .spec.replaces
      name: Replaces
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              annotations:
                additionalProperties:
                  type: string
                type: object
              apiservicedefinitions:
                properties:
                  owned:
                    items:
                      properties:
                        actionDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        containerPort:
                          format: int32
                          type: integer
                        deploymentName:
                          type: string
                        description:
                          type: string
                        displayName:
                          type: string
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        resources:
                          items:
                            properties:
                              kind:
                                type: string
                              name:
                                type: string
                              version:
                                type: string
                            type: object
                          type: array
                        specDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        statusDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        version:
                          type: string
                      required:
                      - group
                      - kind
                      - name
                      - version
                      type: object
                    type: array
                  required:
                    items:
                      properties:
                        actionDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        containerPort:
                          format: int32
                          type: integer
                        deploymentName:
                          type: string
                        description:
                          type: string
                        displayName:
                          type: string
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        resources:
                          items:
                            properties:
                              kind:
                                type: string
                              name:
                                type: string
                              version:
                                type: string
                            type: object
                          type: array
                        specDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        statusDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        version:
                          type: string
                      required:
                      - group
                      - kind
                      - name
                      - version
                      type: object
                    type: array
                type: object
              cleanup:
                properties:
                  enabled:
                    type: boolean
                type: object
              customresourcedefinitions:
                properties:
                  owned:
                    items:
                      properties:
                        actionDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        containerPort:
                          format: int32
                          type: integer
                        deploymentName:
                          type: string
                        description:
                          type: string
                        displayName:
                          type: string
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        resources:
                          items:
                            properties:
                              kind:
                                type: string
                              name:
                                type: string
                              version:
                                type: string
                            type: object
                          type: array
                        specDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        statusDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        version:
                          type: string
                      required:
                      - kind
                      - name
                      - version
                      type: object
                    type: array
                  required:
                    items:
                      properties:
                        actionDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        containerPort:
                          format: int32
                          type: integer
                        deploymentName:
                          type: string
                        description:
                          type: string
                        displayName:
                          type: string
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        resources:
                          items:
                            properties:
                              kind:
                                type: string
                              name:
                                type: string
                              version:
                                type: string
                            type: object
                          type: array
                        specDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        statusDescriptors:
                          items:
                            properties:
                              description:
                                type: string
                              displayName:
                                type: string
                              path:
                                type: string
                              value:
                                type: string
                              x-descriptors:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        version:
                          type: string
                      required:
                      - kind
                      - name
                      - version
                      type: object
                    type: array
                type: object
              description:
                type: string
              displayName:
                type: string
              icon:
                items:
                  properties:
                    base64data:
                      type: string
                    mediatype:
                      type: string
                  type: object
                type: array
              install:
                properties:
                  spec:
                    properties:
                      clusterPermissions:
                        items:
                          properties:
                            rules:
                              items:
                                properties:
                                  apiGroups:
                                    items:
                                      type: string
                                    type: array
                                  nonResourceURLs:
                                    items:
                                      type: string
                                    type: array
                                  resourceNames:
                                    items:
                                      type: string
                                    type: array
                                  resources:
                                    items:
                                      type: string
                                    type: array
                                  verbs:
                                    items:
                                      type: string
                                    type: array
                                type: object
                              type: array
                            serviceAccountName:
                              type: string
                          required:
                          - rules
                          - serviceAccountName
                          type: object
                        type: array
                      deployments:
                        items:
                          properties:
                            label:
                              additionalProperties:
                                type: string
                              type: object
                            name:
                              type: string
                            spec:
                              properties:
                                minReadySeconds:
                                  format: int32
                                  type: integer
                                paused:
                                  type: boolean
                                progressDeadlineSeconds:
                                  format: int32
                                  type: integer
                                replicas:
                                  format: int32
                                  type: integer
                                revisionHistoryLimit:
                                  format: int32
                                  type: integer
                                selector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                strategy:
                                  properties:
                                    rollingUpdate:
                                      properties:
                                        maxSurge:
                                          x-kubernetes-int-or-string: true
                                        maxUnavailable:
                                          x-kubernetes-int-or-string: true
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type:
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                template:
                                  properties:
                                    metadata:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    spec:
                                      properties:
                                        activeDeadlineSeconds:
                                          format: int64
                                          type: integer
                                        affinity:
                                          properties:
                                            nodeAffinity:
                                              properties:
                                                preferredDuringSchedulingIgnoredDuringExecution:
                                                  items:
                                                    properties:
                                                      preference:
                                                        properties:
                                                          matchExpressions:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          matchFields:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      weight:
                                                        format: int32
                                                        type: integer
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  type: array
                                                requiredDuringSchedulingIgnoredDuringExecution:
                                                  properties:
                                                    nodeSelectorTerms:
                                                      items:
                                                        properties:
                                                          matchExpressions:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          matchFields:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      type: array
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            podAffinity:
                                              properties:
                                                preferredDuringSchedulingIgnoredDuringExecution:
                                                  items:
                                                    properties:
                                                      podAffinityTerm:
                                                        properties:
                                                          labelSelector:
                                                            properties:
                                                              matchExpressions:
                                                                items:
                                                                  properties:
                                                                    key:
                                                                      type: string
                                                                    operator:
                                                                      type: string
                                                                    values:
                                                                      items:
                                                                        type: string
                                                                      type: array
                                                                  type: object
                                                                  x-kubernetes-preserve-unknown-fields: true
                                                                type: array
                                                              matchLabels:
                                                                additionalProperties:
                                                                  type: string
                                                                type: object
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          matchLabelKeys:
                                                            items:
                                                              type: string
                                                            type: array
                                                          mismatchLabelKeys:
                                                            items:
                                                              type: string
                                                            type: array
                                                          namespaceSelector:
                                                            properties:
                                                              matchExpressions:
                                                                items:
                                                                  properties:
                                                                    key:
                                                                      type: string
                                                                    operator:
                                                                      type: string
                                                                    values:
                                                                      items:
                                                                        type: string
                                                                      type: array
                                                                  type: object
                                                                  x-kubernetes-preserve-unknown-fields: true
                                                                type: array
                                                              matchLabels:
                                                                additionalProperties:
                                                                  type: string
                                                                type: object
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          namespaces:
                                                            items:
                                                              type: string
                                                            type: array
                                                          topologyKey:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      weight:
                                                        format: int32
                                                        type: integer
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  type: array
                                                requiredDuringSchedulingIgnoredDuringExecution:
                                                  items:
                                                    properties:
                                                      labelSelector:
                                                        properties:
                                                          matchExpressions:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          matchLabels:
                                                            additionalProperties:
                                                              type: string
                                                            type: object
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      matchLabelKeys:
                                                        items:
                                                          type: string
                                                        type: array
                                                      mismatchLabelKeys:
                                                        items:
                                                          type: string
                                                        type: array
                                                      namespaceSelector:
                                                        properties:
                                                          matchExpressions:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          matchLabels:
                                                            additionalProperties:
                                                              type: string
                                                            type: object
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      namespaces:
                                                        items:
                                                          type: string
                                                        type: array
                                                      topologyKey:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  type: array
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            podAntiAffinity:
                                              properties:
                                                preferredDuringSchedulingIgnoredDuringExecution:
                                                  items:
                                                    properties:
                                                      podAffinityTerm:
                                                        properties:
                                                          labelSelector:
                                                            properties:
                                                              matchExpressions:
                                                                items:
                                                                  properties:
                                                                    key:
                                                                      type: string
                                                                    operator:
                                                                      type: string
                                                                    values:
                                                                      items:
                                                                        type: string
                                                                      type: array
                                                                  type: object
                                                                  x-kubernetes-preserve-unknown-fields: true
                                                                type: array
                                                              matchLabels:
                                                                additionalProperties:
                                                                  type: string
                                                                type: object
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          matchLabelKeys:
                                                            items:
                                                              type: string
                                                            type: array
                                                          mismatchLabelKeys:
                                                            items:
                                                              type: string
                                                            type: array
                                                          namespaceSelector:
                                                            properties:
                                                              matchExpressions:
                                                                items:
                                                                  properties:
                                                                    key:
                                                                      type: string
                                                                    operator:
                                                                      type: string
                                                                    values:
                                                                      items:
                                                                        type: string
                                                                      type: array
                                                                  type: object
                                                                  x-kubernetes-preserve-unknown-fields: true
                                                                type: array
                                                              matchLabels:
                                                                additionalProperties:
                                                                  type: string
                                                                type: object
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          namespaces:
                                                            items:
                                                              type: string
                                                            type: array
                                                          topologyKey:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      weight:
                                                        format: int32
                                                        type: integer
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  type: array
                                                requiredDuringSchedulingIgnoredDuringExecution:
                                                  items:
                                                    properties:
                                                      labelSelector:
                                                        properties:
                                                          matchExpressions:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          matchLabels:
                                                            additionalProperties:
                                                              type: string
                                                            type: object
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      matchLabelKeys:
                                                        items:
                                                          type: string
                                                        type: array
                                                      mismatchLabelKeys:
                                                        items:
                                                          type: string
                                                        type: array
                                                      namespaceSelector:
                                                        properties:
                                                          matchExpressions:
                                                            items:
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  items:
                                                                    type: string
                                                                  type: array
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          matchLabels:
                                                            additionalProperties:
                                                              type: string
                                                            type: object
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      namespaces:
                                                        items:
                                                          type: string
                                                        type: array
                                                      topologyKey:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  type: array
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        automountServiceAccountToken:
                                          type: boolean
                                        containers:
                                          items:
                                            properties:
                                              args:
                                                items:
                                                  type: string
                                                type: array
                                              command:
                                                items:
                                                  type: string
                                                type: array
                                              env:
                                                items:
                                                  properties:
                                                    name:
                                                      type: string
                                                    value:
                                                      type: string
                                                    valueFrom:
                                                      properties:
                                                        configMapKeyRef:
                                                          properties:
                                                            key:
                                                              type: string
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        fieldRef:
                                                          properties:
                                                            apiVersion:
                                                              type: string
                                                            fieldPath:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        resourceFieldRef:
                                                          properties:
                                                            containerName:
                                                              type: string
                                                            divisor:
                                                              x-kubernetes-int-or-string: true
                                                            resource:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        secretKeyRef:
                                                          properties:
                                                            key:
                                                              type: string
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              envFrom:
                                                items:
                                                  properties:
                                                    configMapRef:
                                                      properties:
                                                        name:
                                                          type: string
                                                        optional:
                                                          type: boolean
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    prefix:
                                                      type: string
                                                    secretRef:
                                                      properties:
                                                        name:
                                                          type: string
                                                        optional:
                                                          type: boolean
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              image:
                                                type: string
                                              imagePullPolicy:
                                                type: string
                                              lifecycle:
                                                properties:
                                                  postStart:
                                                    properties:
                                                      exec:
                                                        properties:
                                                          command:
                                                            items:
                                                              type: string
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      httpGet:
                                                        properties:
                                                          host:
                                                            type: string
                                                          httpHeaders:
                                                            items:
                                                              properties:
                                                                name:
                                                                  type: string
                                                                value:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          path:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                          scheme:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      sleep:
                                                        properties:
                                                          seconds:
                                                            format: int64
                                                            type: integer
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      tcpSocket:
                                                        properties:
                                                          host:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  preStop:
                                                    properties:
                                                      exec:
                                                        properties:
                                                          command:
                                                            items:
                                                              type: string
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      httpGet:
                                                        properties:
                                                          host:
                                                            type: string
                                                          httpHeaders:
                                                            items:
                                                              properties:
                                                                name:
                                                                  type: string
                                                                value:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          path:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                          scheme:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      sleep:
                                                        properties:
                                                          seconds:
                                                            format: int64
                                                            type: integer
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      tcpSocket:
                                                        properties:
                                                          host:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  stopSignal:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              livenessProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              name:
                                                type: string
                                              ports:
                                                items:
                                                  properties:
                                                    containerPort:
                                                      format: int32
                                                      type: integer
                                                    hostIP:
                                                      type: string
                                                    hostPort:
                                                      format: int32
                                                      type: integer
                                                    name:
                                                      type: string
                                                    protocol:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              readinessProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              resizePolicy:
                                                items:
                                                  properties:
                                                    resourceName:
                                                      type: string
                                                    restartPolicy:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              resources:
                                                properties:
                                                  claims:
                                                    items:
                                                      properties:
                                                        name:
                                                          type: string
                                                        request:
                                                          type: string
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                  limits:
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                    type: object
                                                  requests:
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                    type: object
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              restartPolicy:
                                                type: string
                                              securityContext:
                                                properties:
                                                  allowPrivilegeEscalation:
                                                    type: boolean
                                                  appArmorProfile:
                                                    properties:
                                                      localhostProfile:
                                                        type: string
                                                      type:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  capabilities:
                                                    properties:
                                                      add:
                                                        items:
                                                          type: string
                                                        type: array
                                                      drop:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  privileged:
                                                    type: boolean
                                                  procMount:
                                                    type: string
                                                  readOnlyRootFilesystem:
                                                    type: boolean
                                                  runAsGroup:
                                                    format: int64
                                                    type: integer
                                                  runAsNonRoot:
                                                    type: boolean
                                                  runAsUser:
                                                    format: int64
                                                    type: integer
                                                  seLinuxOptions:
                                                    properties:
                                                      level:
                                                        type: string
                                                      role:
                                                        type: string
                                                      type:
                                                        type: string
                                                      user:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  seccompProfile:
                                                    properties:
                                                      localhostProfile:
                                                        type: string
                                                      type:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  windowsOptions:
                                                    properties:
                                                      gmsaCredentialSpec:
                                                        type: string
                                                      gmsaCredentialSpecName:
                                                        type: string
                                                      hostProcess:
                                                        type: boolean
                                                      runAsUserName:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              startupProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              stdin:
                                                type: boolean
                                              stdinOnce:
                                                type: boolean
                                              terminationMessagePath:
                                                type: string
                                              terminationMessagePolicy:
                                                type: string
                                              tty:
                                                type: boolean
                                              volumeDevices:
                                                items:
                                                  properties:
                                                    devicePath:
                                                      type: string
                                                    name:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              volumeMounts:
                                                items:
                                                  properties:
                                                    mountPath:
                                                      type: string
                                                    mountPropagation:
                                                      type: string
                                                    name:
                                                      type: string
                                                    readOnly:
                                                      type: boolean
                                                    recursiveReadOnly:
                                                      type: string
                                                    subPath:
                                                      type: string
                                                    subPathExpr:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              workingDir:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        dnsConfig:
                                          properties:
                                            nameservers:
                                              items:
                                                type: string
                                              type: array
                                            options:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            searches:
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        dnsPolicy:
                                          type: string
                                        enableServiceLinks:
                                          type: boolean
                                        ephemeralContainers:
                                          items:
                                            properties:
                                              args:
                                                items:
                                                  type: string
                                                type: array
                                              command:
                                                items:
                                                  type: string
                                                type: array
                                              env:
                                                items:
                                                  properties:
                                                    name:
                                                      type: string
                                                    value:
                                                      type: string
                                                    valueFrom:
                                                      properties:
                                                        configMapKeyRef:
                                                          properties:
                                                            key:
                                                              type: string
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        fieldRef:
                                                          properties:
                                                            apiVersion:
                                                              type: string
                                                            fieldPath:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        resourceFieldRef:
                                                          properties:
                                                            containerName:
                                                              type: string
                                                            divisor:
                                                              x-kubernetes-int-or-string: true
                                                            resource:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        secretKeyRef:
                                                          properties:
                                                            key:
                                                              type: string
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              envFrom:
                                                items:
                                                  properties:
                                                    configMapRef:
                                                      properties:
                                                        name:
                                                          type: string
                                                        optional:
                                                          type: boolean
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    prefix:
                                                      type: string
                                                    secretRef:
                                                      properties:
                                                        name:
                                                          type: string
                                                        optional:
                                                          type: boolean
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              image:
                                                type: string
                                              imagePullPolicy:
                                                type: string
                                              lifecycle:
                                                properties:
                                                  postStart:
                                                    properties:
                                                      exec:
                                                        properties:
                                                          command:
                                                            items:
                                                              type: string
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      httpGet:
                                                        properties:
                                                          host:
                                                            type: string
                                                          httpHeaders:
                                                            items:
                                                              properties:
                                                                name:
                                                                  type: string
                                                                value:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          path:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                          scheme:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      sleep:
                                                        properties:
                                                          seconds:
                                                            format: int64
                                                            type: integer
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      tcpSocket:
                                                        properties:
                                                          host:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  preStop:
                                                    properties:
                                                      exec:
                                                        properties:
                                                          command:
                                                            items:
                                                              type: string
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      httpGet:
                                                        properties:
                                                          host:
                                                            type: string
                                                          httpHeaders:
                                                            items:
                                                              properties:
                                                                name:
                                                                  type: string
                                                                value:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          path:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                          scheme:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      sleep:
                                                        properties:
                                                          seconds:
                                                            format: int64
                                                            type: integer
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      tcpSocket:
                                                        properties:
                                                          host:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  stopSignal:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              livenessProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              name:
                                                type: string
                                              ports:
                                                items:
                                                  properties:
                                                    containerPort:
                                                      format: int32
                                                      type: integer
                                                    hostIP:
                                                      type: string
                                                    hostPort:
                                                      format: int32
                                                      type: integer
                                                    name:
                                                      type: string
                                                    protocol:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              readinessProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              resizePolicy:
                                                items:
                                                  properties:
                                                    resourceName:
                                                      type: string
                                                    restartPolicy:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              resources:
                                                properties:
                                                  claims:
                                                    items:
                                                      properties:
                                                        name:
                                                          type: string
                                                        request:
                                                          type: string
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                  limits:
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                    type: object
                                                  requests:
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                    type: object
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              restartPolicy:
                                                type: string
                                              securityContext:
                                                properties:
                                                  allowPrivilegeEscalation:
                                                    type: boolean
                                                  appArmorProfile:
                                                    properties:
                                                      localhostProfile:
                                                        type: string
                                                      type:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  capabilities:
                                                    properties:
                                                      add:
                                                        items:
                                                          type: string
                                                        type: array
                                                      drop:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  privileged:
                                                    type: boolean
                                                  procMount:
                                                    type: string
                                                  readOnlyRootFilesystem:
                                                    type: boolean
                                                  runAsGroup:
                                                    format: int64
                                                    type: integer
                                                  runAsNonRoot:
                                                    type: boolean
                                                  runAsUser:
                                                    format: int64
                                                    type: integer
                                                  seLinuxOptions:
                                                    properties:
                                                      level:
                                                        type: string
                                                      role:
                                                        type: string
                                                      type:
                                                        type: string
                                                      user:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  seccompProfile:
                                                    properties:
                                                      localhostProfile:
                                                        type: string
                                                      type:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  windowsOptions:
                                                    properties:
                                                      gmsaCredentialSpec:
                                                        type: string
                                                      gmsaCredentialSpecName:
                                                        type: string
                                                      hostProcess:
                                                        type: boolean
                                                      runAsUserName:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              startupProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              stdin:
                                                type: boolean
                                              stdinOnce:
                                                type: boolean
                                              targetContainerName:
                                                type: string
                                              terminationMessagePath:
                                                type: string
                                              terminationMessagePolicy:
                                                type: string
                                              tty:
                                                type: boolean
                                              volumeDevices:
                                                items:
                                                  properties:
                                                    devicePath:
                                                      type: string
                                                    name:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              volumeMounts:
                                                items:
                                                  properties:
                                                    mountPath:
                                                      type: string
                                                    mountPropagation:
                                                      type: string
                                                    name:
                                                      type: string
                                                    readOnly:
                                                      type: boolean
                                                    recursiveReadOnly:
                                                      type: string
                                                    subPath:
                                                      type: string
                                                    subPathExpr:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              workingDir:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        hostAliases:
                                          items:
                                            properties:
                                              hostnames:
                                                items:
                                                  type: string
                                                type: array
                                              ip:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        hostIPC:
                                          type: boolean
                                        hostNetwork:
                                          type: boolean
                                        hostPID:
                                          type: boolean
                                        hostUsers:
                                          type: boolean
                                        hostname:
                                          type: string
                                        imagePullSecrets:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        initContainers:
                                          items:
                                            properties:
                                              args:
                                                items:
                                                  type: string
                                                type: array
                                              command:
                                                items:
                                                  type: string
                                                type: array
                                              env:
                                                items:
                                                  properties:
                                                    name:
                                                      type: string
                                                    value:
                                                      type: string
                                                    valueFrom:
                                                      properties:
                                                        configMapKeyRef:
                                                          properties:
                                                            key:
                                                              type: string
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        fieldRef:
                                                          properties:
                                                            apiVersion:
                                                              type: string
                                                            fieldPath:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        resourceFieldRef:
                                                          properties:
                                                            containerName:
                                                              type: string
                                                            divisor:
                                                              x-kubernetes-int-or-string: true
                                                            resource:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        secretKeyRef:
                                                          properties:
                                                            key:
                                                              type: string
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              envFrom:
                                                items:
                                                  properties:
                                                    configMapRef:
                                                      properties:
                                                        name:
                                                          type: string
                                                        optional:
                                                          type: boolean
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    prefix:
                                                      type: string
                                                    secretRef:
                                                      properties:
                                                        name:
                                                          type: string
                                                        optional:
                                                          type: boolean
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              image:
                                                type: string
                                              imagePullPolicy:
                                                type: string
                                              lifecycle:
                                                properties:
                                                  postStart:
                                                    properties:
                                                      exec:
                                                        properties:
                                                          command:
                                                            items:
                                                              type: string
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      httpGet:
                                                        properties:
                                                          host:
                                                            type: string
                                                          httpHeaders:
                                                            items:
                                                              properties:
                                                                name:
                                                                  type: string
                                                                value:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          path:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                          scheme:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      sleep:
                                                        properties:
                                                          seconds:
                                                            format: int64
                                                            type: integer
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      tcpSocket:
                                                        properties:
                                                          host:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  preStop:
                                                    properties:
                                                      exec:
                                                        properties:
                                                          command:
                                                            items:
                                                              type: string
                                                            type: array
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      httpGet:
                                                        properties:
                                                          host:
                                                            type: string
                                                          httpHeaders:
                                                            items:
                                                              properties:
                                                                name:
                                                                  type: string
                                                                value:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            type: array
                                                          path:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                          scheme:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      sleep:
                                                        properties:
                                                          seconds:
                                                            format: int64
                                                            type: integer
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      tcpSocket:
                                                        properties:
                                                          host:
                                                            type: string
                                                          port:
                                                            x-kubernetes-int-or-string: true
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  stopSignal:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              livenessProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              name:
                                                type: string
                                              ports:
                                                items:
                                                  properties:
                                                    containerPort:
                                                      format: int32
                                                      type: integer
                                                    hostIP:
                                                      type: string
                                                    hostPort:
                                                      format: int32
                                                      type: integer
                                                    name:
                                                      type: string
                                                    protocol:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              readinessProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              resizePolicy:
                                                items:
                                                  properties:
                                                    resourceName:
                                                      type: string
                                                    restartPolicy:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              resources:
                                                properties:
                                                  claims:
                                                    items:
                                                      properties:
                                                        name:
                                                          type: string
                                                        request:
                                                          type: string
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                  limits:
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                    type: object
                                                  requests:
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                    type: object
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              restartPolicy:
                                                type: string
                                              securityContext:
                                                properties:
                                                  allowPrivilegeEscalation:
                                                    type: boolean
                                                  appArmorProfile:
                                                    properties:
                                                      localhostProfile:
                                                        type: string
                                                      type:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  capabilities:
                                                    properties:
                                                      add:
                                                        items:
                                                          type: string
                                                        type: array
                                                      drop:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  privileged:
                                                    type: boolean
                                                  procMount:
                                                    type: string
                                                  readOnlyRootFilesystem:
                                                    type: boolean
                                                  runAsGroup:
                                                    format: int64
                                                    type: integer
                                                  runAsNonRoot:
                                                    type: boolean
                                                  runAsUser:
                                                    format: int64
                                                    type: integer
                                                  seLinuxOptions:
                                                    properties:
                                                      level:
                                                        type: string
                                                      role:
                                                        type: string
                                                      type:
                                                        type: string
                                                      user:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  seccompProfile:
                                                    properties:
                                                      localhostProfile:
                                                        type: string
                                                      type:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  windowsOptions:
                                                    properties:
                                                      gmsaCredentialSpec:
                                                        type: string
                                                      gmsaCredentialSpecName:
                                                        type: string
                                                      hostProcess:
                                                        type: boolean
                                                      runAsUserName:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              startupProbe:
                                                properties:
                                                  exec:
                                                    properties:
                                                      command:
                                                        items:
                                                          type: string
                                                        type: array
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  failureThreshold:
                                                    format: int32
                                                    type: integer
                                                  grpc:
                                                    properties:
                                                      port:
                                                        format: int32
                                                        type: integer
                                                      service:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  httpGet:
                                                    properties:
                                                      host:
                                                        type: string
                                                      httpHeaders:
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        type: array
                                                      path:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                      scheme:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  initialDelaySeconds:
                                                    format: int32
                                                    type: integer
                                                  periodSeconds:
                                                    format: int32
                                                    type: integer
                                                  successThreshold:
                                                    format: int32
                                                    type: integer
                                                  tcpSocket:
                                                    properties:
                                                      host:
                                                        type: string
                                                      port:
                                                        x-kubernetes-int-or-string: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  terminationGracePeriodSeconds:
                                                    format: int64
                                                    type: integer
                                                  timeoutSeconds:
                                                    format: int32
                                                    type: integer
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              stdin:
                                                type: boolean
                                              stdinOnce:
                                                type: boolean
                                              terminationMessagePath:
                                                type: string
                                              terminationMessagePolicy:
                                                type: string
                                              tty:
                                                type: boolean
                                              volumeDevices:
                                                items:
                                                  properties:
                                                    devicePath:
                                                      type: string
                                                    name:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              volumeMounts:
                                                items:
                                                  properties:
                                                    mountPath:
                                                      type: string
                                                    mountPropagation:
                                                      type: string
                                                    name:
                                                      type: string
                                                    readOnly:
                                                      type: boolean
                                                    recursiveReadOnly:
                                                      type: string
                                                    subPath:
                                                      type: string
                                                    subPathExpr:
                                                      type: string
                                                  type: object
                                                  x-kubernetes-preserve-unknown-fields: true
                                                type: array
                                              workingDir:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        nodeName:
                                          type: string
                                        nodeSelector:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        os:
                                          properties:
                                            name:
                                              type: string
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        overhead:
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                          type: object
                                        preemptionPolicy:
                                          type: string
                                        priority:
                                          format: int32
                                          type: integer
                                        priorityClassName:
                                          type: string
                                        readinessGates:
                                          items:
                                            properties:
                                              conditionType:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        resourceClaims:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              resourceClaimName:
                                                type: string
                                              resourceClaimTemplateName:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        resources:
                                          properties:
                                            claims:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  request:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            limits:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                            requests:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        restartPolicy:
                                          type: string
                                        runtimeClassName:
                                          type: string
                                        schedulerName:
                                          type: string
                                        schedulingGates:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        securityContext:
                                          properties:
                                            appArmorProfile:
                                              properties:
                                                localhostProfile:
                                                  type: string
                                                type:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            fsGroup:
                                              format: int64
                                              type: integer
                                            fsGroupChangePolicy:
                                              type: string
                                            runAsGroup:
                                              format: int64
                                              type: integer
                                            runAsNonRoot:
                                              type: boolean
                                            runAsUser:
                                              format: int64
                                              type: integer
                                            seLinuxChangePolicy:
                                              type: string
                                            seLinuxOptions:
                                              properties:
                                                level:
                                                  type: string
                                                role:
                                                  type: string
                                                type:
                                                  type: string
                                                user:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            seccompProfile:
                                              properties:
                                                localhostProfile:
                                                  type: string
                                                type:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            supplementalGroups:
                                              items:
                                                format: int64
                                                type: integer
                                              type: array
                                            supplementalGroupsPolicy:
                                              type: string
                                            sysctls:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              type: array
                                            windowsOptions:
                                              properties:
                                                gmsaCredentialSpec:
                                                  type: string
                                                gmsaCredentialSpecName:
                                                  type: string
                                                hostProcess:
                                                  type: boolean
                                                runAsUserName:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        serviceAccount:
                                          type: string
                                        serviceAccountName:
                                          type: string
                                        setHostnameAsFQDN:
                                          type: boolean
                                        shareProcessNamespace:
                                          type: boolean
                                        subdomain:
                                          type: string
                                        terminationGracePeriodSeconds:
                                          format: int64
                                          type: integer
                                        tolerations:
                                          items:
                                            properties:
                                              effect:
                                                type: string
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              tolerationSeconds:
                                                format: int64
                                                type: integer
                                              value:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        topologySpreadConstraints:
                                          items:
                                            properties:
                                              labelSelector:
                                                properties:
                                                  matchExpressions:
                                                    items:
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          items:
                                                            type: string
                                                          type: array
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                  matchLabels:
                                                    additionalProperties:
                                                      type: string
                                                    type: object
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              matchLabelKeys:
                                                items:
                                                  type: string
                                                type: array
                                              maxSkew:
                                                format: int32
                                                type: integer
                                              minDomains:
                                                format: int32
                                                type: integer
                                              nodeAffinityPolicy:
                                                type: string
                                              nodeTaintsPolicy:
                                                type: string
                                              topologyKey:
                                                type: string
                                              whenUnsatisfiable:
                                                type: string
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        volumes:
                                          items:
                                            properties:
                                              awsElasticBlockStore:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  partition:
                                                    format: int32
                                                    type: integer
                                                  readOnly:
                                                    type: boolean
                                                  volumeID:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              azureDisk:
                                                properties:
                                                  cachingMode:
                                                    type: string
                                                  diskName:
                                                    type: string
                                                  diskURI:
                                                    type: string
                                                  fsType:
                                                    type: string
                                                  kind:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              azureFile:
                                                properties:
                                                  readOnly:
                                                    type: boolean
                                                  secretName:
                                                    type: string
                                                  shareName:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              cephfs:
                                                properties:
                                                  monitors:
                                                    items:
                                                      type: string
                                                    type: array
                                                  path:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  secretFile:
                                                    type: string
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  user:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              cinder:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  volumeID:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              configMap:
                                                properties:
                                                  defaultMode:
                                                    format: int32
                                                    type: integer
                                                  items:
                                                    items:
                                                      properties:
                                                        key:
                                                          type: string
                                                        mode:
                                                          format: int32
                                                          type: integer
                                                        path:
                                                          type: string
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                  name:
                                                    type: string
                                                  optional:
                                                    type: boolean
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              csi:
                                                properties:
                                                  driver:
                                                    type: string
                                                  fsType:
                                                    type: string
                                                  nodePublishSecretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  readOnly:
                                                    type: boolean
                                                  volumeAttributes:
                                                    additionalProperties:
                                                      type: string
                                                    type: object
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              downwardAPI:
                                                properties:
                                                  defaultMode:
                                                    format: int32
                                                    type: integer
                                                  items:
                                                    items:
                                                      properties:
                                                        fieldRef:
                                                          properties:
                                                            apiVersion:
                                                              type: string
                                                            fieldPath:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        mode:
                                                          format: int32
                                                          type: integer
                                                        path:
                                                          type: string
                                                        resourceFieldRef:
                                                          properties:
                                                            containerName:
                                                              type: string
                                                            divisor:
                                                              x-kubernetes-int-or-string: true
                                                            resource:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              emptyDir:
                                                properties:
                                                  medium:
                                                    type: string
                                                  sizeLimit:
                                                    x-kubernetes-int-or-string: true
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              ephemeral:
                                                properties:
                                                  volumeClaimTemplate:
                                                    properties:
                                                      metadata:
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      spec:
                                                        properties:
                                                          accessModes:
                                                            items:
                                                              type: string
                                                            type: array
                                                          dataSource:
                                                            properties:
                                                              apiGroup:
                                                                type: string
                                                              kind:
                                                                type: string
                                                              name:
                                                                type: string
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          dataSourceRef:
                                                            properties:
                                                              apiGroup:
                                                                type: string
                                                              kind:
                                                                type: string
                                                              name:
                                                                type: string
                                                              namespace:
                                                                type: string
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          resources:
                                                            properties:
                                                              limits:
                                                                additionalProperties:
                                                                  x-kubernetes-int-or-string: true
                                                                type: object
                                                              requests:
                                                                additionalProperties:
                                                                  x-kubernetes-int-or-string: true
                                                                type: object
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          selector:
                                                            properties:
                                                              matchExpressions:
                                                                items:
                                                                  properties:
                                                                    key:
                                                                      type: string
                                                                    operator:
                                                                      type: string
                                                                    values:
                                                                      items:
                                                                        type: string
                                                                      type: array
                                                                  type: object
                                                                  x-kubernetes-preserve-unknown-fields: true
                                                                type: array
                                                              matchLabels:
                                                                additionalProperties:
                                                                  type: string
                                                                type: object
                                                            type: object
                                                            x-kubernetes-preserve-unknown-fields: true
                                                          storageClassName:
                                                            type: string
                                                          volumeAttributesClassName:
                                                            type: string
                                                          volumeMode:
                                                            type: string
                                                          volumeName:
                                                            type: string
                                                        type: object
                                                        x-kubernetes-preserve-unknown-fields: true
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              fc:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  lun:
                                                    format: int32
                                                    type: integer
                                                  readOnly:
                                                    type: boolean
                                                  targetWWNs:
                                                    items:
                                                      type: string
                                                    type: array
                                                  wwids:
                                                    items:
                                                      type: string
                                                    type: array
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              flexVolume:
                                                properties:
                                                  driver:
                                                    type: string
                                                  fsType:
                                                    type: string
                                                  options:
                                                    additionalProperties:
                                                      type: string
                                                    type: object
                                                  readOnly:
                                                    type: boolean
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              flocker:
                                                properties:
                                                  datasetName:
                                                    type: string
                                                  datasetUUID:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              gcePersistentDisk:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  partition:
                                                    format: int32
                                                    type: integer
                                                  pdName:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              gitRepo:
                                                properties:
                                                  directory:
                                                    type: string
                                                  repository:
                                                    type: string
                                                  revision:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              glusterfs:
                                                properties:
                                                  endpoints:
                                                    type: string
                                                  path:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              hostPath:
                                                properties:
                                                  path:
                                                    type: string
                                                  type:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              image:
                                                properties:
                                                  pullPolicy:
                                                    type: string
                                                  reference:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              iscsi:
                                                properties:
                                                  chapAuthDiscovery:
                                                    type: boolean
                                                  chapAuthSession:
                                                    type: boolean
                                                  fsType:
                                                    type: string
                                                  initiatorName:
                                                    type: string
                                                  iqn:
                                                    type: string
                                                  iscsiInterface:
                                                    type: string
                                                  lun:
                                                    format: int32
                                                    type: integer
                                                  portals:
                                                    items:
                                                      type: string
                                                    type: array
                                                  readOnly:
                                                    type: boolean
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  targetPortal:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              name:
                                                type: string
                                              nfs:
                                                properties:
                                                  path:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  server:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              persistentVolumeClaim:
                                                properties:
                                                  claimName:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              photonPersistentDisk:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  pdID:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              portworxVolume:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  volumeID:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              projected:
                                                properties:
                                                  defaultMode:
                                                    format: int32
                                                    type: integer
                                                  sources:
                                                    items:
                                                      properties:
                                                        clusterTrustBundle:
                                                          properties:
                                                            labelSelector:
                                                              properties:
                                                                matchExpressions:
                                                                  items:
                                                                    properties:
                                                                      key:
                                                                        type: string
                                                                      operator:
                                                                        type: string
                                                                      values:
                                                                        items:
                                                                          type: string
                                                                        type: array
                                                                    type: object
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: array
                                                                matchLabels:
                                                                  additionalProperties:
                                                                    type: string
                                                                  type: object
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                            path:
                                                              type: string
                                                            signerName:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        configMap:
                                                          properties:
                                                            items:
                                                              items:
                                                                properties:
                                                                  key:
                                                                    type: string
                                                                  mode:
                                                                    format: int32
                                                                    type: integer
                                                                  path:
                                                                    type: string
                                                                type: object
                                                                x-kubernetes-preserve-unknown-fields: true
                                                              type: array
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        downwardAPI:
                                                          properties:
                                                            items:
                                                              items:
                                                                properties:
                                                                  fieldRef:
                                                                    properties:
                                                                      apiVersion:
                                                                        type: string
                                                                      fieldPath:
                                                                        type: string
                                                                    type: object
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  mode:
                                                                    format: int32
                                                                    type: integer
                                                                  path:
                                                                    type: string
                                                                  resourceFieldRef:
                                                                    properties:
                                                                      containerName:
                                                                        type: string
                                                                      divisor:
                                                                        x-kubernetes-int-or-string: true
                                                                      resource:
                                                                        type: string
                                                                    type: object
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                type: object
                                                                x-kubernetes-preserve-unknown-fields: true
                                                              type: array
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        secret:
                                                          properties:
                                                            items:
                                                              items:
                                                                properties:
                                                                  key:
                                                                    type: string
                                                                  mode:
                                                                    format: int32
                                                                    type: integer
                                                                  path:
                                                                    type: string
                                                                type: object
                                                                x-kubernetes-preserve-unknown-fields: true
                                                              type: array
                                                            name:
                                                              type: string
                                                            optional:
                                                              type: boolean
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                        serviceAccountToken:
                                                          properties:
                                                            audience:
                                                              type: string
                                                            expirationSeconds:
                                                              format: int64
                                                              type: integer
                                                            path:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              quobyte:
                                                properties:
                                                  group:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  registry:
                                                    type: string
                                                  tenant:
                                                    type: string
                                                  user:
                                                    type: string
                                                  volume:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              rbd:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  image:
                                                    type: string
                                                  keyring:
                                                    type: string
                                                  monitors:
                                                    items:
                                                      type: string
                                                    type: array
                                                  pool:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  user:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              scaleIO:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  gateway:
                                                    type: string
                                                  protectionDomain:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  sslEnabled:
                                                    type: boolean
                                                  storageMode:
                                                    type: string
                                                  storagePool:
                                                    type: string
                                                  system:
                                                    type: string
                                                  volumeName:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              secret:
                                                properties:
                                                  defaultMode:
                                                    format: int32
                                                    type: integer
                                                  items:
                                                    items:
                                                      properties:
                                                        key:
                                                          type: string
                                                        mode:
                                                          format: int32
                                                          type: integer
                                                        path:
                                                          type: string
                                                      type: object
                                                      x-kubernetes-preserve-unknown-fields: true
                                                    type: array
                                                  optional:
                                                    type: boolean
                                                  secretName:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              storageos:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  readOnly:
                                                    type: boolean
                                                  secretRef:
                                                    properties:
                                                      name:
                                                        type: string
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  volumeName:
                                                    type: string
                                                  volumeNamespace:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                              vsphereVolume:
                                                properties:
                                                  fsType:
                                                    type: string
                                                  storagePolicyID:
                                                    type: string
                                                  storagePolicyName:
                                                    type: string
                                                  volumePath:
                                                    type: string
                                                type: object
                                                x-kubernetes-preserve-unknown-fields: true
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - selector
                              - template
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - name
                          - spec
                          type: object
                        type: array
                      permissions:
                        items:
                          properties:
                            rules:
                              items:
                                properties:
                                  apiGroups:
                                    items:
                                      type: string
                                    type: array
                                  nonResourceURLs:
                                    items:
                                      type: string
                                    type: array
                                  resourceNames:
                                    items:
                                      type: string
                                    type: array
                                  resources:
                                    items:
                                      type: string
                                    type: array
                                  verbs:
                                    items:
                                      type: string
                                    type: array
                                type: object
                              type: array
                            serviceAccountName:
                              type: string
                          required:
                          - rules
                          - serviceAccountName
                          type: object
                        type: array
                    required:
                    - deployments
                    type: object
                  strategy:
                    type: string
                required:
                - strategy
                type: object
              installModes:
                items:
                  properties:
                    supported:
                      type: boolean
                    type:
                      type: string
                  required:
                  - supported
                  - type
                  type: object
                type: array
              keywords:
                items:
                  type: string
                type: array
              labels:
                additionalProperties:
                  type: string
                type: object
              links:
                items:
                  properties:
                    name:
                      type: string
                    url:
                      type: string
                  type: object
                type: array
              maintainers:
                items:
                  properties:
                    email:
                      type: string
                    name:
                      type: string
                  type: object
                type: array
              maturity:
                type: string
              minKubeVersion:
                type: string
              nativeAPIs:
                items:
                  properties:
                    group:
                      type: string
                    kind:
                      type: string
                    version:
                      type: string
                  required:
                  - group
                  - kind
                  - version
                  type: object
                type: array
              provider:
                properties:
                  name:
                    type: string
                  url:
                    type: string
                type: object
              relatedImages:
                items:
                  properties:
                    image:
                      type: string
                    name:
                      type: string
                  type: object
                type: array
              release:
                type: string
              replaces:
                type: string
              selector:
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              skips:
                items:
                  type: string
                type: array
              version:
                type: string
              webhookdefinitions:
                items:
                  properties:
                    admissionReviewVersions:
                      items:
                        type: string
                      type: array
                    containerPort:
                      default: 443
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    conversionCRDs:
                      items:
                        type: string
                      type: array
                    deploymentName:
                      type: string
                    failurePolicy:
                      type: string
                    generateName:
                      type: string
                    matchPolicy:
                      type: string
                    objectSelector:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    reinvocationPolicy:
                      type: string
                    rules:
                      items:
                        properties:
                          apiGroups:
                            items:
                              type: string
                            type: array
                          apiVersions:
                            items:
                              type: string
                            type: array
                          operations:
                            items:
                              type: string
                            type: array
                          resources:
                            items:
                              type: string
                            type: array
                          scope:
                            type: string
                        type: object
                      type: array
                    sideEffects:
                      type: string
                    targetPort:
                      x-kubernetes-int-or-string: true
                    timeoutSeconds:
                      format: int32
                      type: integer
                    type:
                      enum:
                      - ValidatingAdmissionWebhook
                      - MutatingAdmissionWebhook
                      - ConversionWebhook
                      type: string
                    webhookPath:
                      type: string
                  required:
                  - admissionReviewVersions
                  - generateName
                  - sideEffects
                  - type
                  type: object
                type: array
            required:
            - displayName
            - install
            type: object
          status:
            properties:
              certsLastUpdated:
                format: date-time
                type: string
              certsRotateAt:
                format: date-time
                type: string
              cleanup:
                properties:
                  pendingDeletion:
                    items:
                      properties:
                        group:
                          type: string
                        instances:
                          items:
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                            type: object
                          type: array
                        kind:
                          type: string
                      type: object
                    type: array
                type: object
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    lastUpdateTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    phase:
                      type: string
                    reason:
                      type: string
                  type: object
                type: array
              lastTransitionTime:
                format: date-time
                type: string
              lastUpdateTime:
                format: date-time
                type: string
              message:
                type: string
              phase:
                type: string
              reason:
                type: string
              requirementStatus:
                items:
                  properties:
                    dependents:
                      items:
                        properties:
                          group:
                            type: string
                          kind:
                            type: string
                          message:
                            type: string
                          status:
                            type: string
                          uuid:
                            type: string
                          version:
                            type: string
                        required:
                        - group
                        - kind
                        - status
                        - version
                        type: object
                      type: array
                    group:
                      type: string
                    kind:
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    status:
                      type: string
                    uuid:
                      type: string
                    version:
                      type: string
                  required:
                  - group
                  - kind
                  - message
                  - name
                  - status
                  - version
                  type: object
                type: array
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: installplans.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: InstallPlan
    plural: installplans
    shortNames:
    - ip
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterServiceVersionNames[0]
      name: CSV
      type: string
    - jsonPath: .spec.approval
      name: Approval
      type: string
    - jsonPath: .spec.approved
      name: Approved
      type: boolean
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              approval:
                type: string
              approved:
                type: boolean
              clusterServiceVersionNames:
                items:
                  type: string
                type: array
              generation:
                format: int64
                type: integer
              source:
                type: string
              sourceNamespace:
                type: string
            required:
            - approval
            - approved
            - clusterServiceVersionNames
            type: object
          status:
            properties:
              attenuatedServiceAccountRef:
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
              bundleLookups:
                items:
                  properties:
                    catalogSourceRef:
                      properties:
                        apiVersion:
                          type: string
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                    conditions:
                      items:
                        properties:
                          lastTransitionTime:
                            format: date-time
                            type: string
                          lastUpdateTime:
                            format: date-time
                            type: string
                          message:
                            type: string
                          reason:
                            type: string
                          status:
                            type: string
                          type:
                            type: string
                        required:
                        - status
                        - type
                        type: object
                      type: array
                    identifier:
                      type: string
                    path:
                      type: string
                    properties:
                      type: string
                    replaces:
                      type: string
                  required:
                  - catalogSourceRef
                  - identifier
                  - path
                  - replaces
                  type: object
                type: array
              catalogSources:
                items:
                  type: string
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    lastUpdateTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              message:
                type: string
              phase:
                type: string
              plan:
                items:
                  properties:
                    optional:
                      type: boolean
                    resolving:
                      type: string
                    resource:
                      properties:
                        group:
                          type: string
                        kind:
                          type: string
                        manifest:
                          type: string
                        name:
                          type: string
                        sourceName:
                          type: string
                        sourceNamespace:
                          type: string
                        version:
                          type: string
                      required:
                      - group
                      - kind
                      - name
                      - sourceName
                      - sourceNamespace
                      - version
                      type: object
                    status:
                      type: string
                  required:
                  - resolving
                  - resource
                  - status
                  type: object
                type: array
              startTime:
                format: date-time
                type: string
            required:
            - catalogSources
            - phase
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: olmconfigs.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: OLMConfig
    plural: olmconfigs
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              features:
                properties:
                  disableCopiedCSVs:
                    type: boolean
                  packageServerSyncInterval:
                    type: string
                type: object
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        required:
        - metadata
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorconditions.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: OperatorCondition
    plural: operatorconditions
    shortNames:
    - condition
  scope: Namespaced
  versions:
  - name: v2
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deployments:
                items:
                  type: string
                type: array
              overrides:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              serviceAccounts:
                items:
                  type: string
                type: array
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        required:
        - metadata
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deployments:
                items:
                  type: string
                type: array
              overrides:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              serviceAccounts:
                items:
                  type: string
                type: array
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        required:
        - metadata
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorgroups.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: OperatorGroup
    plural: operatorgroups
    shortNames:
    - og
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            default:
              upgradeStrategy: Default
            properties:
              selector:
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              serviceAccountName:
                type: string
              staticProvidedAPIs:
                type: boolean
              targetNamespaces:
                items:
                  type: string
                type: array
              upgradeStrategy:
                default: Default
                enum:
                - Default
                - TechPreviewUnsafeFailForward
                type: string
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastUpdated:
                format: date-time
                type: string
              namespaces:
                items:
                  type: string
                type: array
              serviceAccountRef:
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
            required:
            - lastUpdated
            type: object
        required:
        - metadata
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1alpha2
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            default:
              upgradeStrategy: Default
            properties:
              selector:
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              serviceAccountName:
                type: string
              staticProvidedAPIs:
                type: boolean
              targetNamespaces:
                items:
                  type: string
                type: array
              upgradeStrategy:
                default: Default
                enum:
                - Default
                - TechPreviewUnsafeFailForward
                type: string
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastUpdated:
                format: date-time
                type: string
              namespaces:
                items:
                  type: string
                type: array
              serviceAccountRef:
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
            required:
            - lastUpdated
            type: object
        required:
        - metadata
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operators.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: Operator
    plural: operators
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            type: object
          status:
            properties:
              components:
                properties:
                  labelSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  refs:
                    items:
                      properties:
                        apiVersion:
                          type: string
                        conditions:
                          items:
                            properties:
                              lastTransitionTime:
                                format: date-time
                                type: string
                              lastUpdateTime:
                                format: date-time
                                type: string
                              message:
                                type: string
                              reason:
                                type: string
                              status:
                                type: string
                              type:
                                type: string
                            required:
                            - status
                            - type
                            type: object
                          type: array
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                    type: array
                required:
                - labelSelector
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subscriptions.operators.coreos.com
spec:
  group: operators.coreos.com
  names:
    categories:
    - olm
    kind: Subscription
    plural: subscriptions
    shortNames:
    - sub
    - subs
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.name
      name: Package
      type: string
    - jsonPath: .spec.source
      name: Source
      type: string
    - jsonPath: .spec.channel
      name: Channel
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            type: object
          spec:
            properties:
              channel:
                type: string
              config:
                properties:
                  affinity:
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                weight:
                                  format: int32
                                  type: integer
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                weight:
                                  format: int32
                                  type: integer
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                weight:
                                  format: int32
                                  type: integer
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  env:
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          properties:
                            configMapKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            fieldRef:
                              properties:
                                apiVersion:
                                  type: string
                                fieldPath:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            resourceFieldRef:
                              properties:
                                containerName:
                                  type: string
                                divisor:
                                  x-kubernetes-int-or-string: true
                                resource:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            secretKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  envFrom:
                    items:
                      properties:
                        configMapRef:
                          properties:
                            name:
                              type: string
                            optional:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        prefix:
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                            optional:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  resources:
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  tolerations:
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumeMounts:
                    items:
                      properties:
                        mountPath:
                          type: string
                        mountPropagation:
                          type: string
                        name:
                          type: string
                        readOnly:
                          type: boolean
                        recursiveReadOnly:
                          type: string
                        subPath:
                          type: string
                        subPathExpr:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    items:
                      properties:
                        awsElasticBlockStore:
                          properties:
                            fsType:
                              type: string
                            partition:
                              format: int32
                              type: integer
                            readOnly:
                              type: boolean
                            volumeID:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        azureDisk:
                          properties:
                            cachingMode:
                              type: string
                            diskName:
                              type: string
                            diskURI:
                              type: string
                            fsType:
                              type: string
                            kind:
                              type: string
                            readOnly:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        azureFile:
                          properties:
                            readOnly:
                              type: boolean
                            secretName:
                              type: string
                            shareName:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        cephfs:
                          properties:
                            monitors:
                              items:
                                type: string
                              type: array
                            path:
                              type: string
                            readOnly:
                              type: boolean
                            secretFile:
                              type: string
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            user:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        cinder:
                          properties:
                            fsType:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            volumeID:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        configMap:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            items:
                              items:
                                properties:
                                  key:
                                    type: string
                                  mode:
                                    format: int32
                                    type: integer
                                  path:
                                    type: string
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            name:
                              type: string
                            optional:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        csi:
                          properties:
                            driver:
                              type: string
                            fsType:
                              type: string
                            nodePublishSecretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            readOnly:
                              type: boolean
                            volumeAttributes:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        downwardAPI:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            items:
                              items:
                                properties:
                                  fieldRef:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldPath:
                                        type: string
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  mode:
                                    format: int32
                                    type: integer
                                  path:
                                    type: string
                                  resourceFieldRef:
                                    properties:
                                      containerName:
                                        type: string
                                      divisor:
                                        x-kubernetes-int-or-string: true
                                      resource:
                                        type: string
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        emptyDir:
                          properties:
                            medium:
                              type: string
                            sizeLimit:
                              x-kubernetes-int-or-string: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        ephemeral:
                          properties:
                            volumeClaimTemplate:
                              properties:
                                metadata:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                spec:
                                  properties:
                                    accessModes:
                                      items:
                                        type: string
                                      type: array
                                    dataSource:
                                      properties:
                                        apiGroup:
                                          type: string
                                        kind:
                                          type: string
                                        name:
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    dataSourceRef:
                                      properties:
                                        apiGroup:
                                          type: string
                                        kind:
                                          type: string
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    resources:
                                      properties:
                                        limits:
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                          type: object
                                        requests:
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    selector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    storageClassName:
                                      type: string
                                    volumeAttributesClassName:
                                      type: string
                                    volumeMode:
                                      type: string
                                    volumeName:
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        fc:
                          properties:
                            fsType:
                              type: string
                            lun:
                              format: int32
                              type: integer
                            readOnly:
                              type: boolean
                            targetWWNs:
                              items:
                                type: string
                              type: array
                            wwids:
                              items:
                                type: string
                              type: array
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        flexVolume:
                          properties:
                            driver:
                              type: string
                            fsType:
                              type: string
                            options:
                              additionalProperties:
                                type: string
                              type: object
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        flocker:
                          properties:
                            datasetName:
                              type: string
                            datasetUUID:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        gcePersistentDisk:
                          properties:
                            fsType:
                              type: string
                            partition:
                              format: int32
                              type: integer
                            pdName:
                              type: string
                            readOnly:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        gitRepo:
                          properties:
                            directory:
                              type: string
                            repository:
                              type: string
                            revision:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        glusterfs:
                          properties:
                            endpoints:
                              type: string
                            path:
                              type: string
                            readOnly:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        hostPath:
                          properties:
                            path:
                              type: string
                            type:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        image:
                          properties:
                            pullPolicy:
                              type: string
                            reference:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        iscsi:
                          properties:
                            chapAuthDiscovery:
                              type: boolean
                            chapAuthSession:
                              type: boolean
                            fsType:
                              type: string
                            initiatorName:
                              type: string
                            iqn:
                              type: string
                            iscsiInterface:
                              type: string
                            lun:
                              format: int32
                              type: integer
                            portals:
                              items:
                                type: string
                              type: array
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            targetPortal:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          type: string
                        nfs:
                          properties:
                            path:
                              type: string
                            readOnly:
                              type: boolean
                            server:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        persistentVolumeClaim:
                          properties:
                            claimName:
                              type: string
                            readOnly:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        photonPersistentDisk:
                          properties:
                            fsType:
                              type: string
                            pdID:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        portworxVolume:
                          properties:
                            fsType:
                              type: string
                            readOnly:
                              type: boolean
                            volumeID:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        projected:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            sources:
                              items:
                                properties:
                                  clusterTrustBundle:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                      path:
                                        type: string
                                      signerName:
                                        type: string
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  configMap:
                                    properties:
                                      items:
                                        items:
                                          properties:
                                            key:
                                              type: string
                                            mode:
                                              format: int32
                                              type: integer
                                            path:
                                              type: string
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        type: array
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  downwardAPI:
                                    properties:
                                      items:
                                        items:
                                          properties:
                                            fieldRef:
                                              properties:
                                                apiVersion:
                                                  type: string
                                                fieldPath:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            mode:
                                              format: int32
                                              type: integer
                                            path:
                                              type: string
                                            resourceFieldRef:
                                              properties:
                                                containerName:
                                                  type: string
                                                divisor:
                                                  x-kubernetes-int-or-string: true
                                                resource:
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        type: array
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  secret:
                                    properties:
                                      items:
                                        items:
                                          properties:
                                            key:
                                              type: string
                                            mode:
                                              format: int32
                                              type: integer
                                            path:
                                              type: string
                                          type: object
                                          x-kubernetes-preserve-unknown-fields: true
                                        type: array
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  serviceAccountToken:
                                    properties:
                                      audience:
                                        type: string
                                      expirationSeconds:
                                        format: int64
                                        type: integer
                                      path:
                                        type: string
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        quobyte:
                          properties:
                            group:
                              type: string
                            readOnly:
                              type: boolean
                            registry:
                              type: string
                            tenant:
                              type: string
                            user:
                              type: string
                            volume:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        rbd:
                          properties:
                            fsType:
                              type: string
                            image:
                              type: string
                            keyring:
                              type: string
                            monitors:
                              items:
                                type: string
                              type: array
                            pool:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            user:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        scaleIO:
                          properties:
                            fsType:
                              type: string
                            gateway:
                              type: string
                            protectionDomain:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            sslEnabled:
                              type: boolean
                            storageMode:
                              type: string
                            storagePool:
                              type: string
                            system:
                              type: string
                            volumeName:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        secret:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            items:
                              items:
                                properties:
                                  key:
                                    type: string
                                  mode:
                                    format: int32
                                    type: integer
                                  path:
                                    type: string
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            optional:
                              type: boolean
                            secretName:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        storageos:
                          properties:
                            fsType:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            volumeName:
                              type: string
                            volumeNamespace:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        vsphereVolume:
                          properties:
                            fsType:
                              type: string
                            storagePolicyID:
                              type: string
                            storagePolicyName:
                              type: string
                            volumePath:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              installPlanApproval:
                type: string
              name:
                type: string
              source:
                type: string
              sourceNamespace:
                type: string
              startingCSV:
                type: string
            required:
            - name
            - source
            - sourceNamespace
            type: object
          status:
            properties:
              catalogHealth:
                items:
                  properties:
                    catalogSourceRef:
                      properties:
                        apiVersion:
                          type: string
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                    healthy:
                      type: boolean
                    lastUpdated:
                      format: date-time
                      type: string
                  required:
                  - catalogSourceRef
                  - healthy
                  - lastUpdated
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastHeartbeatTime:
                      format: date-time
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              currentCSV:
                type: string
              installPlanGeneration:
                format: int64
                type: integer
              installPlanRef:
                properties:
                  apiVersion:
                    type: string
                  fieldPath:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  resourceVersion:
                    type: string
                  uid:
                    type: string
                type: object
              installedCSV:
                type: string
              installplan:
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  uuid:
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uuid
                type: object
              lastUpdated:
                format: date-time
                type: string
              reason:
                type: string
              state:
                type: string
            required:
            - lastUpdated
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
