"""Speech enhancement and source separation."""
