"""The Kubernetes API: informers, Secrets, Leases and events."""
