"""The losses over a softmax of the classes."""
