"""Which workers there are, and whether they are well: their sources, probes and health checks."""
