"""Image references, repository paths, globs and the names of copies."""
