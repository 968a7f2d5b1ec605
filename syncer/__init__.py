"""The secret syncer process."""
