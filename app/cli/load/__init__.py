"""A load generator for any OpenAI endpoint. `engine.run` is the way in from Python."""
