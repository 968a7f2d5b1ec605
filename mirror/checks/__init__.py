"""The background checks of a mirror: what it asks its sources, and when."""
