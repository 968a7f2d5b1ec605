kuik: v1alpha1
type: Layer
name: prod
precedence: 10
match:
  labels: {stage: prod}
---
kuik: v1alpha1
type: Values
name: prod
values:
  availability: zone
---
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: main
spec:
  cleanup: {retention: 720h}
