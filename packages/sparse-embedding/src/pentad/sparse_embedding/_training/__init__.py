"""From gradients to updated rows, beside a Keras optimizer for the dense variables."""
