{{- include "kuik.fillDefaults" . }}
{{- $fullname := include "kuik.fullname" . }}
{{- $labels := include "kuik.labels" . | fromYaml }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $fullname }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (deepCopy (.labels | default dict)) $labels | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels: {{- include "kuik.selectorLabels" $ | nindent 6 }}
  endpoints:
  - port: metrics
    {{- pick . "interval" "scrapeTimeout" "relabelings" "metricRelabelings" | toYaml | nindent 4 }}
{{- end }}
{{- end }}
{{- with $alerts := .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $text := $.Files.Get "files/alerts.yaml" | replace "docs/troubleshooting.md" .runbookUrl }}
{{- /* In the plain file, a tunable number is followed by a comment that names it. */}}
{{- range $name, $value := .thresholds }}
{{- $text = regexReplaceAllLiteral (printf "[0-9.]+ # %s\\b" $name) $text (toJson $value) }}
{{- end }}
{{- $groups := list }}
{{- range ($text | fromYaml).groups }}
{{- $rules := list }}
{{- range .rules }}
{{- if not (get ($alerts.disabled | default dict) .alert) }}
{{- $custom := get ($alerts.customRules | default dict) .alert | default dict }}
{{- $ruleLabels := merge (pick $custom "severity") ($alerts.additionalRuleLabels | default dict) .labels }}
{{- $rules = append $rules (merge (dict "labels" $ruleLabels) (pick $custom "for") (omit . "labels")) }}
{{- end }}
{{- end }}
{{- if and $rules (get $alerts.groups (trimPrefix "kuik." .name)) }}
{{- $groups = append $groups (dict "name" .name "rules" $rules) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $fullname }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (deepCopy (.labels | default dict)) $labels | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullname }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (deepCopy (.labels | default dict)) $labels | toYaml | nindent 4 }}
  annotations: {{- .annotations | default dict | toYaml | nindent 4 }}
data:
  kuik.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
