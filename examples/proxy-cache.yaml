# Every Docker Hub image goes through your proxy cache, and to Docker Hub only when the cache fails.
apiVersion: kuik.enix.io/v1alpha1
kind: ImageAlternative
metadata:
  name: docker-hub-cache
spec:
  rewritePolicy: Always
  alternatives:
  - repositoryGroup: harbor.corp.example/docker-hub
    auth:
      secretRef: {name: cache-reader}
  - repositoryGroup: docker.io
