{{- include "kuik.fillDefaults" . }}
{{- with $registry := (include "kuik.processes" . | fromJson).registry }}
{{- $port := int $.Values.bundledRegistry.port }}
{{- $own := mustMergeOverwrite (pick . "image" "imagePullSecrets") (include "kuik.ownValues" .forwarder | fromJson) }}
{{- with include "kuik.process" (dict "root" $ "name" "forwarder" "own" $own) | fromJson }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .fullname }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  template:
    {{- $_ := set . "podLabels" (merge (dict "kuik.enix.io/bundled-registry" "true") (.podLabels | default dict)) }}
    metadata: {{- include "kuik.podMetadata" . | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      # The kubelet's variable gives the Service's address, with no DNS and no token.
      enableServiceLinks: true
      hostNetwork: true
      dnsPolicy: Default
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      {{- pick . "imagePullSecrets" "priorityClassName" | include "kuik.podFields" | nindent 6 }}
      securityContext: {{- toYaml .podSecurityContext | nindent 8 }}
      containers:
      - name: forwarder
        image: {{ .imageName | quote }}
        imagePullPolicy: {{ .image.pullPolicy }}
        args:
        - forwarder
        - --port={{ $port }}
        - --to=[$({{ $registry.fullname | upper | replace "-" "_" }}_SERVICE_HOST)]:{{ int $registry.port }}
        # Both probes go through the forwarder to the registry, as a pull does.
        readinessProbe:
          httpGet: {scheme: HTTPS, host: 127.0.0.1, port: {{ $port }}, path: /healthz}
          periodSeconds: 5
          timeoutSeconds: 5
        # Only a restart learns that the Service has a new address. After 10 minutes, one causes no back-off.
        livenessProbe:
          httpGet: {scheme: HTTPS, host: 127.0.0.1, port: {{ $port }}, path: /healthz}
          periodSeconds: 60
          timeoutSeconds: 30
          failureThreshold: 12
        resources: {{- toYaml .resources | nindent 10 }}
        securityContext: {{- toYaml .securityContext | nindent 10 }}
---
# kube-proxy can serve a node port on loopback too, so a Service with this one would be sent every node's pulls.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .fullname }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  validations:
  - expression: >-
      !object.spec.?ports.orValue([]).exists(p, p.?nodePort.orValue(0) == {{ $port }})
      || (oldObject != null && oldObject.spec.?ports.orValue([]).exists(p, p.?nodePort.orValue(0) == {{ $port }}))
    message: the node port {{ $port }} is that of kuik's bundled registry. Choose another
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .fullname }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  policyName: {{ .fullname }}
  validationActions: [Deny]
{{- end }}
{{- end }}
