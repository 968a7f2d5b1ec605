# The vendor's charts still name its old registry. Pods get the new one without waiting for the old.
apiVersion: kuik.enix.io/v1alpha1
kind: ImageAlternative
metadata:
  name: vendor
spec:
  alternatives:
  - repositoryGroup: registry.vendor.example/products
  - repositoryGroup: old.vendor.example
    unavailable: true
