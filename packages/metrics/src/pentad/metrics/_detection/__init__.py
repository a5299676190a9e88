"""Metrics of object detection, and of instance and panoptic segmentation."""
