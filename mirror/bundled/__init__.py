"""What the reconciler does for the bundled registry."""
