"""Keeps the ImageCopy records, which are all that a leader leaves to the next."""
