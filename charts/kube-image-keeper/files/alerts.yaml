# kuik's alerts, as a plain Prometheus rule file. A number followed by a comment is a threshold of the chart.
groups:
- name: kuik.process
  rules:
  - alert: KuikConfigReloadFailed
    expr: |
      kuik_config_last_reload_successful == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} refused its new config"
      description: "The old config stays in effect, but kuik's next pod would not start. Fix the line that the log names."
      runbook_url: docs/troubleshooting.md#kuikconfigreloadfailed
  - alert: KuikResourceNotReady
    expr: |
      kuik_resource_not_ready == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} is not ready: {{ $labels.reason }}"
      description: "Read its Ready condition, which says what to fix."
      runbook_url: docs/troubleshooting.md#kuikresourcenotready
  - alert: KuikNoLeader
    expr: |
      count by (job) (last_over_time(kuik_leader[1d])) unless max by (job) (kuik_leader) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "No replica of {{ $labels.job }} is the leader"
      description: "Nothing is copied, checked or injected. Look at its pods and their access to the Lease."
      runbook_url: docs/troubleshooting.md#kuiknoleader
  - alert: KuikWebhookCertificateExpiring
    expr: |
      (kuik_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 86400 * 14 # certificateDaysLeft
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The webhook's certificate expires soon"
      description: "After that, pods are no longer routed. The webhook's log, or cert-manager, says why it is not renewed."
      runbook_url: docs/troubleshooting.md#kuikwebhookcertificateexpiring
  - alert: KuikClusterIDChanged
    expr: |
      count by (cluster_uid) (count by (cluster_uid, cluster_id) (last_over_time(kuik_cluster_info[1d]))) > 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "This cluster has used more than one ID today"
      description: "Tags under the old ID are no longer used or cleaned up. Restore the ConfigMap kuik-cluster-id and restart kuik."
      runbook_url: docs/troubleshooting.md#kuikclusteridchanged
  - alert: KuikClusterIDShared
    expr: |
      count by (cluster_id) (count by (cluster_id, cluster_uid) (kuik_cluster_info)) > 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "Several clusters use the ID {{ $labels.cluster_id }}"
      description: "They can delete each other's tags. Give all but one a new ID now."
      runbook_url: docs/troubleshooting.md#kuikclusteridshared
- name: kuik.routing
  rules:
  - alert: KuikPodsStuckOnPull
    expr: |
      sum by (registry) (kuik_pull_stuck_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Pods cannot pull an image or get their sandbox (registry: {{ $labels.registry }})"
      description: "`kuik status` shows what is failing, and `kuik explain pod/NAME` whether another source has the image."
      runbook_url: docs/troubleshooting.md#kuikpodsstuckonpull
  - alert: KuikFallbackActive
    expr: |
      sum by (registry) (kuik_fallback_active_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Pods run on a fallback, since {{ $labels.registry }} failed"
      description: "They stay there until they are replaced. `kuik failback` lists those whose origin is back, and replaces them with `--yes`."
      runbook_url: docs/troubleshooting.md#kuikfallbackactive
  - alert: KuikAlternativesExhausted
    expr: |
      kuik_alternatives_exhausted_pods > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No source had {{ $labels.image }}"
      description: "Its pods can start only on a node that already has the image. Restore the origin, or restore another source and recreate the pods."
      runbook_url: docs/troubleshooting.md#kuikalternativesexhausted
  - alert: KuikRewriteConceded
    expr: |
      kuik_rewrite_conceded_pods > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Another webhook replaces kuik's image for {{ $labels.image }}"
      description: "These pods are not protected. Exclude them from one of the two webhooks."
      runbook_url: docs/troubleshooting.md#kuikrewriteconceded
  - alert: KuikRewriteStale
    expr: |
      kuik_rewrite_stale_pods > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "A rewrite of {{ $labels.image }} was changed after admission"
      description: "Something edits running pods. If it is an operator, leave its pods out with a selector."
      runbook_url: docs/troubleshooting.md#kuikrewritestale
  - alert: KuikWebhookFailingOpen
    expr: |
      sum(increase(apiserver_admission_webhook_fail_open_count{name="pods.kuik.enix.io"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The API server admits pods without kuik"
      description: "Check that the webhook's pods are ready, and that the API server can reach their port."
      runbook_url: docs/troubleshooting.md#kuikwebhookfailingopen
- name: kuik.availability
  rules:
  - alert: KuikManyOriginsUnavailable
    expr: |
      sum by (kind, name) (kuik_images_checked{reference="origin", state="unavailable"})
      / sum by (kind, name) (kuik_images_checked{reference="origin"}) > 0.2 # unavailableOriginsRatio
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Many images of {{ $labels.kind }}/{{ $labels.name }} cannot be pulled"
      description: "Read its unavailableImages, and see that a mirror or an alternative covers them."
      runbook_url: docs/troubleshooting.md#kuikmanyoriginsunavailable
  - alert: KuikAlternativeUnauthorized
    expr: |
      kuik_image_alternative_unavailable{reason="Unauthorized"} > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.image }} refuses kuik's login"
      description: "This alternative would not help in an outage. Fix the auth of that entry in {{ $labels.via }}."
      runbook_url: docs/troubleshooting.md#kuikalternativeunauthorized
- name: kuik.mirror
  rules:
  - alert: KuikImageUnrecoverable
    expr: |
      kuik_image_copy_failed{reason="SourceNotFound"} > 0
      unless on (kind, name, image) kuik_image_drifted{image!="private"}
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.image }} is gone from every source, and has no copy"
      description: "While a node still runs it, `kuik recover` copies it from there. Otherwise push it again, or move its pods to another image."
      runbook_url: docs/troubleshooting.md#kuikimageunrecoverable
  - alert: KuikImageCopyFailing
    expr: |
      kuik_image_copy_failed{reason!="SourceNotFound"} > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.image }} cannot be copied: {{ $labels.reason }} at {{ $labels.registry }}"
      description: "Read the registry's message in the mirror's failedImageCopies."
      runbook_url: docs/troubleshooting.md#kuikimagecopyfailing
  - alert: KuikMirrorDestinationDown
    expr: |
      kuik_mirror_destination_up == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The destination of {{ $labels.kind }}/{{ $labels.name }} does not work"
      description: "Copies cannot be made, or nodes cannot pull them. Its Ready condition says what to fix."
      runbook_url: docs/troubleshooting.md#kuikmirrordestinationdown
  - alert: KuikImagesUnprotected
    expr: |
      kuik_mirror_images_unprotected{reason!="NeededToStart"} > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} does not protect some running images: {{ $labels.reason }}"
      description: "A new node could not pull them from the mirror. kuik status lists them, and says why."
      runbook_url: docs/troubleshooting.md#kuikimagesunprotected
  - alert: KuikStoreFillingUp
    expr: |
      sum by (namespace) (kuik_store_bytes{state="used"})
      / sum by (namespace) (kuik_store_bytes) > 0.85 # storeFullRatio
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The bundled registry's volume is nearly full"
      description: "Once it is, new images are not copied. Raise bundledRegistry.storage.size, or run `kuik prune`."
      runbook_url: docs/troubleshooting.md#kuikstorefillingup
  - alert: KuikStoreNotCollecting
    expr: |
      increase(kuik_store_collections_total{result="Failed"}[15m]) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The bundled registry's garbage collection keeps failing"
      description: "Deleted copies do not give their space back. The registry's log names the cause."
      runbook_url: docs/troubleshooting.md#kuikstorenotcollecting
  - alert: KuikMirrorRecopying
    expr: |
      sum by (kind, name) (increase(kuik_mirror_copies_total{reason="Recopy"}[1d])) > 5 # recopiesPerDay
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} keeps losing copies"
      description: "Something else deletes at the destination. Turn off its retention policy for this path."
      runbook_url: docs/troubleshooting.md#kuikmirrorrecopying
  - alert: KuikMirrorSelfCheckStale
    expr: |
      (time() - kuik_mirror_self_checked_timestamp_seconds)
      / on () group_left () max(kuik_registry_interval_seconds{operation="Scan"}) > 3 # selfCheckIntervals
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} has not checked its destination lately"
      description: "Lost copies go unnoticed. Check that the destination answers the manage credential."
      runbook_url: docs/troubleshooting.md#kuikmirrorselfcheckstale
  - alert: KuikMirrorOrphanTagsGrowing
    expr: |
      kuik_mirror_tags_orphan - min_over_time(kuik_mirror_tags_orphan[1d]) > 20 # orphanGrowthPerDay
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} finds more and more orphan tags"
      description: "Those that a source still has are deleted after the retention, and `kuik prune` lists all. Make sure that no other cluster has this cluster's ID."
      runbook_url: docs/troubleshooting.md#kuikmirrororphantagsgrowing
  - alert: KuikMirrorManyOrphanDeletions
    expr: |
      sum by (kind, name) (increase(kuik_mirror_tags_deleted_total{reason="Orphan"}[1h])) > 20 # orphanDeletionsPerHour
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} is deleting many orphan tags"
      description: "If you do not expect it, set cleanup.enabled to false now, and look for another cluster with this ID."
      runbook_url: docs/troubleshooting.md#kuikmirrormanyorphandeletions
  - alert: KuikMirrorReadOnly
    expr: |
      kuik_resource_condition{type="ReadOnly"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} writes nothing, since the cluster ID is another cluster's"
      description: "Take over the ID or get a new one, as its ReadOnly condition says."
      runbook_url: docs/troubleshooting.md#kuikmirrorreadonly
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
  - alert: KuikCheckLapStalled
    expr: |
      (time() - kuik_check_cycle_started_timestamp_seconds)
      / on (registry) group_left ()
      (sum by (registry) (kuik_check_ring_images) * on (registry) max by (registry) (kuik_registry_interval_seconds{operation="Check"}))
      > 10 # lapStalledFactor
    for: 1h
    labels: {severity: critical}
    annotations:
      summary: "The checks of {{ $labels.kind }}/{{ $labels.name }} on {{ $labels.registry }} have stopped"
      description: "Its status is out of date. Look for a reconciler that restarts more often than check.interval."
      runbook_url: docs/troubleshooting.md#kuikchecklapstalled
  - alert: KuikCopyBudgetSaturated
    expr: |
      sum by (registry) (rate(kuik_registry_requests_total{operation="Copy", result="Ok"}[1h]))
      * on (registry) max by (registry) (kuik_registry_interval_seconds{operation="Copy"}) > 0.9 # copyBudgetRatio
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "Copies from {{ $labels.registry }} run at their configured limit"
      description: "New images wait unprotected. Set that host's copy.mode to Adaptive, or shorten its copy.interval."
      runbook_url: docs/troubleshooting.md#kuikcopybudgetsaturated
  - alert: KuikCopyBacklogStuck
    expr: |
      sum by (registry) (kuik_mirror_copy_backlog_seconds{reason!="Interval"}) > 3600
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "The copies from {{ $labels.registry }} are more than an hour behind"
      description: "Those images are not protected yet. `kuik status` names the cause, such as a spent quota."
      runbook_url: docs/troubleshooting.md#kuikcopybacklogstuck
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
  - alert: KuikSecretApplyFailing
    expr: |
      sum(increase(kuik_secret_applies_total{result="Failed"}[10m])) > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "The syncer cannot write pull Secrets"
      description: "Rewritten pods cannot pull. Read the PullSecretInjectionFailed events in kube-system."
      runbook_url: docs/troubleshooting.md#kuiksecretapplyfailing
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
  - alert: KuikWebhookLatencyHigh
    expr: |
      histogram_quantile(0.99, sum by (le) (rate(kuik_admission_duration_seconds_bucket[5m]))) > 5 # webhookLatencySeconds
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "Admissions are slow, and so is every pod's creation"
      description: "Give the webhook more CPU, or demote the host that keeps it waiting."
      runbook_url: docs/troubleshooting.md#kuikwebhooklatencyhigh
  - alert: KuikReconcileErrors
    expr: |
      sum by (loop) (increase(kuik_reconcile_errors_total[10m])) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The loop {{ $labels.loop }} keeps failing"
      description: "Read the warnings and errors in kuik's logs."
      runbook_url: docs/troubleshooting.md#kuikreconcileerrors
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
