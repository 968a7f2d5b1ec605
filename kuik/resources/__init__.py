"""The three custom resources, their status and their CRDs."""
