"""The metrics of the bundled registry."""

from prometheus_client import Counter, Gauge

STORAGE = Gauge(
    "kuik_store_bytes", "The bundled registry's volume: what is used, and what copies can still take.", ["state"]
)
COLLECTIONS = Counter("kuik_store_collections", "Garbage collections of the bundled registry.", ["result"])
