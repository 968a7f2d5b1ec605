"""Pull Secrets and the order in which credentials are tried."""
