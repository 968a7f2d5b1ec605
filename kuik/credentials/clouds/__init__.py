"""Turns a workload identity into a registry login. Each cloud's library is an extra, imported on first use."""
