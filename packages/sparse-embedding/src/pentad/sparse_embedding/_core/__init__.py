"""What needs no framework: argument checks, settings, warnings and checkpoints' folders."""
