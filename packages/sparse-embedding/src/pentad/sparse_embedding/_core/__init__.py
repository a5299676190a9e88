"""What needs no framework: argument checks, settings, warnings and the C interface."""
