"""Rations the background reads of each source registry."""
