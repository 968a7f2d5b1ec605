# When Docker Hub is down or has no pull left for you, official images come from its public copies.
apiVersion: kuik.enix.io/v1alpha1
kind: ImageAlternative
metadata:
  name: docker-official-images
spec:
  alternatives:
  - repositoryGroup: docker.io/library
  - repositoryGroup: public.ecr.aws/docker/library
  - repositoryGroup: mirror.gcr.io/library
