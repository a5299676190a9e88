"""The Keras layer and callbacks."""
