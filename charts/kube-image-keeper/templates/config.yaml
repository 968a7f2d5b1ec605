{{- $config := .Values.config | default dict }}
{{- if not (kindIs "invalid" $config.clusterID) }}
{{- fail (printf "config.clusterID is no longer a value. To keep your mirrors' tags, first run `kubectl create configmap kuik-cluster-id -n %s --from-literal=clusterID=%v`. Then remove config.clusterID from your values; with --reuse-values, add --set config.clusterID=null" .Release.Namespace $config.clusterID) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kuik.fullname" . }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kuik.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- omit $config "clusterID" | toYaml | nindent 4 }}
