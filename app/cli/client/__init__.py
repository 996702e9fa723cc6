"""The OpenAI client that `load`, `check` and `chat` share."""
