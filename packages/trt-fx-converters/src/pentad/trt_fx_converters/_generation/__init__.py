"""Text generation from a Transformers model, which is imported only when it is needed."""
