kuik: v1alpha1
type: Cluster
name: eu-1
labels: {region: eu, stage: prod}
clusterID: eu-1
clusterUID: 6f1c2a54-0b7e-4d0a-9c55-3f2f7a1e8b10
---
kuik: v1alpha1
type: Cluster
name: us-1
labels: {region: us, stage: test}
