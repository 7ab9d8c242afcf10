"""Reading files as recordings.

`members` lists what is at a path and `exports` picks the accelerometers among it. `tables` and
`devices` read their samples, `mending` and `idle` clean them, and `recordings` joins the steps.
"""

from fastmix.sensors._reading.recordings import read_recordings

__all__ = ["read_recordings"]
