"""`kuik prune`: lists last copies and orphans, and asks the reconciler to delete copies."""
