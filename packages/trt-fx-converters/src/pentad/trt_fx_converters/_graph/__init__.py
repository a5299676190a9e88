"""From a model to a functional ATen graph. Nothing here imports TensorRT."""
