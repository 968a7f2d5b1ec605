{{- include "kuik.fillDefaults" . }}
{{- if .Release.IsUpgrade }}
{{- with (include "kuik.processes" . | fromJson).registry }}
# The old registry stops before the new one starts. So an image that cannot be pulled must fail the upgrade before that.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "kuik.fullname" $ }}-image-check
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "kuik.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: 240
  backoffLimit: 1
  ttlSecondsAfterFinished: 3600
  template:
    {{- $own := dict "app.kubernetes.io/component" "image-check" }}
    metadata: {{- merge (dict "selector" $own "labels" (include "kuik.labels" $ | fromYaml)) (pick . "podLabels" "podAnnotations") | include "kuik.podMetadata" | nindent 6 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- /* This runs before the upgrade, which may be what makes the chart's own class. */}}
      {{- if eq .priorityClassName (include "kuik.fullname" $) }}
      {{- $_ := unset . "priorityClassName" }}
      {{- end }}
      {{- pick . "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" | include "kuik.podFields" | nindent 6 }}
      {{- dict "affinity" (pick (.affinity | default dict) "nodeAffinity") | include "kuik.podFields" | nindent 6 }}
      securityContext: {{- toYaml .podSecurityContext | nindent 8 }}
      containers:
      - name: image-check
        image: {{ .imageName | quote }}
        # A change of settings must still work while the image's own registry is down.
        imagePullPolicy: {{ ternary "Never" "IfNotPresent" (eq .image.pullPolicy "Never") }}
        args: [registry, --help]
        resources: {{- toYaml .resources | nindent 10 }}
        securityContext: {{- toYaml .securityContext | nindent 10 }}
{{- end }}
{{- end }}
