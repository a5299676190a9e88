"""Running means, sums and extremes of any values."""
