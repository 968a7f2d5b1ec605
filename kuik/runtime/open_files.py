"""How many files a process may have open."""

import resource


def raise_file_limit() -> None:
    """Raises the soft limit to the hard one. Runtimes may leave it at 1,024, which one busy namespace could use up."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
