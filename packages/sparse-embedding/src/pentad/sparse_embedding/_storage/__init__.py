"""Checkpoints in folders, for both front ends: their files, manifest, saving and loading."""
