"""`ninesight demo`: trains on simulated takes, then runs the daemon and ten nodes on a simulated stream."""

FPS = 15  # half the usual rate, which halves the first run's duration and the cache's size
