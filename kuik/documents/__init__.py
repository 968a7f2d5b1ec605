"""YAML into types, with line numbers."""
