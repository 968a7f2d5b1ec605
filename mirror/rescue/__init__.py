"""Gives a container that cannot pull its image another source, in place."""
