{{/* Short enough for the longest suffix, -secret-syncer-metrics, within 63 characters. */}}
{{- define "kuik.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $full := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $full | trunc 41 | trimSuffix "-" -}}
{{- end -}}

{{- define "kuik.selectorLabels" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kuik.labels" -}}
{{ include "kuik.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A process's own values, as JSON, without the nulls and empty strings that stand for the root's. */}}
{{- define "kuik.ownValues" -}}
{{- $own := deepCopy (. | default dict) -}}
{{- $maps := list $own -}}
{{- /* In a map of labels or annotations, an empty string is a value. */ -}}
{{- range omit $own "podAnnotations" "podLabels" "nodeSelector" -}}
{{- if kindIs "map" . -}}
{{- $maps = append $maps . -}}
{{- end -}}
{{- end -}}
{{- if kindIs "map" $own.resources -}}
{{- range pick $own.resources "requests" "limits" -}}
{{- if kindIs "map" . -}}
{{- $maps = append $maps . -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $map := $maps -}}
{{- range $key, $value := $map -}}
{{- if has (toJson $value) (list "null" `""`) -}}
{{- $_ := unset $map $key -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $own -}}
{{- end -}}

{{/* The chart's probe at `path`, with its `timing`, and what the values have `given` over it. */}}
{{- define "kuik.probe" -}}
{{- $given := .given | default dict -}}
{{- $probe := deepCopy .timing -}}
{{- if not (pick $given "exec" "tcpSocket" "grpc") -}}
{{- $_ := set $probe "httpGet" (merge (dict "path" .path "port" "health") (ternary (dict "host" "127.0.0.1") dict .onLoopback)) -}}
{{- end -}}
{{- mustMergeOverwrite $probe $given | toYaml -}}
{{- end -}}

{{/* The process `name` of the chart `root`, as JSON, with the root's pod settings under its `own`. */}}
{{- define "kuik.process" -}}
{{- $values := .root.Values -}}
{{- $shared := pick $values "image" "imagePullSecrets" "replicas" "verbosity" "resources" "env" "podAnnotations" "podLabels" "podSecurityContext" "securityContext" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "serviceAccount" "dnsPolicy" "dnsConfig" "hostAliases" "extraVolumes" "extraVolumeMounts" -}}
{{- $ofDeployments := ternary dict (pick $values "deploymentStrategy" "readinessProbe" "livenessProbe") (eq .name "proxy") -}}
{{- $own := include "kuik.ownValues" .own | fromJson -}}
{{- $process := mustMergeOverwrite (dict "metricsPort" 8080 "healthPort" 8081) (deepCopy $shared) (deepCopy $ofDeployments) $own -}}
{{- /* A probe has one handler, so a process's own puts out the root's. */ -}}
{{- range $key, $probe := pick $own "readinessProbe" "livenessProbe" -}}
{{- range $handler := list "httpGet" "exec" "tcpSocket" "grpc" -}}
{{- if and (pick $probe "httpGet" "exec" "tcpSocket" "grpc") (not (hasKey $probe $handler)) -}}
{{- $_ := unset (get $process $key) $handler -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if regexMatch "^((quay|docker|ghcr)\\.io/)?enix/kube-image-keeper$" (toString ($process.image).repository) -}}
{{- fail "image.repository names Enix's image, which this chart cannot run: build kuik's, and see docs/migrating.md" -}}
{{- end -}}
{{- if kindIs "invalid" $process.replicas -}}
{{- $_ := set $process "replicas" (ternary 1 2 (eq $values.availability "none")) -}}
{{- end -}}
{{- $_ := set $process "dnsPolicy" ($process.dnsPolicy | default "Default") -}}
{{- if and (eq $process.dnsPolicy "None") (not ($process.dnsConfig).nameservers) -}}
{{- fail "dnsPolicy: None needs dnsConfig.nameservers" -}}
{{- end -}}
{{- $_ := set $process "priorityClassName" ($process.priorityClassName | default (include "kuik.fullname" .root)) -}}
{{- $_ := set $process "nodeSelector" (merge (dict "kubernetes.io/os" "linux") ($process.nodeSelector | default dict)) -}}
{{- $_ := set $process "fullname" (printf "%s-%s" (include "kuik.fullname" .root) .name) -}}
{{- $_ := set $process "account" ($process.serviceAccount.name | default $process.fullname) -}}
{{- $_ := set $process "selector" (set (include "kuik.selectorLabels" .root | fromYaml) "app.kubernetes.io/component" .name) -}}
{{- $_ := set $process "labels" (merge (include "kuik.labels" .root | fromYaml) $process.selector) -}}
{{- $_ := set $process "imageName" (printf "%s:%v" $process.image.repository ($process.image.tag | default .root.Chart.AppVersion)) -}}
{{- toJson $process -}}
{{- end -}}

{{/* The processes that have a ServiceAccount, by name, as JSON. */}}
{{- define "kuik.processes" -}}
{{- $processes := dict -}}
{{- $deployed := dict "reconciler" .Values.reconciler "secret-syncer" .Values.secretSyncer -}}
{{- range $name, $own := pick .Values "webhook" "proxy" -}}
{{- if ternary (ne (toString $own.enabled) "false") $own.enabled (eq $name "webhook") -}}
{{- $_ := set $deployed $name $own -}}
{{- if ne 3 (list (int $own.port) (int $own.metricsPort) (int $own.healthPort) | uniq | len) -}}
{{- fail (printf "%[1]s.port, %[1]s.metricsPort and %[1]s.healthPort must differ: change one" $name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if .Values.bundledRegistry.enabled -}}
{{- $_ := set $deployed "registry" (set (omit .Values.bundledRegistry "port") "port" 5000) -}}
{{- end -}}
{{- range $name, $own := $deployed -}}
{{- $_ := set $processes $name (include "kuik.process" (dict "root" $ "name" $name "own" $own) | fromJson) -}}
{{- end -}}
{{- with $processes.registry -}}
{{- if and .s3 (eq .dnsPolicy "Default") (include "kuik.reachesBucketByService" .) -}}
{{- $_ := set . "dnsPolicy" "ClusterFirst" -}}
{{- end -}}
{{- end -}}
{{- toJson $processes -}}
{{- end -}}

{{/* Not empty if the registry's S3 endpoint or HTTP proxy may name a Service, which distribution finds only by DNS. */}}
{{- define "kuik.reachesBucketByService" -}}
{{- $urls := list .s3.endpoint -}}
{{- range .env -}}
{{- if regexMatch "(?i)^https?_proxy$" .name -}}
{{- $urls = append $urls .value -}}
{{- end -}}
{{- end -}}
{{- range compact $urls -}}
{{- regexFind "^(https?://)?([^/@]*@)?[\\w-]+(\\.[\\w-]+|[\\w.-]+\\.svc(\\.[\\w.-]*)?)?(:\\d+)?/?$" . -}}
{{- end -}}
{{- end -}}

{{/* The metadata of a process's pods, which service meshes are told to leave alone. */}}
{{- define "kuik.podMetadata" -}}
{{- $noSidecars := dict "sidecar.istio.io/inject" "false" "kuma.io/sidecar-injection" "disabled" -}}
labels: {{- merge (deepCopy .selector) (.podLabels | default dict) .labels $noSidecars (dict "kuik.enix.io/own-pod" "true") | toYaml | nindent 2 }}
annotations: {{- merge (.podAnnotations | default dict) (dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false") | toYaml | nindent 2 }}
{{- end -}}

{{/* The fields of a pod's spec that are set, out of some of a process's settings. */}}
{{- define "kuik.podFields" -}}
{{- range $key, $value := . }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Spreads a `process`'s pods as `availability` asks, unless it has constraints of its own. */}}
{{- define "kuik.spread" -}}
{{- if and (not .process.topologySpreadConstraints) (ne .availability "none") }}
topologySpreadConstraints:
- maxSkew: 1
  topologyKey: {{ ternary "topology.kubernetes.io/zone" "kubernetes.io/hostname" (eq .availability "zone") }}
  {{- if eq .availability "pod" }}
  whenUnsatisfiable: ScheduleAnyway
  {{- else }}
  whenUnsatisfiable: DoNotSchedule
  minDomains: 2
  nodeTaintsPolicy: Honor
  {{- end }}
  labelSelector:
    matchLabels: {{- toYaml .process.selector | nindent 6 }}
  matchLabelKeys: [pod-template-hash]
{{- end }}
{{- end -}}

{{/* The name of the claim that the bundled registry stores on. Empty if it has none. */}}
{{- define "kuik.claim" -}}
{{- with .Values.bundledRegistry -}}
{{- if not (or .s3 .storage.ephemeral) -}}
{{- .storage.existingClaim | default (printf "%s-registry" (include "kuik.fullname" $)) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Binds the role `name` of `kind`, in the namespace `in` if there is one, to a process. */}}
{{- define "kuik.binding" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .in }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- toYaml .process.labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ quote .process.account }}, namespace: {{ quote .namespace }}}
{{- end -}}

{{/* Under --reuse-values, Helm takes the defaults of the release's old chart. This fills in what they lack. */}}
{{- define "kuik.fillDefaults" -}}
{{- $defaults := omit (.Files.Get "files/defaults.json" | fromJson) "valuesVersion" -}}
{{- if not .Values.valuesVersion -}}
{{- range $key, $value := mustMergeOverwrite $defaults (deepCopy (omit .Values)) -}}
{{- $_ := set $.Values $key $value -}}
{{- end -}}
{{- else if not (.Values.proxy).healthPort -}}
{{- $_ := set .Values "proxy" (mustMergeOverwrite $defaults.proxy (.Values.proxy | default dict)) -}}
{{- end -}}
{{- $_ := set .Values "bundledRegistry" (mustMergeOverwrite $defaults.bundledRegistry (include "kuik.ownValues" .Values.bundledRegistry | fromJson)) -}}
{{- end -}}
