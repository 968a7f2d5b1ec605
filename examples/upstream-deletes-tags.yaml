# Keep a copy of all that runs, for 30 days after its last pod, and hear when an original is gone.
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: keep-what-runs
spec:
  destination:
    path: harbor.corp.example/mirror
    manage:
      auth:
        secretRef: {name: mirror-writer}
    pull:
      auth:
        secretRef: {name: mirror-reader}
  cleanup:
    retention: 720h
---
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMonitor
metadata:
  name: originals
spec: {}
