"""The two ends of a copy, each opened with its credentials, for the reconciler and the commands alike."""
