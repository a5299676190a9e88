"""The errors that Python has no class for. TensorFlow's front end raises its own in their place."""


class FullError(RuntimeError):
    """A table or a disk is full, or an allocation failed. The call that met it changed nothing."""


class DamagedError(RuntimeError):
    """A checkpoint is damaged. No table has changed."""
