# The global config file. A change is reloaded in place and restarts no pod. See docs/configuration.md.
config: {}
#   registries:
#     default:
#       copy: {mode: Adaptive}
#     docker.io:
#       check: {interval: 5m}
#     public.ecr.aws:
#       requestInterval: 1s

# A registry in the cluster, with a mirror that copies every running image to it. See docs/bundled-registry.md. Pod
# settings can be set here too, as under webhook.
bundledRegistry:
  # Its forwarders use the nodes' network, which only the `privileged` Pod Security level allows.
  enabled: false
  # On each node's loopback. It is part of the names of copies, so it cannot change later.
  port: 30039
  storage:
    # It can be raised later, if the StorageClass allows expansion.
    size: 50Gi
    # The default StorageClass when empty.
    className: ""
    # A claim of yours, in place of the chart's.
    existingClaim: ""
    # Store on the node's disk, for a trial. Every copy is lost when the registry's pod is replaced.
    ephemeral: false
  # Store on S3 in place of a volume, with endpoint, bucket, region and secretRef.
  s3: {}
  # More than one need s3.
  replicas: 1
  # Merged into the spec of the ImageMirror `bundled`.
  mirror: {}
  # The forwarders run on every Linux node. Of the pod settings, they take no env and none that picks nodes.
  forwarder:
    resources:
      requests: {cpu: 5m, memory: 32Mi}

# The failure that kuik itself survives.
#   none: one replica of each process.
#   pod:  two replicas, a PodDisruptionBudget, spread across hosts where possible.
#   node: the same, always on different hosts.
#   zone: the same, always in different zones.
availability: pod

secretAccess:
  # permissive: the webhook and the reconciler may get the pull Secrets of any namespace.
  # restricted: only those of the namespaces below. Declare other credentials in config.fallbackAuth.
  mode: permissive
  namespaces: []

cloudIdentity:
  # The ServiceAccounts of the release's namespace that a provider's serviceAccountRef may name.
  serviceAccounts: []

nameOverride: ""
fullnameOverride: ""

# Pod settings. Each can be set again under webhook, reconciler, secretSyncer or proxy: maps are merged, lists replaced,
# and null or "" inherits.
image:
  # kuik has no published image. docs/tutorial.md says how to build and push one.
  repository: localhost/kuik
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# Set by availability, unless you give a number:
# replicas: 2

# debug, info, warning or error.
verbosity: info
# For up to 15,000 pods. docs/performance.md has the sizes for more, and the reason for no limit by default.
resources:
  requests: {cpu: 50m, memory: 192Mi}
# For instance HTTPS_PROXY and NO_PROXY.
env: []
podAnnotations: {}
podLabels: {}
# No user is set, since OpenShift assigns one. The image's own is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# kubernetes.io/os: linux is always added.
nodeSelector: {}
tolerations: []
affinity: {}
# Replaces the spread that availability sets.
topologySpreadConstraints: []
# When empty, the chart makes a class with the highest priority below Kubernetes' own, so that pods which wait for kuik
# cannot keep it from a node.
priorityClassName: ""
# Default is the nodes' DNS, so kuik does not wait for the cluster's. It finds Services through the API server.
dnsPolicy: Default
dnsConfig: {}
# For registries that nodes know from their /etc/hosts, which a pod does not get.
hostAliases: []
# Such as a company's CA certificates. Name their file in env, as SSL_CERT_FILE.
extraVolumes: []
extraVolumeMounts: []
# Replaces the chart's rolling update. Not for the proxy.
deploymentStrategy: {}
# Merged into the chart's probe. Not for the proxy.
readinessProbe: {}
# Merged into the chart's probe. Not for the proxy.
livenessProbe: {}
serviceAccount:
  create: true
  # <fullname>-<process> when empty. Each process needs its own, so set this under the process.
  name: ""
  # For a cloud's workload identity, such as eks.amazonaws.com/role-arn.
  annotations: {}
  extraLabels: {}

webhook:
  # Without it, no pod is rewritten. For clusters that use the proxy or `kuik rewrite` alone.
  enabled: true
  # For control planes that cannot reach pod ports: private GKE lets 10250 through, and EKS with an overlay needs
  # hostNetwork, which the `restricted` Pod Security level forbids.
  port: 9443
  hostNetwork: false
  # With hostNetwork, these must be free on the node too.
  metricsPort: 8080
  healthPort: 8081
  # The pods that the API server sends. The release's namespace is always left out.
  namespaceSelector: {}
  objectSelector: {}
  # How long the API server waits before it admits a pod unchanged.
  timeoutSeconds: 10
  # A stopping replica serves on for this long, until the API server has stopped calling it.
  shutdownDelaySeconds: 10
  configuration:
    # For the MutatingWebhookConfiguration. On AKS, set admissions.enforcer/disabled: "true".
    annotations: {}
    extraLabels: {}
  certificate:
    # kuik: the webhook keeps and renews its own. cert-manager: the chart asks cert-manager for one.
    provider: kuik
    # With cert-manager: make an Issuer with a CA of its own, or name yours.
    createIssuer: true
    issuerRef: {}

reconciler: {}

secretSyncer: {}

# A registry mirror for containerd on each node. See docs/proxy.md, and list its origins in config.proxy.registries.
proxy:
  # It uses the node's network, which only the `privileged` Pod Security level allows.
  enabled: false
  # All three are on the node's loopback, and must be free there.
  port: 7439
  metricsPort: 7440
  healthPort: 7441
  # Serve the metrics on the node's addresses, where Prometheus can reach them.
  exposeMetrics: false
  tolerations: [{operator: Exists}]

crds:
  # They stay when the release goes.
  install: true

rbac:
  create: true
  # Lets the reconciler list and watch workloads. With false, also set trackWorkloads: false in every mirror and monitor.
  trackWorkloads: true

networkPolicy:
  enabled: false
  # Egress is allowed to DNS at any address, and to these TCP ports. The syncer gets the API server's ports only.
  apiServerPorts: [443, 6443]
  registryPorts: [443]
  # Who may scrape the metrics, as NetworkPolicy peers. Empty allows anyone.
  metricsFrom: []
  # More egress rules for every process, such as for a proxy or a cloud's metadata server.
  extraEgress: []

monitoring:
  # For the Prometheus Operator.
  serviceMonitor:
    enabled: false
    namespace: ""
    labels: {}
    # With "", this and scrapeTimeout are Prometheus's own.
    interval: 30s
    scrapeTimeout: 10s
    relabelings: []
    metricRelabelings: []
  # The rules of files/alerts.yaml, as a PrometheusRule.
  alerts:
    enabled: false
    namespace: ""
    labels: {}
    annotations: {}
    # Set a group to false to leave it out.
    groups:
      process: true
      routing: true
      availability: true
      mirror: true
      pacing: true
      registry: true
      status: true
      secrets: true
      controller: true
      # The rules of files/optional-alerts.yaml, apart from those of a group above that is false.
      optional: false
    # By alert, as KuikRewriteConceded: true. With false, it turns on one optional alert.
    disabled: {}
    # By alert, as KuikNoLeader: {severity: critical, for: 10m}. An optional alert that is named here is on.
    customRules: {}
    additionalRuleLabels: {}
    additionalRuleAnnotations: {}
    # By group, as mirror: {team: storage}.
    additionalRuleGroupLabels: {}
    # Where your copy of docs/troubleshooting.md is served. Each alert links to its section.
    runbookUrl: docs/troubleshooting.md
    thresholds:
      certificateDaysLeft: 14
      # The share of a monitor's checked images that fail.
      unavailableOriginsRatio: 0.2
      recopiesPerDay: 5
      # How many scan intervals may pass without a complete scan.
      selfCheckIntervals: 3
      orphanGrowthPerDay: 20
      orphanDeletionsPerHour: 20
      # How many times longer than planned it may take to check all images.
      lapOverrunFactor: 3
      lapStalledFactor: 10
      # The share of the copies that Fixed mode allows which are really made.
      copyBudgetRatio: 0.9
      # The share of a host's requests that fail.
      registryFailureRatio: 0.5
      listFullRatio: 0.8
      # The share of the bundled registry's volume that is used.
      storeFullRatio: 0.85
      secretAppliesPer10Minutes: 20
      webhookLatencySeconds: 5
      workqueueBacklogSeconds: 300
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}
    # The name or UID of the data source that it opens with.
    datasource: default
    # PromQL matchers for every series in it, such as cluster="$cluster".
    extraMatchers: ""
    # Drop-down lists, as {name: cluster, query: "label_values(kuik_build_info, cluster)"}.
    extraVariables: []
    # Adds Grafana's filter on any label.
    adhocFilters: false

# Do not set this. It tells the chart that Helm has read this file, which --reuse-values skips.
valuesVersion: 1
