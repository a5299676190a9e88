"""Checkpoints of TensorFlow's tables and models, in folders and at URLs."""
