{{- include "kuik.fillDefaults" . }}
{{- $fullname := include "kuik.fullname" . }}
{{- range $name, $process := include "kuik.processes" . | fromJson }}
{{- $isWebhook := eq $name "webhook" }}
{{- $isProxy := eq $name "proxy" }}
{{- $mountsCertificate := and $isWebhook (eq (toString (.certificate).provider) "cert-manager") }}
{{- /* bundled-registry.yaml has the registry's pods. */}}
{{- if ne $name "registry" }}
---
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $isProxy }}
metadata:
  name: {{ .fullname }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  {{- if $isProxy }}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  {{- else }}
  replicas: {{ int .replicas }}
  {{- if .deploymentStrategy }}
  strategy: {{- omit .deploymentStrategy (ternary "rollingUpdate" "" (eq (toString .deploymentStrategy.type) "Recreate")) | toYaml | nindent 4 }}
  {{- else }}
  strategy:
    type: RollingUpdate
    {{- /* On the host's network, a new pod cannot start beside an old one. */}}
    rollingUpdate: {{ ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 1, maxUnavailable: 0}" (.hostNetwork | default false) }}
  {{- end }}
  {{- end }}
  template:
    metadata: {{- include "kuik.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ .account | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add 30 (int .shutdownDelaySeconds) }}
      {{- if or $isProxy .hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- /* On the host's network, ClusterFirst means the node's DNS. The proxy keeps that, as containerd has it. */}}
      {{- if and .hostNetwork (eq .dnsPolicy "ClusterFirst") }}
      {{- $_ := set . "dnsPolicy" "ClusterFirstWithHostNet" }}
      {{- end }}
      {{- pick . "dnsPolicy" "dnsConfig" "hostAliases" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" (ternary "" "topologySpreadConstraints" $isProxy) | include "kuik.podFields" | nindent 6 }}
      {{- if not $isProxy }}
      {{- dict "process" . "availability" $.Values.availability | include "kuik.spread" | nindent 6 }}
      {{- end }}
      securityContext: {{- toYaml .podSecurityContext | nindent 8 }}
      containers:
      - name: {{ $name }}
        image: {{ .imageName | quote }}
        imagePullPolicy: {{ .image.pullPolicy }}
        args:
        - {{ $name }}
        - --config=/etc/kuik/config.yaml
        - --cluster-resource-namespace={{ $.Release.Namespace }}
        - --log-level={{ .verbosity }}
        - --metrics-bind-address={{ if and $isProxy (not .exposeMetrics) }}127.0.0.1{{ end }}:{{ int .metricsPort }}
        - --health-probe-bind-address={{ if $isProxy }}127.0.0.1{{ end }}:{{ int .healthPort }}
        {{- if $isWebhook }}
        - --webhook-port={{ int .port }}
        - --shutdown-delay={{ int .shutdownDelaySeconds }}s
        - {{ ternary "--webhook-cert-path=/etc/kuik-tls" (printf "--webhook-configuration=%s" $fullname) $mountsCertificate }}
        {{- else if $isProxy }}
        - --bind-address=127.0.0.1:{{ int .port }}
        {{- else }}
        - --leader-elect
        {{- if and (eq $name "reconciler") ($.Values.config).clusterID }}
        - {{ printf "--initial-cluster-id=%v" $.Values.config.clusterID | quote }}
        {{- end }}
        {{- end }}
        {{- with .env }}
        env: {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ int .metricsPort }}}
        - {name: health, containerPort: {{ int .healthPort }}}
        {{- if $isWebhook }}
        - {name: webhook, containerPort: {{ int .port }}}
        {{- end }}
        startupProbe:
          httpGet: {path: /healthz, port: health{{ if $isProxy }}, host: 127.0.0.1{{ end }}}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 90
        {{- $liveness := dict "path" "/healthz" "timing" (dict "timeoutSeconds" 5 "failureThreshold" 6) "given" .livenessProbe }}
        livenessProbe: {{- include "kuik.probe" (set $liveness "onLoopback" $isProxy) | nindent 10 }}
        {{- $readiness := dict "path" "/readyz" "timing" (dict "periodSeconds" 3 "timeoutSeconds" 3) "given" .readinessProbe }}
        readinessProbe: {{- include "kuik.probe" (set $readiness "onLoopback" $isProxy) | nindent 10 }}
        resources: {{- toYaml .resources | nindent 10 }}
        securityContext: {{- toYaml .securityContext | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /etc/kuik, readOnly: true}
        {{- if $mountsCertificate }}
        - {name: certificate, mountPath: /etc/kuik-tls, readOnly: true}
        {{- end }}
        {{- with .extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      {{- with .extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      - name: config
        configMap: {name: {{ $fullname }}-config}
      {{- if $mountsCertificate }}
      - name: certificate
        secret: {secretName: {{ .fullname }}-cert}
      {{- end }}
{{- end }}
{{- if or (not $isProxy) .exposeMetrics }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .fullname }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
{{- if and (not $isProxy) (ne $.Values.availability "none") (gt (int .replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .fullname }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
{{- end }}
{{- end }}
