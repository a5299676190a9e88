"""Metrics of semantic segmentation that score each image and class."""
