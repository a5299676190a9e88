"""The workers that a table is sharded over, and their collectives."""
