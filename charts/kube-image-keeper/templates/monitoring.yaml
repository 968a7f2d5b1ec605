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
    {{- range $key, $value := pick . "interval" "scrapeTimeout" "relabelings" "metricRelabelings" }}
    {{- if ne (toString $value) "" }}
    {{ $key }}: {{- toYaml $value | nindent 6 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- with $alerts := .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $thresholds := deepCopy (.thresholds | default dict) }}
{{- /* The names in Enix's chart have no default here, so one that is set wins. */}}
{{- range $theirs, $ours := dict "orphanTagsGrowing" "orphanGrowthPerDay" "manyOrphanDeletions" "orphanDeletionsPerHour" "mirrorSelfCheckStaleIntervals" "selfCheckIntervals" "webhookLatencyP99Seconds" "webhookLatencySeconds" }}
{{- if hasKey $thresholds $theirs }}
{{- $_ := set $thresholds $ours (get $thresholds $theirs) }}
{{- end }}
{{- end }}
{{- $disabled := .disabled | default dict }}
{{- $groups := list }}
{{- $optional := list }}
{{- range $file := list "alerts" "optional-alerts" }}
{{- $text := $.Files.Get (printf "files/%s.yaml" $file) | replace "docs/troubleshooting.md" $alerts.runbookUrl }}
{{- /* This one is a number of images, where ours is a share. */}}
{{- if hasKey $thresholds "manyOriginsUnavailable" }}
{{- $text = regexReplaceAllLiteral "/ sum by .* # unavailableOriginsRatio" $text (printf "> %s" (toJson $thresholds.manyOriginsUnavailable)) }}
{{- end }}
{{- /* In the plain file, a tunable number is followed by a comment that names it. */}}
{{- range $name, $value := $thresholds }}
{{- $text = regexReplaceAllLiteral (printf "[0-9.]+ # %s\\b" $name) $text (toJson $value) }}
{{- end }}
{{- $isOptional := eq $file "optional-alerts" }}
{{- range ($text | fromYaml).groups }}
{{- $name := trimPrefix "kuik." .name }}
{{- $labelsByGroup := $alerts.additionalRuleGroupLabels | default dict }}
{{- $groupLabels := merge dict (and $isOptional $labelsByGroup.optional | default dict) (get $labelsByGroup $name | default dict) }}
{{- $rules := list }}
{{- range .rules }}
{{- $isNamed := or (hasKey $disabled .alert) (hasKey ($alerts.customRules | default dict) .alert) }}
{{- $isWanted := or (not $isOptional) $alerts.groups.optional $isNamed }}
{{- if and $isWanted (get $alerts.groups $name) (not (get $disabled .alert)) }}
{{- $custom := get ($alerts.customRules | default dict) .alert | default dict }}
{{- $ruleLabels := merge (pick $custom "severity") $groupLabels ($alerts.additionalRuleLabels | default dict) .labels }}
{{- $annotations := merge dict ($alerts.additionalRuleAnnotations | default dict) .annotations }}
{{- $rules = append $rules (merge (dict "labels" $ruleLabels "annotations" $annotations) (pick $custom "for") (omit . "labels")) }}
{{- end }}
{{- end }}
{{- if $isOptional }}
{{- $optional = concat $optional $rules }}
{{- else if $rules }}
{{- $groups = append $groups (dict "name" .name "rules" $rules) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $optional }}
{{- $groups = append $groups (dict "name" "kuik.optional" "rules" $optional) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $fullname }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (deepCopy (.labels | default dict)) $labels | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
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
    {{- include "kuik.dashboard" $ | nindent 4 }}
{{- end }}
{{- end }}
