"""Agreement of two clusterings, and association of two nominal variables."""
