apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: main
spec:
  destination:
    path: "harbor.{{ labels.region }}.corp.example/mirror"
    manage: {auth: {secretRef: {name: mirror-writer}}}
