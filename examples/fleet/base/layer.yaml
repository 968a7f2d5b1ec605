kuik: v1alpha1
type: Layer
name: base
precedence: 0
---
kuik: v1alpha1
type: Values
name: pace
values:
  availability: none
  config:
    registries:
      docker.io:
        copy: {interval: 10m}
