"""The global config file."""
