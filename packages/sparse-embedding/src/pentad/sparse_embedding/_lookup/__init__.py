"""From ids to rows: deduplication, the exchange between workers, the gather and pooling."""
