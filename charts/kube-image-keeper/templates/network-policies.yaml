{{- include "kuik.fillDefaults" . }}
{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $processes := include "kuik.processes" . | fromJson }}
{{- range $name, $process := omit $processes "proxy" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .fullname }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: {{ int .metricsPort }}, protocol: TCP}]
    {{- with $policy.metricsFrom }}
    from: {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- if has $name (list "webhook" "registry") }}
  # No selector can name the API server, or the nodes.
  - ports: [{port: {{ int .port }}, protocol: TCP}]
  {{- end }}
  egress:
  # No selector can name the nodes' DNS servers.
  - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
  {{- if ne .dnsPolicy "Default" }}
  # OpenShift's DNS pods.
  - ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
  {{- end }}
  - ports:
    {{- $ports := ternary list $policy.registryPorts (has $name (list "secret-syncer" "registry")) }}
    {{- with .s3 }}
    {{- $endpoint := urlParse (.endpoint | default "https://s3") }}
    {{- $ports = list (regexFind ":[0-9]+$" $endpoint.host | trimPrefix ":" | default (ternary 80 443 (eq $endpoint.scheme "http")) | float64) }}
    {{- end }}
    {{- range concat $policy.apiServerPorts $ports | uniq }}
    - {port: {{ int . }}, protocol: TCP}
    {{- end }}
  {{- if and $processes.registry (ne $name "secret-syncer") }}
  - to: [{podSelector: {matchLabels: {{ toJson $processes.registry.selector }}}}]
    ports: [{port: {{ int $processes.registry.port }}, protocol: TCP}]
  {{- end }}
  {{- with $policy.extraEgress }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
