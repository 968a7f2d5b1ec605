{{/* The notes of a release with the bundled registry. Without a cluster, `lookup` finds nothing, so they ask to check. */}}
{{- define "kuik.bundledNotes" -}}
{{- $storage := .Values.bundledRegistry.storage -}}
{{- $claim := include "kuik.claim" . -}}
kuik is installed, and copies every running image to its own registry. Follow that with:

  kuik doctor
  kuik status --watch
{{- $namespace := lookup "v1" "Namespace" "" .Release.Namespace }}
{{- $level := get (($namespace.metadata).labels | default dict) "pod-security.kubernetes.io/enforce" }}
{{- if ne $level "privileged" }}

{{ if $level }}WARNING: The Pod Security level of {{ .Release.Namespace }} is {{ $level }}, which refuses the forwarders that nodes pull
through. No image is protected until you run:
{{- else }}Nodes pull through forwarders on their own network. If your cluster's default Pod Security level refuses that, run:
{{- end }}

  kubectl label namespace {{ .Release.Namespace }} --overwrite pod-security.kubernetes.io/enforce=privileged
{{- end }}
{{- if $storage.ephemeral }}

WARNING: The storage is ephemeral, so every copy is lost when the registry's pod is replaced. To keep them, upgrade with:

  --reuse-values --set bundledRegistry.storage.ephemeral=false
{{- end }}
{{- if $claim }}
{{- if ne (toString ((lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim).status).phase) "Bound" }}
{{- $hasClass := false }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $isDefault := eq (get (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class") "true" }}
{{- $hasClass = or $hasClass (ternary $isDefault (eq .metadata.name $storage.className) (empty $storage.className)) }}
{{- end }}

{{ if $storage.existingClaim }}No image is protected while the claim {{ $claim }} is missing or Pending. `kuik doctor` says what to do then.
{{- else if $hasClass }}No image is protected while the claim {{ $claim }} is Pending. `kuik doctor` says what to do if that lasts.
{{- else }}WARNING: {{ with $storage.className }}The StorageClass {{ . }} was not found{{ else }}No default StorageClass was found{{ end }}, so the claim {{ $claim }} may stay Pending.
If it does, give it a PersistentVolume. Or delete it, and upgrade with:

  --reuse-values --set bundledRegistry.storage.className=NAME
{{- end }}
{{- end }}

`helm uninstall` keeps the claim, and a new install picks its copies up.
{{- end }}

Before you remove kuik, see which workloads have no other source. They would not start again:

  kuik status --without 127.0.0.1:{{ int .Values.bundledRegistry.port }}
{{- end -}}
