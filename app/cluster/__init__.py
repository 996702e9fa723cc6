"""Slots, limits and stored responses, shared between replicas. The only importer of Redis."""
