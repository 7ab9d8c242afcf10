"""Refusing a table that holds the fixes of several travellers."""

from typing import TYPE_CHECKING

import numpy as np

from fastmix._tables import Table
from fastmix._tables.sources import naming_beings, naming_things, separates_sources
from fastmix.routes._geo import Floats, to_points
from fastmix.routes._tracks.formats.columns import Columns
from fastmix.routes._trip import is_in_range

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_DRIFT = 50.0  # Metres that a receiver at rest may wander from one fix to the next.
_FASTEST_SHUTTLE = 100.0  # In m/s. Nobody goes to and fro at this speed.
_FEWEST_RETURNS, _LEAST_RETURNING_SHARE = 10, 0.15


def check_one_traveller(table: Table, rows: "DataFrame", columns: Columns) -> None:
    """Refuse `rows` if a column's heading, or the positions, show several travellers."""
    rows = rows[is_in_range(*rows[[columns.time, columns.lat, columns.lon]].to_numpy().T)]
    spare = [column for column in table.columns if column not in columns]
    beings, things = naming_beings(spare), naming_things(spare)
    trips = rows[columns.trip].cat.codes.to_numpy() if columns.trip else np.zeros(len(rows))
    order = np.lexsort((rows[columns.time], trips))
    rows, trips = rows.iloc[order], trips[order]
    points = to_points(rows[columns.lat].to_numpy(), rows[columns.lon].to_numpy())
    # Reading cells as text is slow, so other columns are searched only for a reason.
    searched = spare if _goes_to_and_fro(points, trips, _DRIFT) else []
    wanted = list(dict.fromkeys([*beings, *things, *searched]))
    cells = table.read(text=wanted).loc[rows.index] if wanted else {}
    for column in wanted:
        ids = cells[column].mask(cells[column] == "")
        if (
            (column in beings and ids.nunique() > 1)
            or (column in things and _are_in_use_together(ids, trips, rows[columns.time]))
            or (column in searched and separates_sources(cells[column], points))
        ):
            raise ValueError(
                f"column {column!r} shows several travellers. Give each their own file or, if "
                "they are one, remove that column."
            )
    reach = _DRIFT + _FASTEST_SHUTTLE * np.diff(rows[columns.time])
    if _goes_to_and_fro(points, trips, reach):
        raise ValueError(
            "its fixes jump to and fro, as those of several travellers would. Give each their own "
            "file."
        )


def _goes_to_and_fro(points: Floats, trips: np.ndarray, reach: float | Floats) -> bool:
    """Tell whether trips often jump beyond `reach` and then back, as the fixes of a group do."""
    steps = np.diff(points, axis=0)
    jumps = steps[(np.diff(trips) == 0) & (np.linalg.norm(steps, axis=1) > reach)]
    returns = np.count_nonzero(np.sum(jumps[1:] * jumps[:-1], axis=1) < 0)
    return bool(returns >= max(_FEWEST_RETURNS, _LEAST_RETURNING_SHARE * len(steps)))


def _are_in_use_together(ids: "Series", trips: np.ndarray, seconds: "Series") -> bool:
    """Tell whether devices or vehicles share a trip or a time. One person may use each in turn."""
    by_trip = ids.groupby(trips)
    if (by_trip.nunique() > 1).any():
        return True
    spans = seconds.groupby(trips).agg(["min", "max"]).assign(id=by_trip.first())
    spans = spans.dropna().sort_values("min")
    starts, ends, names = (spans[part].to_numpy() for part in ("min", "max", "id"))
    return bool(np.any((starts[1:] < ends[:-1]) & (names[1:] != names[:-1])))
