"""Tidegate: an OpenAI-compatible gateway for self-hosted LLM servers."""
