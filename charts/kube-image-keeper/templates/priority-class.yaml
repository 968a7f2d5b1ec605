{{- include "kuik.fillDefaults" . }}
{{- if not .Values.priorityClassName }}
# GKE allows Kubernetes' own system-cluster-critical only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "kuik.fullname" . }}
  labels: {{- include "kuik.labels" . | nindent 4 }}
value: 1000000000
description: For kuik, which other pods need in order to start while a registry is down.
{{- end }}
