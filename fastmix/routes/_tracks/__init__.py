"""Reading trips from the files of loggers, watches and apps."""

from fastmix.routes._tracks.reading import read_trips

__all__ = ["read_trips"]
