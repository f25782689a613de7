"""`python -m ninesight_edge` is `ninesight-node`."""

from ninesight_edge.cli import main

main()
