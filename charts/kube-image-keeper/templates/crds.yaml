{{- /* From `make generate`. */}}
{{- include "kuik.fillDefaults" . }}
{{- if .Values.crds.install }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagealternatives.kuik.enix.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: kuik.enix.io
  scope: Cluster
  names:
    kind: ImageAlternative
    listKind: ImageAlternativeList
    plural: imagealternatives
    singular: imagealternative
    categories:
    - kuik
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Policy
      type: string
      jsonPath: .status.rewritePolicy
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Fallback
      type: string
      jsonPath: .status.conditions[?(@.type=="FallbackActive")].status
    - name: Rewritten
      type: integer
      jsonPath: .status.pods.rewritten
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Repositories that hold the same images.
        type: object
        properties:
          spec:
            description: What kuik should do.
            type: object
            properties:
              podSelector:
                description: Selects pods by label. Empty selects all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all have these values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          description: The values, for In and NotIn.
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 100
              namespaceSelector:
                description: Selects namespaces by label. Empty selects all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all have these values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          description: The values, for In and NotIn.
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 100
              rewritePolicy:
                description: Try the other entries after the pod's own image (OnFailure) or before it (Always). By default
                  OnFailure.
                type: string
                enum:
                - Always
                - OnFailure
              alternatives:
                description: Places that hold the same images, in order of preference.
                type: array
                items:
                  type: object
                  properties:
                    repository:
                      description: One repository, with its host.
                      type: string
                      maxLength: 255
                    repositoryGroup:
                      description: Every repository below this path, at any depth.
                      type: string
                      maxLength: 255
                    insecure:
                      description: Use plain HTTP for this registry. By default false.
                      type: boolean
                    unavailable:
                      description: This place is gone. Its images use the other entries. By default false.
                      type: boolean
                    auth:
                      description: The credential for pulling from it.
                      type: object
                      properties:
                        secretRef:
                          description: A kubernetes.io/dockerconfigjson Secret.
                          type: object
                          properties:
                            name:
                              description: Its name, in kuik's namespace.
                              type: string
                              maxLength: 253
                          required:
                          - name
                          x-kubernetes-validations:
                          - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                            message: name must be a Kubernetes name, without a namespace
                        provider:
                          description: A workload identity, for that cloud's own registries.
                          type: object
                          properties:
                            name:
                              description: The cloud.
                              type: string
                              enum:
                              - aws
                              - azure
                              - gcp
                            serviceAccountRef:
                              description: The ServiceAccount whose identity is used, in place of the process's own.
                              type: object
                              properties:
                                name:
                                  description: Its name, in kuik's namespace.
                                  type: string
                                  maxLength: 253
                              required:
                              - name
                              x-kubernetes-validations:
                              - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                                message: name must be a Kubernetes name, without a namespace
                          required:
                          - name
                        injectPullSecret:
                          description: Give this login to rewritten pods. True by default with secretRef, false with provider.
                          type: boolean
                      x-kubernetes-validations:
                      - rule: has(self.secretRef) != has(self.provider)
                        message: set exactly one of secretRef and provider
                  x-kubernetes-validations:
                  - rule: has(self.repository) != has(self.repositoryGroup)
                    message: set exactly one of repository and repositoryGroup
                  - rule: '!has(self.repository) || self.repository.matches(r''^(?:(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*(?:\.[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*)+|\[[a-fA-F0-9:]+\]|localhost)(?::[0-9]+)?|[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*:[0-9]+)(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)+$'')'
                    message: repository must be a registry host (with a dot or a port, or localhost), then at least one lower-case
                      path segment, without scheme, tag or digest
                  - rule: '!has(self.repositoryGroup) || self.repositoryGroup.matches(r''^(?:(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*(?:\.[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*)+|\[[a-fA-F0-9:]+\]|localhost)(?::[0-9]+)?|[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*:[0-9]+)(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*/?$'')'
                    message: repositoryGroup must be a registry host (with a dot or a port, or localhost), then any lower-case
                      path segments, without scheme, tag or digest
                minItems: 1
                maxItems: 100
            required:
            - alternatives
            x-kubernetes-validations:
            - rule: self.alternatives.all(a, has(a.repository)) || self.alternatives.all(a, !has(a.repository))
              message: alternatives must all be repository, or all repositoryGroup
          status:
            description: What the reconciler sees.
            type: object
            properties:
              conditions:
                description: Ready, and one condition for each current problem.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: The name of the condition.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    lastTransitionTime:
                      description: When this began.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                  required:
                  - type
                  - status
              truncated:
                description: The number of entries left out of each list.
                type: object
                additionalProperties:
                  type: integer
              rewritePolicy:
                description: The rewritePolicy in force, which may be the default.
                type: string
              pods:
                description: The live pods that it applies to.
                type: object
                properties:
                  tracked:
                    description: Live pods with a container that this resource covers.
                    type: integer
                  rewritten:
                    description: The pods that run an image which this resource chose.
                    type: integer
              containers:
                description: The containers of those pods, counted by what routing did.
                type: object
                properties:
                  tracked:
                    description: All containers that it covers. The other counts add up to this.
                    type: integer
                  untouched:
                    description: Containers that this resource did not change.
                    type: integer
                  rewritten:
                    description: Containers that got an image from this resource.
                    type: integer
                  conceded:
                    description: Containers in which another webhook replaced kuik's image.
                    type: integer
                  stale:
                    description: Containers whose image was changed after admission.
                    type: integer
                  noAlternatives:
                    description: Containers that had no available source when their pod was created.
                    type: integer
              activeFallbacks:
                description: Rewrites made because an origin failed.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    rewrittenTo:
                      description: The image that kuik chose.
                      type: string
                  required:
                  - image
              noAlternatives:
                description: Images that had no available candidate, while pods still wait for them.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - image
              concededRewrites:
                description: Rewrites that another webhook replaced.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    rewrittenTo:
                      description: The image that kuik chose.
                      type: string
                    replacedBy:
                      description: The image that the container has now.
                      type: string
                  required:
                  - image
              staleRewrites:
                description: Rewrites that were changed after admission.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    rewrittenTo:
                      description: The image that kuik chose.
                      type: string
                    replacedBy:
                      description: The image that the container has now.
                      type: string
                  required:
                  - image
              failedPulls:
                description: Candidates that a pod could not pull, and that failed a check too.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    pullSecret:
                      description: Set if it fails only for the login of this pull Secret, as NAMESPACE/NAME.
                      type: string
                  required:
                  - ref
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagemirrors.kuik.enix.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: kuik.enix.io
  scope: Cluster
  names:
    kind: ImageMirror
    listKind: ImageMirrorList
    plural: imagemirrors
    singular: imagemirror
    categories:
    - kuik
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Destination
      type: string
      jsonPath: .spec.destination.path
    - name: Policy
      type: string
      jsonPath: .status.rewritePolicy
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: OutOfSync
      type: string
      jsonPath: .status.conditions[?(@.type=="DestinationOutOfSync")].status
    - name: Tracked
      type: integer
      jsonPath: .status.images.copy.tracked
    - name: InUse
      type: integer
      jsonPath: .status.images.copy.inUse
    - name: Copied
      type: integer
      jsonPath: .status.images.copy.available
    - name: Fallback
      type: string
      jsonPath: .status.conditions[?(@.type=="FallbackActive")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Copies the images that run to a registry of your own.
        type: object
        properties:
          spec:
            description: What kuik should do.
            type: object
            properties:
              podSelector:
                description: Selects pods by label. Empty selects all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all have these values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          description: The values, for In and NotIn.
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 100
              namespaceSelector:
                description: Selects namespaces by label. Empty selects all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all have these values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          description: The values, for In and NotIn.
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 100
              trackWorkloads:
                description: Also include the images of Deployments, StatefulSets, DaemonSets, Jobs and CronJobs. By default
                  true.
                type: boolean
              images:
                description: Images to include even when no pod uses them.
                type: array
                items:
                  type: string
                  maxLength: 800
                  pattern: ^(?:(?:(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*(?:\.[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*)+|\[[a-fA-F0-9:]+\]|localhost)(?::[0-9]+)?|[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*:[0-9]+)/)?[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*(?::[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127})?(?:@(?:sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?$
                maxItems: 1000
              rewritePolicy:
                description: Try the copy after the pod's own image (OnFailure), before it (Always), or never (None). By default
                  OnFailure.
                type: string
                enum:
                - Always
                - None
                - OnFailure
              includeImages:
                description: The only images that are copied and routed, as globs such as docker.io/**. Empty takes all.
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 512
                maxItems: 1000
              excludeImages:
                description: Images that are neither copied nor routed, as globs such as nvcr.io/**. It wins over includeImages.
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 512
                maxItems: 1000
              destination:
                description: The registry that holds the copies.
                type: object
                properties:
                  path:
                    description: The host and path that copies go below. Immutable.
                    type: string
                    maxLength: 255
                  layout:
                    description: Name a copy by the origin's host and path (Nested), or by one segment (Flat). Immutable.
                    type: string
                    enum:
                    - Flat
                    - Nested
                    default: Nested
                  insecure:
                    description: Use plain HTTP for this registry. By default false.
                    type: boolean
                  manage:
                    description: The login that pushes, lists and deletes. Pods never get it.
                    type: object
                    properties:
                      auth:
                        description: The credential.
                        type: object
                        properties:
                          secretRef:
                            description: A kubernetes.io/dockerconfigjson Secret.
                            type: object
                            properties:
                              name:
                                description: Its name, in kuik's namespace.
                                type: string
                                maxLength: 253
                            required:
                            - name
                            x-kubernetes-validations:
                            - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                              message: name must be a Kubernetes name, without a namespace
                          provider:
                            description: A workload identity, for that cloud's own registries.
                            type: object
                            properties:
                              name:
                                description: The cloud.
                                type: string
                                enum:
                                - aws
                                - azure
                                - gcp
                              serviceAccountRef:
                                description: The ServiceAccount whose identity is used, in place of the process's own.
                                type: object
                                properties:
                                  name:
                                    description: Its name, in kuik's namespace.
                                    type: string
                                    maxLength: 253
                                required:
                                - name
                                x-kubernetes-validations:
                                - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                                  message: name must be a Kubernetes name, without a namespace
                            required:
                            - name
                          injectPullSecret:
                            description: Give this login to rewritten pods. True by default with secretRef, false with provider.
                            type: boolean
                        x-kubernetes-validations:
                        - rule: has(self.secretRef) != has(self.provider)
                          message: set exactly one of secretRef and provider
                  pull:
                    description: The login that pulls, for the webhook and for nodes.
                    type: object
                    properties:
                      auth:
                        description: The credential.
                        type: object
                        properties:
                          secretRef:
                            description: A kubernetes.io/dockerconfigjson Secret.
                            type: object
                            properties:
                              name:
                                description: Its name, in kuik's namespace.
                                type: string
                                maxLength: 253
                            required:
                            - name
                            x-kubernetes-validations:
                            - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                              message: name must be a Kubernetes name, without a namespace
                          provider:
                            description: A workload identity, for that cloud's own registries.
                            type: object
                            properties:
                              name:
                                description: The cloud.
                                type: string
                                enum:
                                - aws
                                - azure
                                - gcp
                              serviceAccountRef:
                                description: The ServiceAccount whose identity is used, in place of the process's own.
                                type: object
                                properties:
                                  name:
                                    description: Its name, in kuik's namespace.
                                    type: string
                                    maxLength: 253
                                required:
                                - name
                                x-kubernetes-validations:
                                - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                                  message: name must be a Kubernetes name, without a namespace
                            required:
                            - name
                          injectPullSecret:
                            description: Give this login to rewritten pods. True by default with secretRef, false with provider.
                            type: boolean
                        x-kubernetes-validations:
                        - rule: has(self.secretRef) != has(self.provider)
                          message: set exactly one of secretRef and provider
                      attachToAllPods:
                        description: Name the pull Secret in every selected pod, for rescue. Unset, a namespace gets the login
                          only when a pod there needs it. With true, every selected namespace has it ahead.
                        type: boolean
                    x-kubernetes-validations:
                    - rule: '!has(self.attachToAllPods) || !self.attachToAllPods || (has(self.auth) && (has(self.auth.injectPullSecret)
                        ? self.auth.injectPullSecret : has(self.auth.secretRef)))'
                      message: 'attachToAllPods needs an auth that is injected: a secretRef, or a provider with injectPullSecret:
                        true'
                required:
                - path
                x-kubernetes-validations:
                - rule: '!has(self.path) || self.path.matches(r''^(?:(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*(?:\.[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*)+|\[[a-fA-F0-9:]+\]|localhost)(?::[0-9]+)?|[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*:[0-9]+)(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*/?$'')'
                  message: path must be a registry host (with a dot or a port, or localhost), then any lower-case path segments,
                    without scheme, tag or digest
                - rule: self.path == oldSelf.path
                  message: 'path is immutable: create another ImageMirror for another path'
                - rule: self.layout == oldSelf.layout
                  message: 'layout is immutable: create another ImageMirror for another layout'
              copyFrom:
                description: Earlier mirrors to copy from, in order. They are only read.
                type: array
                items:
                  type: object
                  properties:
                    path:
                      description: The host and path that its copies are below.
                      type: string
                      maxLength: 255
                    layout:
                      description: 'How it names copies: as kuik does (Nested, Flat), or as Enix''s v2 or v1 did.'
                      type: string
                      enum:
                      - EnixV1
                      - EnixV2
                      - Flat
                      - Nested
                      default: Nested
                    clusterID:
                      description: The cluster ID in its tags, for Nested and Flat. By default, this cluster's.
                      type: string
                      maxLength: 56
                    insecure:
                      description: Use plain HTTP for this registry. By default false.
                      type: boolean
                    auth:
                      description: The credential for pulling from it.
                      type: object
                      properties:
                        secretRef:
                          description: A kubernetes.io/dockerconfigjson Secret.
                          type: object
                          properties:
                            name:
                              description: Its name, in kuik's namespace.
                              type: string
                              maxLength: 253
                          required:
                          - name
                          x-kubernetes-validations:
                          - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                            message: name must be a Kubernetes name, without a namespace
                        provider:
                          description: A workload identity, for that cloud's own registries.
                          type: object
                          properties:
                            name:
                              description: The cloud.
                              type: string
                              enum:
                              - aws
                              - azure
                              - gcp
                            serviceAccountRef:
                              description: The ServiceAccount whose identity is used, in place of the process's own.
                              type: object
                              properties:
                                name:
                                  description: Its name, in kuik's namespace.
                                  type: string
                                  maxLength: 253
                              required:
                              - name
                              x-kubernetes-validations:
                              - rule: '!has(self.name) || self.name.matches(r''^[a-z0-9]+(?:-+[a-z0-9]+)*(?:\.[a-z0-9]+(?:-+[a-z0-9]+)*)*$'')'
                                message: name must be a Kubernetes name, without a namespace
                          required:
                          - name
                        injectPullSecret:
                          description: Give this login to rewritten pods. True by default with secretRef, false with provider.
                          type: boolean
                      x-kubernetes-validations:
                      - rule: has(self.secretRef) != has(self.provider)
                        message: set exactly one of secretRef and provider
                  required:
                  - path
                  x-kubernetes-validations:
                  - rule: '!has(self.path) || self.path.matches(r''^(?:(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*(?:\.[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*)+|\[[a-fA-F0-9:]+\]|localhost)(?::[0-9]+)?|[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*:[0-9]+)(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*/?$'')'
                    message: path must be a registry host (with a dot or a port, or localhost), then any lower-case path segments,
                      without scheme, tag or digest
                  - rule: '!has(self.clusterID) || self.clusterID.matches(r''^[a-zA-Z0-9][a-zA-Z0-9.-]*$'')'
                    message: 'clusterID must be letters, digits, ''.'' and ''-'': what follows the last _ of a tag there'
                  - rule: '!has(self.clusterID) || self.layout in [''Nested'', ''Flat'']'
                    message: 'clusterID is only for the layouts Nested and Flat: the tags of Enix''s v1 and v2 have none'
                maxItems: 8
              cleanup:
                description: When copies are deleted.
                type: object
                properties:
                  enabled:
                    description: Delete this cluster's copies once nothing uses them. By default true.
                    type: boolean
                  retention:
                    description: How long an image stays after its last pod. By default 168h.
                    type: string
                    maxLength: 64
                  deleteByDigest:
                    description: Delete the manifest with every tag on it. Unsafe on a shared destination. By default false.
                    type: boolean
                  keepLastCopy:
                    description: Never delete a copy unless another source still has the image. By default true.
                    type: boolean
                  onDelete:
                    description: What happens to this cluster's tags when the mirror is deleted. By default Keep.
                    type: string
                    enum:
                    - Delete
                    - Keep
                x-kubernetes-validations:
                - rule: "!has(self.retention) || self.retention.matches(r'^(?:0|(?:(?:[0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(?:ns|us|\xB5\
                    s|ms|s|m|h))+)$')"
                  message: retention must be a duration in h, m or s, such as 168h
              driftPolicy:
                description: 'When a tag moves: Ignore it, Warn, Sync the copy, or copy what pods run (FollowPods). By default
                  FollowPods, or Sync with rewritePolicy Always.'
                type: string
                enum:
                - FollowPods
                - Ignore
                - Sync
                - Warn
              privateImages:
                description: Copy a private image only if that lets nobody new read it (Restrict), or always, since all readers
                  of the mirror are one team (Share). By default Restrict.
                type: string
                enum:
                - Restrict
                - Share
              copyReferrers:
                description: Also copy signatures, attestations and SBOMs. By default false.
                type: boolean
              platforms:
                description: Which platforms of a multi-platform image are copied.
                type: object
                properties:
                  mode:
                    description: Copy All platforms, only those in the List, or those of the nodes and the list (Auto). By
                      default All.
                    type: string
                    enum:
                    - All
                    - Auto
                    - List
                  list:
                    description: Platforms, such as linux/amd64 or linux/arm/v7.
                    type: array
                    items:
                      type: string
                      maxLength: 64
                      pattern: ^[a-z0-9]+/[a-z0-9]+(?:/[a-z0-9.]+)?$
                    maxItems: 32
                x-kubernetes-validations:
                - rule: '!has(self.mode) || self.mode != ''List'' || (has(self.list) && size(self.list) > 0)'
                  message: mode List needs a list of platforms
            required:
            - destination
          status:
            description: What the reconciler sees.
            type: object
            properties:
              conditions:
                description: Ready, and one condition for each current problem.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: The name of the condition.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    lastTransitionTime:
                      description: When this began.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                  required:
                  - type
                  - status
              truncated:
                description: The number of entries left out of each list.
                type: object
                additionalProperties:
                  type: integer
              rewritePolicy:
                description: The rewritePolicy in force, which may be the default.
                type: string
              pods:
                description: The live pods that it applies to.
                type: object
                properties:
                  tracked:
                    description: Live pods with a container that this resource covers.
                    type: integer
                  rewritten:
                    description: The pods that run an image which this resource chose.
                    type: integer
              containers:
                description: The containers of those pods, counted by what routing did.
                type: object
                properties:
                  tracked:
                    description: All containers that it covers. The other counts add up to this.
                    type: integer
                  untouched:
                    description: Containers that this resource did not change.
                    type: integer
                  rewritten:
                    description: Containers that got an image from this resource.
                    type: integer
                  conceded:
                    description: Containers in which another webhook replaced kuik's image.
                    type: integer
                  stale:
                    description: Containers whose image was changed after admission.
                    type: integer
                  noAlternatives:
                    description: Containers that had no available source when their pod was created.
                    type: integer
              activeFallbacks:
                description: Rewrites made because an origin failed.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    rewrittenTo:
                      description: The image that kuik chose.
                      type: string
                  required:
                  - image
              noAlternatives:
                description: Images that had no available candidate, while pods still wait for them.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - image
              concededRewrites:
                description: Rewrites that another webhook replaced.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    rewrittenTo:
                      description: The image that kuik chose.
                      type: string
                    replacedBy:
                      description: The image that the container has now.
                      type: string
                  required:
                  - image
              staleRewrites:
                description: Rewrites that were changed after admission.
                type: array
                items:
                  type: object
                  properties:
                    image:
                      description: The image as pods declare it, normalised.
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    rewrittenTo:
                      description: The image that kuik chose.
                      type: string
                    replacedBy:
                      description: The image that the container has now.
                      type: string
                  required:
                  - image
              failedPulls:
                description: Candidates that a pod could not pull, and that failed a check too.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    pullSecret:
                      description: Set if it fails only for the login of this pull Secret, as NAMESPACE/NAME.
                      type: string
                  required:
                  - ref
              images:
                description: Counts of images.
                type: object
                properties:
                  copy:
                    description: The images that the mirror should have a copy of.
                    type: object
                    properties:
                      tracked:
                        description: The sum of running, standby and retained.
                        type: integer
                      inUse:
                        description: Images that live pods use, from any source.
                        type: integer
                      running:
                        description: Images that pods run from this very place. For a mirror, from the copy.
                        type: integer
                      standby:
                        description: Images that are needed, but that pods run from elsewhere or that have no pod.
                        type: integer
                      retained:
                        description: Images that are no longer used, and whose retention has not ended.
                        type: integer
                      available:
                        description: Images that a new node could pull, as of the last check.
                        type: integer
                      unavailable:
                        description: Images that failed the last check, or whose copy is missing, broken or outdated.
                        type: integer
                      drifted:
                        description: Copies whose tag has moved upstream.
                        type: integer
                      outdated:
                        description: Copies that lack the digest which the newest pods run.
                        type: integer
                      lastCopies:
                        description: Unused copies that keepLastCopy keeps, as no source has them.
                        type: integer
                      missingSource:
                        description: Images that no source has.
                        type: integer
                      orphanTags:
                        description: This cluster's tags that belong to no known image, and wait for deletion.
                        type: integer
                  toMove:
                    description: 'With copyFrom: the images that may still have to be copied from an earlier mirror.'
                    type: integer
              failedImageCopies:
                description: Images that could not be copied.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    side:
                      description: 'The end that failed: source or destination.'
                      type: string
                    lastAttempt:
                      description: When it was last tried.
                      format: date-time
                      type: string
                  required:
                  - ref
              driftedImages:
                description: Copies whose tag has moved upstream.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image as pods declare it, normalised.
                      type: string
                    upstreamDigest:
                      description: Where the tag points upstream.
                      type: string
                    copiedDigest:
                      description: Where the copy's tag points.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - ref
              outdatedImages:
                description: Copies that lack the digest which the newest pods run.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image as pods declare it, normalised.
                      type: string
                    runningDigest:
                      description: What the newest pods run.
                      type: string
                    copiedDigest:
                      description: Where the copy's tag points.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - ref
              brokenImages:
                description: Images whose copy is gone, has lost a part or lacks a node's platform.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - ref
              partialImages:
                description: Images copied without a platform or attestation that no source serves.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - ref
              refusedEarlierCopies:
                description: Images of Enix's v2 that are another origin's, or may be.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image at the earlier mirror.
                      type: string
                    origin:
                      description: The image as pods declare it, normalised.
                      type: string
                    digest:
                      description: Its digest. Absent while it is not known whose image it is.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                  required:
                  - ref
              pendingDeletion:
                description: Unused tags, which are deleted when their retention ends.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The tag at the destination.
                      type: string
                    origin:
                      description: The image that it is a copy of. Absent for an orphan.
                      type: string
                    unusedSince:
                      description: When its last pod ended.
                      format: date-time
                      type: string
                  required:
                  - ref
              repositories:
                description: The destination repositories in use.
                type: array
                items:
                  type: string
              ownTags:
                description: The tags that only this mirror uses, where it shares a path with another mirror.
                type: array
                items:
                  type: string
              copyFingerprints:
                description: Only an earlier release's status has it. The records replace it.
                type: array
                items:
                  type: string
              storage:
                description: 'For the bundled registry: how full its volume is.'
                type: object
                properties:
                  usedBytes:
                    description: What the volume holds.
                    type: integer
                  freeBytes:
                    description: What copies can still take.
                    type: integer
                required:
                - usedBytes
                - freeBytes
              selfChecked:
                description: When the last complete scan of the destination ended.
                format: date-time
                type: string
              checks:
                description: Progress of the drift checks.
                type: object
                properties:
                  registries:
                    description: One entry for each registry.
                    type: array
                    items:
                      type: object
                      properties:
                        registry:
                          description: The host.
                          type: string
                        images:
                          description: The number of images that are checked in turn.
                          type: integer
                        cursor:
                          description: The last reference checked.
                          type: string
                        cycleStarted:
                          description: When the current pass through the images began.
                          format: date-time
                          type: string
                        cycleDuration:
                          description: How long it last took to check all the images.
                          type: string
                      required:
                      - registry
              copyBacklog:
                description: The copies that wait, for the 50 registries with the most.
                type: array
                items:
                  type: object
                  properties:
                    registry:
                      description: The source's host.
                      type: string
                    images:
                      description: The images that wait, or are being copied.
                      type: integer
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    estimatedWait:
                      description: About how long the waiting copies will take.
                      type: string
                  required:
                  - registry
              nodePlatforms:
                description: 'With platforms.mode Auto: the platforms of the cluster''s nodes.'
                type: array
                items:
                  type: string
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagemonitors.kuik.enix.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: kuik.enix.io
  scope: Cluster
  names:
    kind: ImageMonitor
    listKind: ImageMonitorList
    plural: imagemonitors
    singular: imagemonitor
    categories:
    - kuik
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Tracked
      type: integer
      jsonPath: .status.images.origin.tracked
    - name: InUse
      type: integer
      jsonPath: .status.images.origin.inUse
    - name: Unavailable
      type: integer
      jsonPath: .status.images.origin.unavailable
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Reports running images that can no longer be pulled.
        type: object
        properties:
          spec:
            description: What kuik should do.
            type: object
            properties:
              podSelector:
                description: Selects pods by label. Empty selects all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all have these values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          description: The values, for In and NotIn.
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 100
              namespaceSelector:
                description: Selects namespaces by label. Empty selects all.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all have these values.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          description: The values, for In and NotIn.
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                    maxItems: 100
              trackWorkloads:
                description: Also include the images of Deployments, StatefulSets, DaemonSets, Jobs and CronJobs. By default
                  true.
                type: boolean
              images:
                description: Images to include even when no pod uses them.
                type: array
                items:
                  type: string
                  maxLength: 800
                  pattern: ^(?:(?:(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*(?:\.[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*)+|\[[a-fA-F0-9:]+\]|localhost)(?::[0-9]+)?|[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*:[0-9]+)/)?[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)*(?::[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127})?(?:@(?:sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?$
                maxItems: 1000
              unusedImageRetention:
                description: How long an image is still checked after its last pod. By default 168h.
                type: string
                maxLength: 64
              monitorAlternatives:
                description: Also check what ImageAlternatives would offer these containers. By default false.
                type: boolean
            x-kubernetes-validations:
            - rule: "!has(self.unusedImageRetention) || self.unusedImageRetention.matches(r'^(?:0|(?:(?:[0-9]+(?:\\.[0-9]*)?|\\\
                .[0-9]+)(?:ns|us|\xB5s|ms|s|m|h))+)$')"
              message: unusedImageRetention must be a duration in h, m or s, such as 168h
            default: {}
          status:
            description: What the reconciler sees.
            type: object
            properties:
              conditions:
                description: Ready, and one condition for each current problem.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: The name of the condition.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    lastTransitionTime:
                      description: When this began.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                  required:
                  - type
                  - status
              truncated:
                description: The number of entries left out of each list.
                type: object
                additionalProperties:
                  type: integer
              images:
                description: Counts of images.
                type: object
                properties:
                  origin:
                    description: The images that pods declare.
                    type: object
                    properties:
                      tracked:
                        description: The sum of running, standby and retained.
                        type: integer
                      inUse:
                        description: Images that live pods use, from any source.
                        type: integer
                      running:
                        description: Images that pods run from this very place. For a mirror, from the copy.
                        type: integer
                      standby:
                        description: Images that are needed, but that pods run from elsewhere or that have no pod.
                        type: integer
                      retained:
                        description: Images that are no longer used, and whose retention has not ended.
                        type: integer
                      available:
                        description: Images that a new node could pull, as of the last check.
                        type: integer
                      unavailable:
                        description: Images that failed the last check, or whose copy is missing, broken or outdated.
                        type: integer
                  alternatives:
                    description: What ImageAlternatives offer for them.
                    type: object
                    properties:
                      tracked:
                        description: The sum of running, standby and retained.
                        type: integer
                      inUse:
                        description: Images that live pods use, from any source.
                        type: integer
                      running:
                        description: Images that pods run from this very place. For a mirror, from the copy.
                        type: integer
                      standby:
                        description: Images that are needed, but that pods run from elsewhere or that have no pod.
                        type: integer
                      retained:
                        description: Images that are no longer used, and whose retention has not ended.
                        type: integer
                      available:
                        description: Images that a new node could pull, as of the last check.
                        type: integer
                      unavailable:
                        description: Images that failed the last check, or whose copy is missing, broken or outdated.
                        type: integer
              retainedImages:
                description: Images that are still checked although their pods have gone.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image as pods declare it, normalised.
                      type: string
                    unusedSince:
                      description: When its last pod ended.
                      format: date-time
                      type: string
                    digest:
                      description: Its digest at the last check.
                      type: string
                  required:
                  - ref
              unavailableImages:
                description: Origins that fail.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    pods:
                      description: The number of live pods that are affected.
                      type: integer
                    needsLogin:
                      description: Earlier checks were refused without a login. Absent if unknown.
                      type: boolean
                  required:
                  - ref
              unavailableAlternatives:
                description: Alternatives that fail.
                type: array
                items:
                  type: object
                  properties:
                    ref:
                      description: The image that failed, normalised.
                      type: string
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    derivedFrom:
                      description: The image as pods declare it, normalised.
                      type: string
                    via:
                      description: The resource that offers it.
                      type: string
                    needsLogin:
                      description: Earlier checks were refused without a login. Absent if unknown.
                      type: boolean
                  required:
                  - ref
              checks:
                description: Progress of the checks.
                type: object
                properties:
                  registries:
                    description: One entry for each registry.
                    type: array
                    items:
                      type: object
                      properties:
                        registry:
                          description: The host.
                          type: string
                        images:
                          description: The number of images that are checked in turn.
                          type: integer
                        cursor:
                          description: The last reference checked.
                          type: string
                        cycleStarted:
                          description: When the current pass through the images began.
                          format: date-time
                          type: string
                        cycleDuration:
                          description: How long it last took to check all the images.
                          type: string
                      required:
                      - registry
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagecopies.kuik.enix.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: kuik.enix.io
  scope: Cluster
  names:
    kind: ImageCopy
    listKind: ImageCopyList
    plural: imagecopies
    singular: imagecopy
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Origin
      type: string
      jsonPath: .origin
    - name: Protected
      type: boolean
      jsonPath: .protected
    - name: Reason
      type: string
      jsonPath: .reason
    - name: Size
      type: string
      jsonPath: .size
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Copy
      type: string
      jsonPath: .copy
      priority: 1
    schema:
      openAPIV3Schema:
        description: kuik's record of one copy. Only kuik writes it.
        type: object
        properties:
          copy:
            description: The tag at the destination.
            type: string
          origin:
            description: The image as pods declare it, normalised.
            type: string
          protected:
            description: Whether each of its mirrors protects the image.
            type: boolean
          reason:
            description: If not, the first mirror's reason.
            type: string
          size:
            description: The size of the content, for people.
            type: string
          mirrors:
            description: One entry for each mirror, with its verdict.
            type: array
            items:
              type: object
              properties:
                mirror:
                  description: The name of the ImageMirror.
                  type: string
                origin:
                  description: The image that it has wanted. Absent for an orphan or an anchor.
                  type: string
                verdict:
                  description: Whether this mirror protects the image.
                  type: object
                  properties:
                    reason:
                      description: Why the image is not protected. Absent if it is.
                      type: string
                    cause:
                      description: What is behind the reason, where that has a remedy of its own.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    missingPlatforms:
                      description: Platforms of nodes that could not pull it.
                      type: array
                      items:
                        type: string
                podDigests:
                  description: Newer digests that pods ran, newest first.
                  type: array
                  items:
                    type: object
                    properties:
                      digest:
                        description: The digest that the kubelet reported.
                        type: string
                      firstStarted:
                        description: When the first container started with it.
                        format: date-time
                        type: string
                      pulledFrom:
                        description: Origin, Copy, Trusted or Doubtful.
                        type: string
                      answer:
                        description: What the origin has said about it.
                        type: object
                        properties:
                          hasDigest:
                            description: The origin serves the digest.
                            type: boolean
                          tagDigest:
                            description: Where its tag points. Absent if the tag is gone.
                            type: string
                          isTagged:
                            description: The tag points at the digest, or at an index that has it.
                            type: boolean
                          followedBy:
                            description: The copy's digest, if the tag has pointed at that since.
                            type: string
                    required:
                    - digest
                outdatedSince:
                  description: When this began.
                  format: date-time
                  type: string
                running:
                  description: What its pods run, for routing.
                  type: object
                  properties:
                    newest:
                      description: What the newest pods run, if the copy lacks it.
                      type: array
                      items:
                        type: string
                    tolerated:
                      description: Other digests that live pods run, or that the origin's tag has moved on to.
                      type: array
                      items:
                        type: string
                    pulled:
                      description: The alternatives whose tag has given pods the newest content, as NAME@DIGEST.
                      type: array
                      items:
                        type: string
                    isRequired:
                      description: A source with any other content is not offered at all.
                      type: boolean
                sharing:
                  description: Set for a private image, unless the mirror says Share.
                  type: object
                  properties:
                    audience:
                      description: A hash of the mirror's namespace and login at that check.
                      type: string
                    objection:
                      description: Who can read the copy, and could not read its source.
                      type: string
                    onlyForReaders:
                      description: It is offered only to the record's readers.
                      type: boolean
                drift:
                  description: Set if the tag has moved upstream.
                  type: object
                  properties:
                    ref:
                      description: The image as pods declare it, normalised.
                      type: string
                    upstreamDigest:
                      description: Where the tag points upstream.
                      type: string
                    copiedDigest:
                      description: Where the copy's tag points.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                  required:
                  - ref
                failure:
                  description: Set while copying fails.
                  type: object
                  properties:
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    since:
                      description: When this began.
                      format: date-time
                      type: string
                    host:
                      description: The registry that fails.
                      type: string
                    atDestination:
                      description: That registry is the destination.
                      type: boolean
                    pushProblem:
                      description: DestinationFull or PushFailing, if a push was refused so.
                      type: string
                earlierCopies:
                  description: 'With copyFrom: where it was found, until it is copied.'
                  type: array
                  items:
                    type: string
                refusedCopies:
                  description: Those that are another origin's, or may be.
                  type: array
                  items:
                    type: object
                    properties:
                      ref:
                        description: The image at the earlier mirror.
                        type: string
                      origin:
                        description: The image as pods declare it, normalised.
                        type: string
                      digest:
                        description: Its digest. Absent while it is not known whose image it is.
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                    required:
                    - ref
                sharedNames:
                  description: Its names in earlier mirrors that other origins may have too.
                  type: array
                  items:
                    type: string
                leftBehind:
                  description: Digests that pods run, and only an earlier mirror has.
                  type: array
                  items:
                    type: string
              required:
              - mirror
              - verdict
          content:
            description: What the tag points at, or did last.
            type: object
            properties:
              digest:
                description: Where the tag points.
                type: string
              upstreamDigest:
                description: 'For a trimmed index: the digest of the full one.'
                type: string
              children:
                description: 'For an index: the digests of its children.'
                type: array
                items:
                  type: string
              platforms:
                description: The platforms that it lists.
                type: array
                items:
                  type: string
              trimmedTo:
                description: The platforms that it was trimmed to.
                type: array
                items:
                  type: string
              unserved:
                description: Children that no source served, as PLATFORM@DIGEST.
                type: array
                items:
                  type: string
              damaged:
                description: Children that have lost a part, as PLATFORM@DIGEST.
                type: array
                items:
                  type: string
              originPlatforms:
                description: 'For a trimmed index: the platforms of the full one.'
                type: array
                items:
                  type: string
              mayLackPlatforms:
                description: It may be only some platforms of an index that could not be read.
                type: boolean
              size:
                description: The bytes of its manifests and blobs.
                type: integer
              parts:
                description: Each manifest and blob, as the start of its digest and its size.
                type: string
            required:
            - digest
          problem:
            description: What the copy has lost.
            type: object
            properties:
              ref:
                description: The image that failed, normalised.
                type: string
              reason:
                description: The cause, as one stable word.
                type: string
              message:
                description: The cause, for people.
                type: string
              since:
                description: When this began.
                format: date-time
                type: string
            required:
            - ref
          corruptBlobs:
            description: Blobs whose bytes have another digest.
            type: array
            items:
              type: string
          pushStarted:
            description: Something may have been pushed to its repository.
            type: boolean
          anchorOf:
            description: 'For an anchor: the tags that have left this content.'
            type: array
            items:
              type: string
          owner:
            description: The mirror that made the copy, while no other has wanted it.
            type: string
          pullSecrets:
            description: Pull Secrets that read the origin, as NAMESPACE/NAME.
            type: array
            items:
              type: string
          fallbackSelectors:
            description: The selectors of fallbackAuth that its pods met.
            type: array
            items:
              type: string
          needsLogin:
            description: The source refused it without a login. Absent if unknown.
            type: boolean
          readers:
            description: 'For a private image: the namespaces that may read it.'
            type: array
            items:
              type: string
          formerReaders:
            description: 'In the bundled registry: namespaces whose Secret the origin has refused.'
            type: array
            items:
              type: string
          readerSecrets:
            description: 'In the bundled registry: the pull Secrets of both, as NAMESPACE/NAME.'
            type: array
            items:
              type: string
          unusedSince:
            description: When its last use ended.
            format: date-time
            type: string
          deleteAfter:
            description: When its retention ends.
            format: date-time
            type: string
          sourceAnswer:
            description: 'With keepLastCopy, once due: Available, Unavailable or Unknown.'
            type: string
        required:
        - copy
{{- end }}
