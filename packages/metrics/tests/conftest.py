"""Puts this folder on the path, so that a test in a subfolder finds its helpers when run alone."""
