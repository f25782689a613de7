"""Reception of frames from the nodes: authentication, clock estimation, synchronization and auto exposure."""
