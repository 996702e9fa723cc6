"""Requests out: a client for each worker, its transports, and what its errors mean."""
