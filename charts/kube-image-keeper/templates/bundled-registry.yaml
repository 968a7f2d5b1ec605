{{- include "kuik.fillDefaults" . }}
{{- with (include "kuik.processes" . | fromJson).registry }}
{{- $claim := include "kuik.claim" $ }}
{{- if and (gt (int .replicas) 1) (not .s3) }}
{{- fail "bundledRegistry.replicas above 1 needs bundledRegistry.s3: only one registry can use a volume" }}
{{- end }}
{{- if gt (list .s3 .storage.ephemeral .storage.existingClaim | compact | len) 1 }}
{{- fail "bundledRegistry.s3, storage.ephemeral and storage.existingClaim exclude each other: keep one" }}
{{- end }}
{{- if and .s3 (not .s3.bucket) }}
{{- fail "bundledRegistry.s3 needs a bucket" }}
{{- end }}
{{- if and $claim (not .storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .storage.size }}}
{{- end }}
{{- $services := dict .fullname .selector }}
{{- $writer := printf "%s-writer" .fullname }}
{{- if .s3 }}
{{- $_ := set $services $writer (set (deepCopy .selector) "statefulset.kubernetes.io/pod-name" (printf "%s-0" .fullname)) }}
{{- end }}
{{- $registry := . }}
{{- range $name, $selector := $services }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $registry.labels | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
  - {name: https, port: {{ int $registry.port }}, targetPort: {{ int $registry.port }}}
{{- end }}
---
apiVersion: apps/v1
{{- /* A bucket has no lock, and only a StatefulSet never runs two writers. But it waits for a lost node to return. */}}
kind: {{ ternary "StatefulSet" "Deployment" (not (empty .s3)) }}
metadata:
  name: {{ .fullname }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  replicas: {{ int .replicas }}
  {{- if .s3 }}
  serviceName: {{ .fullname }}
  podManagementPolicy: Parallel
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  template:
    {{- $_ := set . "podLabels" (merge (dict "kuik.enix.io/bundled-registry" "true") (.podLabels | default dict)) }}
    metadata: {{- include "kuik.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ .account | quote }}
      enableServiceLinks: {{ not (empty .s3) }}
      {{- pick . "dnsPolicy" "dnsConfig" "hostAliases" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" | include "kuik.podFields" | nindent 6 }}
      {{- if gt (int .replicas) 1 }}
      {{- dict "process" . "availability" $.Values.availability | include "kuik.spread" | nindent 6 }}
      {{- end }}
      {{- /* A block volume belongs to root without a group. OpenShift assigns one, and refuses any other. */}}
      {{- $group := ternary dict (dict "fsGroup" 65532) ($.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
      securityContext: {{- merge (.podSecurityContext | default dict) $group (dict "fsGroupChangePolicy" "OnRootMismatch") | toYaml | nindent 8 }}
      containers:
      - name: registry
        image: {{ .imageName | quote }}
        imagePullPolicy: {{ .image.pullPolicy }}
        args:
        - registry
        - --cluster-resource-namespace={{ $.Release.Namespace }}
        - --log-level={{ .verbosity }}
        - --bind-address=:{{ int .port }}
        {{- $env := .env | default list }}
        {{- with .s3 }}
        - {{ printf "--s3-bucket=%s" .bucket | quote }}
        {{- with .region }}
        - {{ printf "--s3-region=%s" . | quote }}
        {{- end }}
        {{- with .endpoint }}
        - {{ printf "--s3-endpoint=%s" . | quote }}
        {{- end }}
        - --replica=$(REPLICA)
        - --writer-address=[$({{ $writer | upper | replace "-" "_" }}_SERVICE_HOST)]:{{ int $registry.port }}
        {{- $env = append $env (dict "name" "REPLICA" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.labels['apps.kubernetes.io/pod-index']"))) }}
        {{- range $key := ternary list (list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY") (empty .secretRef) }}
        {{- $env = append $env (dict "name" $key "valueFrom" (dict "secretKeyRef" (dict "name" $registry.s3.secretRef.name "key" $key))) }}
        {{- end }}
        {{- else }}
        - --volume=/var/lib/kuik
        {{- if .storage.ephemeral }}
        - {{ printf "--volume-limit=%s" .storage.size | quote }}
        {{- end }}
        {{- end }}
        {{- with $env }}
        env: {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: https, containerPort: {{ int .port }}}
        - {name: metrics, containerPort: {{ int .metricsPort }}}
        - {name: health, containerPort: {{ int .healthPort }}}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 90
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 3
          timeoutSeconds: 10
        {{- if gt (int .replicas) 1 }}
        # Until every node has stopped sending it new pulls.
        lifecycle: {preStop: {sleep: {seconds: 5}}}
        {{- end }}
        resources: {{- toYaml .resources | nindent 10 }}
        securityContext: {{- toYaml .securityContext | nindent 10 }}
        volumeMounts:
        - {name: socket, mountPath: /tmp}
        {{- if not .s3 }}
        - {name: images, mountPath: /var/lib/kuik}
        {{- end }}
        {{- with .extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      {{- with .extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      - name: socket
        emptyDir: {medium: Memory}
      {{- if $claim }}
      - name: images
        persistentVolumeClaim: {claimName: {{ quote $claim }}}
      {{- else if not .s3 }}
      - name: images
        emptyDir: {}
      {{- end }}
{{- end }}
