"""What needs no framework: argument checks, settings and checkpoint manifests."""
