"""Tools for working on kuik."""
