"""`kuik drill`: proves with real pods that an outage would be survived."""
