{{- include "kuik.fillDefaults" . }}
{{- $config := .Values.config | default dict }}
{{- /* Under --reuse-values Helm brings an old clusterID back even when it is set to null, so it is not refused then. */}}
{{- if and .Values.valuesVersion (not (kindIs "invalid" $config.clusterID)) }}
{{- fail (printf "config.clusterID is no longer a value. To keep your mirrors' tags, first run `kubectl create configmap kuik-cluster-id -n %s --from-literal=clusterID=%v`. Then remove config.clusterID from your values; with --reuse-values, add --set config.clusterID=null" .Release.Namespace $config.clusterID) }}
{{- end }}
{{- range $key, $byHost := pick $config "registries" "tls" }}
{{- $hosts := list }}
{{- range $host, $_ := $byHost }}
{{- $hosts = append $hosts (regexReplaceAll "^index\\.docker\\.io$" (lower $host) "docker.io") }}
{{- end }}
{{- if ne (len $hosts) (len (uniq $hosts)) }}
{{- fail (printf "config.%s names a host twice: keep one. Case does not count, and index.docker.io is docker.io" $key) }}
{{- end }}
{{- end }}
{{- $intervals := dict "mirror.destinationScan.interval" (($config.mirror).destinationScan).interval }}
{{- $check := ($config.webhook).availabilityCheck }}
{{- $positive := dict "secretSyncer.onFailureGrace" ($config.secretSyncer).onFailureGrace "webhook.availabilityCheck.timeout" ($check).timeout "webhook.availabilityCheck.activeCheckCache.ttl" (($check).activeCheckCache).ttl }}
{{- range $host, $block := $config.registries }}
{{- $_ := set $intervals (printf "registries.%s.copy.interval" $host) (($block).copy).interval }}
{{- $_ := set $intervals (printf "registries.%s.check.interval" $host) (($block).check).interval }}
{{- $_ := set $positive (printf "registries.%s.check.timeout" $host) (($block).check).timeout }}
{{- end }}
{{- range $key, $value := $intervals }}
{{- if regexMatch "^(0[smh]?|[0-4](\\.[0-9]*)?s|([0-9]{1,3}|[0-4][0-9]{3})ms)$" (toString $value) }}
{{- fail (printf "config.%s is %s, which is too short: an interval is at least 5s" $key $value) }}
{{- end }}
{{- end }}
{{- range $key, $value := $positive }}
{{- if regexMatch "^0[a-z]*$" (toString $value) }}
{{- fail (printf "config.%s is %s: write a duration above 0, such as 10s" $key $value) }}
{{- end }}
{{- end }}
{{- $written := omit $config "clusterID" }}
{{- with .Values.bundledRegistry }}
{{- if .enabled }}
{{- $before := (lookup "v1" "ConfigMap" $.Release.Namespace (printf "%s-config" (include "kuik.fullname" $))).data | default dict }}
{{- $oldPort := ((get $before "config.yaml" | fromYaml).bundledRegistry).port | default .port }}
{{- if ne (int $oldPort) (int .port) }}
{{- fail (printf "bundledRegistry.port is part of the image names of running pods, so it cannot change: set it back to %d" (int $oldPort)) }}
{{- end }}
{{- $section := dict "port" (int .port) "service" (printf "%s-registry" (include "kuik.fullname" $)) "claim" (include "kuik.claim" $) "mirror" (toJson .mirror) }}
{{- if .s3 }}
{{- $_ := set $section "s3Endpoint" (.s3.endpoint | default "") }}
{{- end }}
{{- $_ := set $written "bundledRegistry" $section }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kuik.fullname" . }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kuik.labels" . | nindent 4 }}
    kuik.enix.io/config: "true"
data:
  config.yaml: |
    {{- $written | toYaml | nindent 4 }}
