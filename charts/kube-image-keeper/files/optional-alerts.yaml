# Alerts that need no person at once, or whose cause also fires one of alerts.yaml if it does harm.
# The chart renders them as the one group kuik.optional. The values for the groups that are named here apply to them too.
groups:
- name: kuik.routing
  rules:
  - alert: KuikFallbackActive
    expr: |
      sum by (registry) (kuik_fallback_active_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Pods run on a fallback, since {{ $labels.registry }} failed"
      description: "They stay there until they are replaced. `kuik failback` lists those whose origin is back, and replaces them with `--yes`."
      runbook_url: docs/troubleshooting.md#kuikfallbackactive
  - alert: KuikRewriteStale
    expr: |
      kuik_rewrite_stale_pods > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "A rewrite of {{ $labels.image }} was changed after admission"
      description: "Something edits running pods. If it is an operator, leave its pods out with a selector."
      runbook_url: docs/troubleshooting.md#kuikrewritestale
- name: kuik.mirror
  rules:
  - alert: KuikStoreNotCollecting
    expr: |
      increase(kuik_store_collections_total{result="Failed"}[15m]) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The bundled registry's garbage collection keeps failing"
      description: "Deleted copies do not give their space back. The registry's log names the cause."
      runbook_url: docs/troubleshooting.md#kuikstorenotcollecting
  - alert: KuikMirrorOrphanTagsGrowing
    expr: |
      kuik_mirror_tags_orphan - min_over_time(kuik_mirror_tags_orphan[1d]) > 20 # orphanGrowthPerDay
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} finds more and more orphan tags"
      description: "Those that a source still has are deleted after the retention, and `kuik prune` lists all. Make sure that no other cluster has this cluster's ID."
      runbook_url: docs/troubleshooting.md#kuikmirrororphantagsgrowing
  - alert: KuikMirrorDeletionBlocked
    expr: |
      kuik_resource_condition{type="DeletionBlocked"} == 1
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} has been waiting to be deleted"
      description: "Its DeletionBlocked condition says what to do, and names the workloads that it waits for."
      runbook_url: docs/troubleshooting.md#kuikmirrordeletionblocked
- name: kuik.pacing
  rules:
  - alert: KuikCheckLapOverrunning
    expr: |
      (time() - kuik_check_cycle_started_timestamp_seconds)
      / on (registry) group_left ()
      (sum by (registry) (kuik_check_ring_images) * on (registry) max by (registry) (kuik_registry_interval_seconds{operation="Check"}))
      > 3 # lapOverrunFactor
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The checks of {{ $labels.kind }}/{{ $labels.name }} on {{ $labels.registry }} are slow"
      description: "Checks take longer than check.interval allows. Look for timeouts and 429s from that host."
      runbook_url: docs/troubleshooting.md#kuikchecklapoverrunning
  - alert: KuikCopyBudgetSaturated
    expr: |
      sum by (registry) (rate(kuik_registry_requests_total{operation="Copy", result="Ok"}[1h]))
      * on (registry) max by (registry) (kuik_registry_interval_seconds{operation="Copy"}) > 0.9 # copyBudgetRatio
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "Copies from {{ $labels.registry }} run at their configured limit"
      description: "New images are waiting. Set that host's copy.mode to Adaptive, or shorten its copy.interval."
      runbook_url: docs/troubleshooting.md#kuikcopybudgetsaturated
- name: kuik.registry
  rules:
  - alert: KuikRegistryQuotaExceeded
    expr: |
      sum by (registry) (increase(kuik_registry_requests_total{result="QuotaExceeded"}[30m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.registry }} is rate-limiting this cluster"
      description: "Give kuik a credential for it, or lengthen its intervals."
      runbook_url: docs/troubleshooting.md#kuikregistryquotaexceeded
  - alert: KuikRegistryUnreachable
    expr: |
      sum by (registry) (rate(kuik_registry_requests_total{result="Unreachable"}[15m]))
      / sum by (registry) (rate(kuik_registry_requests_total[15m])) > 0.5 # registryFailureRatio
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.registry }} does not answer"
      description: "If it is not down, check DNS, the proxy and the tls config."
      runbook_url: docs/troubleshooting.md#kuikregistryunreachable
  - alert: KuikRegistryUnauthorized
    expr: |
      sum by (registry) (rate(kuik_registry_requests_total{result="Unauthorized"}[15m]))
      / sum by (registry) (rate(kuik_registry_requests_total[15m])) > 0.5 # registryFailureRatio
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.registry }} refuses most requests"
      description: "A credential is missing or has expired. Check the pull Secrets and fallbackAuth."
      runbook_url: docs/troubleshooting.md#kuikregistryunauthorized
- name: kuik.status
  rules:
  - alert: KuikStatusListNearCapacity
    expr: |
      kuik_status_list_entries / kuik_status_list_capacity >= 0.8 # listFullRatio
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The list {{ $labels.list }} of {{ $labels.kind }}/{{ $labels.name }} is nearly full"
      description: "Fix what it lists, or split the resource with selectors."
      runbook_url: docs/troubleshooting.md#kuikstatuslistnearcapacity
  - alert: KuikStatusListDropping
    expr: |
      increase(kuik_status_list_dropped_total[30m]) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The list {{ $labels.list }} of {{ $labels.kind }}/{{ $labels.name }} is losing entries"
      description: "The metrics still have what is left out. Fix what it lists, or split the resource with selectors."
      runbook_url: docs/troubleshooting.md#kuikstatuslistdropping
- name: kuik.secrets
  rules:
  - alert: KuikSecretApplyFlapping
    expr: |
      sum(increase(kuik_secret_applies_total{result="Applied"}[11m])) > 20 # secretAppliesPer10Minutes
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "Pull Secrets keep being written again"
      description: "Something deletes them or changes their source. Exclude kuik-inject-* from pruning."
      runbook_url: docs/troubleshooting.md#kuiksecretapplyflapping
- name: kuik.controller
  rules:
  - alert: KuikWorkqueueBacklog
    expr: |
      sum by (queue) (rate(kuik_work_queue_wait_seconds_sum[10m]))
      / sum by (queue) (rate(kuik_work_queue_wait_seconds_count[10m])) > 300 # workqueueBacklogSeconds
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "Images wait long in the reconciler's queue {{ $labels.queue }}"
      description: "Their copies start late. Give the reconciler more CPU, or find out why the destination answers slowly."
      runbook_url: docs/troubleshooting.md#kuikworkqueuebacklog
