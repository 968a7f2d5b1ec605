"""Probing images and picking the one to use."""
