"""Answers "will this work?" for a worker, a gateway or the configured fleet."""
