"""What a mirror wants, what it may delete, and the arithmetic of pacing."""
