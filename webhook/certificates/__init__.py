"""The serving certificate: from a folder, or kept by the webhook itself."""
