"""The losses that take each class as a question of its own."""
