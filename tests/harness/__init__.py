"""A real gateway and scriptable workers, on loopback sockets, in the test's own event loop."""
