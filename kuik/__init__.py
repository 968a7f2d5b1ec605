"""What kuik's processes share, and its command line."""

__version__ = "0.1.0"
