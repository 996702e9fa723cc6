"""Requests in: the HTTP routes, the admin API and the console."""
