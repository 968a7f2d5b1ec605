"""Status, metrics and events."""
