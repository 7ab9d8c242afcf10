"""The dates of a phyphox export, whose tables count only the seconds that it was running."""

from pathlib import Path

import numpy as np

from fastmix._tables import open_table
from fastmix.routes._geo import Floats
from fastmix.routes._tracks.formats.columns import required_column

CLOCK_FILE = Path("meta", "time.csv")


def unix_seconds(experiment_time: Floats, clock: Path) -> Floats:
    """Date each time from the last start before it, since the count stands still in a pause."""
    table = open_table(clock)
    event = required_column(table, "event", ("event",))
    counted = required_column(table, "count of seconds", ("experiment time",))
    system = required_column(table, "date", ("system time",))
    rows = table.read(text=[event], numbers=[counted, system])
    starts = rows[rows[event].str.upper() == "START"].dropna()
    if not len(starts):
        raise ValueError(f"{clock}: it has no START row to date the experiment by.")
    run = np.searchsorted(starts[counted].to_numpy()[1:], experiment_time, "right")
    return experiment_time + (starts[system] - starts[counted]).to_numpy()[run]
