# Apply this same resource to every cluster. Blobs are stored once, and each cluster writes and deletes only the tags
# that end in its own ID. So never copy the ConfigMap kuik-cluster-id from one cluster to another.
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata:
  name: fleet
spec:
  rewritePolicy: Always
  destination:
    path: harbor.corp.example/fleet
    manage:
      auth:
        secretRef: {name: fleet-writer}
    pull:
      auth:
        secretRef: {name: fleet-reader}
  cleanup:
    deleteByDigest: false  # True would take the other clusters' tags too.
