"""From the name that a client asked for to the pool that serves it."""
