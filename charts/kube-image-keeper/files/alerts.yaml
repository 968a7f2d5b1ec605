# kuik's alerts, as a plain Prometheus rule file. Each needs a person to act.
# A number followed by a comment is a threshold of the chart.
# A rule that reads ALERTS stays quiet while that other alert fires for the same cause, so it comes after it in its group.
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
      unless on (kind, name) ALERTS{alertname="KuikMirrorDestinationDown", alertstate="firing"}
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
  - alert: KuikAlternativesExhausted
    expr: |
      kuik_alternatives_exhausted_pods > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.image }} was not available from any source"
      description: "Its pods can start only on a node that already has the image. Restore the origin, or restore another source and recreate the pods."
      runbook_url: docs/troubleshooting.md#kuikalternativesexhausted
  - alert: KuikPodsStuckOnPull
    expr: |
      sum by (registry) (
        kuik_pull_stuck_pods
        unless on (image) ALERTS{alertname="KuikAlternativesExhausted", alertstate="firing", image!="private"}
      ) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Pods cannot pull an image or get their sandbox (registry: {{ $labels.registry }})"
      description: "`kuik status` shows what is failing, and `kuik explain pod/NAME` whether another source has the image."
      runbook_url: docs/troubleshooting.md#kuikpodsstuckonpull
  - alert: KuikRewriteConceded
    expr: |
      kuik_rewrite_conceded_pods > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Another webhook replaces kuik's image for {{ $labels.image }}"
      description: "These pods are not protected. Exclude them from one of the two webhooks."
      runbook_url: docs/troubleshooting.md#kuikrewriteconceded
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
      summary: "Many origins of {{ $labels.kind }}/{{ $labels.name }} are unavailable"
      description: "Its unavailableImages lists them, and `kuik status` says which are not protected."
      runbook_url: docs/troubleshooting.md#kuikmanyoriginsunavailable
  - alert: KuikAlternativeUnauthorized
    expr: |
      kuik_image_alternative_unavailable{reason="Unauthorized"} > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The alternative {{ $labels.image }} is unavailable, since it refuses kuik's login"
      description: "Fix the auth of that entry in {{ $labels.via }}."
      runbook_url: docs/troubleshooting.md#kuikalternativeunauthorized
- name: kuik.mirror
  rules:
  - alert: KuikMirrorDestinationDown
    expr: |
      kuik_mirror_destination_up == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The destination of {{ $labels.kind }}/{{ $labels.name }} does not work"
      description: "Copies cannot be made, or are unavailable to nodes. Its Ready condition says what to fix."
      runbook_url: docs/troubleshooting.md#kuikmirrordestinationdown
  - alert: KuikImagesUnprotected
    expr: |
      kuik_mirror_images_unprotected{reason!="NeededToStart"} > 0
      unless on (kind, name) ALERTS{alertname="KuikMirrorDestinationDown", alertstate="firing"}
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: 'Running images of {{ $labels.kind }}/{{ $labels.name }} are not protected: {{ $labels.reason | reReplaceAll "NotCopied" "Waiting" | reReplaceAll "Unverified" "Unknown" }}'
      description: "`kuik status` lists them, and says what to do."
      runbook_url: docs/troubleshooting.md#kuikimagesunprotected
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
      unless on (kind, name) ALERTS{alertname="KuikMirrorDestinationDown", alertstate="firing"}
      unless on (kind, name) ALERTS{alertname="KuikImagesUnprotected", alertstate="firing", reason=~"CopyFailed|Private"}
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.image }} cannot be copied: {{ $labels.reason }} at {{ $labels.registry }}"
      description: "It is not protected, or its copy is outdated. The mirror's failedImageCopies has the registry's message."
      runbook_url: docs/troubleshooting.md#kuikimagecopyfailing
  - alert: KuikPrivateImagesExposed
    expr: |
      kuik_resource_condition{type="PrivateImagesExposed"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} has copies of private images with more readers than their origins"
      description: "Set privateImages: Share, or exclude and prune them. `kuik doctor` names them."
      runbook_url: docs/troubleshooting.md#kuikprivateimagesexposed
  - alert: KuikStoreFillingUp
    expr: |
      sum by (namespace) (kuik_store_bytes{state="used"})
      / sum by (namespace) (kuik_store_bytes) > 0.85 # storeFullRatio
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The bundled registry's volume is nearly full"
      description: "Once it is, new images are not protected. Raise bundledRegistry.storage.size, or run `kuik prune`."
      runbook_url: docs/troubleshooting.md#kuikstorefillingup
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
      (
        time() - kuik_mirror_self_checked_timestamp_seconds
        unless on (kind, name) ALERTS{alertname="KuikMirrorDestinationDown", alertstate="firing"}
      )
      / on () group_left () max(kuik_registry_interval_seconds{operation="Scan"}) > 3 # selfCheckIntervals
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}/{{ $labels.name }} has not checked its destination lately"
      description: "Broken copies go unnoticed. Check that the destination answers the manage credential."
      runbook_url: docs/troubleshooting.md#kuikmirrorselfcheckstale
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
- name: kuik.pacing
  rules:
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
      description: "Whether those images are available is unknown. Look for a reconciler that restarts more often than check.interval."
      runbook_url: docs/troubleshooting.md#kuikchecklapstalled
  - alert: KuikCopyBacklogStuck
    expr: |
      sum by (registry) (
        kuik_mirror_copy_backlog_seconds{reason!="Interval"}
        unless on (kind, name) ALERTS{alertname="KuikImagesUnprotected", alertstate="firing", reason="NotCopied"}
      ) > 3600
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "The copies from {{ $labels.registry }} are more than an hour behind"
      description: "Those images are waiting. `kuik status` names the cause, such as a spent quota."
      runbook_url: docs/troubleshooting.md#kuikcopybacklogstuck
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
