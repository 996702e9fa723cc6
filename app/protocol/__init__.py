"""What requests, replies and streams mean. Bytes in, values out: no I/O."""
