"""The bundled registry: its door, its collector, and the forwarder on each node."""
