"""The losses that take a linear layer's operands, and never hold all of its logits."""
