# Some operators restart a pod whose image differs from their own spec. Leave their pods alone, and still keep a copy
# of their images with a second mirror that never routes.
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: routed
spec:
  podSelector:
    matchExpressions:
    - {key: app.kubernetes.io/managed-by, operator: NotIn, values: [strict-operator]}
  destination:
    path: harbor.corp.example/mirror
    manage:
      auth:
        secretRef: {name: mirror-writer}
---
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: copied-only
spec:
  rewritePolicy: None
  podSelector:
    matchLabels: {app.kubernetes.io/managed-by: strict-operator}
  destination:
    path: harbor.corp.example/mirror
    manage:
      auth:
        secretRef: {name: mirror-writer}
