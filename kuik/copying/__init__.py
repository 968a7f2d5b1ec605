"""Asks sources and fills destinations as `kuik.copies` decides, for the reconciler and the commands alike."""
