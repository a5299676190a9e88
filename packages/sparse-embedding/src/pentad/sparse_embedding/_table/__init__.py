"""A table: its shard in the C++ core, its device tier, initializer and optimizer."""
