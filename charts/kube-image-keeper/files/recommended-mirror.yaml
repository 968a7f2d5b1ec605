apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: prod
spec:
  destination:
    path: harbor.corp.example/mirror
    manage: {auth: {secretRef: {name: mirror-writer}}}
    pull: {auth: {secretRef: {name: mirror-reader}}}
