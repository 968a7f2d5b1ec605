apiVersion: v2
name: kube-image-keeper
description: Keeps pods starting when a registry is down, rate-limits, or has deleted a tag
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [registry, mirror, images, availability]
