"""HTTP out: the only part of the gateway that imports httpx."""
