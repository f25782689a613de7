"""The headless service: recognition from live nodes, its health, and its outputs."""
