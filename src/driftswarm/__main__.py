"""`python -m driftswarm`."""

from driftswarm.cli import main

main()
