"""Models that run partly as engines and partly in torch."""
