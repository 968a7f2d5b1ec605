"""Decisions about a copy: its record, its verdict, what to copy from where, and when it may go. No I/O happens here."""
