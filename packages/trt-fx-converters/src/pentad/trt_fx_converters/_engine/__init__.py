"""Building engines, storing them, and running them on a GPU."""
