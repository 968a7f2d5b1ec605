"""Logging, health and metrics endpoints, clocks and task supervision."""
