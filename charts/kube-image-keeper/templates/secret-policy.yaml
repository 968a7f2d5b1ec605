{{- include "kuik.fillDefaults" . }}
{{- $syncer := get (include "kuik.processes" . | fromJson) "secret-syncer" }}
{{- $isSyncer := printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace $syncer.account }}
{{- $isReserved := printf "(object.metadata.name.startsWith('kuik-inject-') || (request.namespace == '%s' && object.metadata.name.startsWith('kuik-provider-')))" .Release.Namespace }}
# RBAC cannot limit the syncer's writes by name or type, and a patch returns the Secret that it touched.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $syncer.fullname }}
  labels: {{- toYaml $syncer.labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}
  matchConditions:
  - name: the-syncer-or-its-names
    expression: {{ printf "%s || %s" $isSyncer $isReserved | quote }}
  variables:
  - name: isSyncer
    expression: {{ quote $isSyncer }}
  - name: changesNothing
    expression: >-
      request.operation == 'UPDATE' && object.?data == oldObject.?data && object.?immutable == oldObject.?immutable
      && object.metadata.?labels == oldObject.metadata.?labels
      && object.metadata.?annotations == oldObject.metadata.?annotations
      && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
  - name: isGarbageCollector
    expression: >-
      request.operation == 'UPDATE' && request.userInfo.username in
      ['system:serviceaccount:kube-system:generic-garbage-collector', 'system:kube-controller-manager']
  validations:
  - expression: >-
      !variables.isSyncer || ({{ $isReserved }} && object.type == 'kubernetes.io/dockerconfigjson'
      && object.metadata.?labels['app.kubernetes.io/managed-by'].orValue('') == 'kuik-secret-syncer')
    message: kuik's secret syncer may write only its own labelled kubernetes.io/dockerconfigjson Secrets, named kuik-inject-*
    reason: Forbidden
  - expression: variables.isSyncer || variables.changesNothing || variables.isGarbageCollector
    message: Secrets of this name are written by kuik's secret syncer only. Change the source Secret, or choose another name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $syncer.fullname }}
  labels: {{- toYaml $syncer.labels | nindent 4 }}
spec:
  policyName: {{ $syncer.fullname }}
  validationActions: [Deny]
