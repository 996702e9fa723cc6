"""uvicorn: running it, and all that reaches into it. That is why its minor version is pinned."""
