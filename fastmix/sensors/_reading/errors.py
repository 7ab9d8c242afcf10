"""Refusals that a folder's other files can make harmless."""


class NotAccelerometerError(ValueError):
    """No acceleration was found in the file, though the right options might find it."""


class OtherDataError(NotAccelerometerError):
    """The file is known to hold something else, such as another sensor's signal."""
