"""Reading a table's rows as samples in m/s²."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmix._io.long_arrays import pieces
from fastmix._tables import Columns, Table
from fastmix._tables.cells import time_unit
from fastmix.sensors._reading import idle, mending
from fastmix.sensors._reading.labels import one_spelling
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._reading.tables import columns, times, units
from fastmix.sensors._reading.tables.sensor_logger import Metadata
from fastmix.sensors._reading.tables.signal_table import SignalTable
from fastmix.sensors._recording import Floats, Source


def read_rows(signal: SignalTable, metadata: Metadata, options: Options) -> Samples:
    """Return a table's samples: complete, in order, without filler and in m/s²."""
    table, axes = signal.table, signal.axes
    when = times.time_column(signal, options)
    label = _label_column(table, options)
    used = [column for column in (when, *axes.columns, label) if column]
    if len(set(used)) < len(used):
        raise ValueError(f"{table.name}: one column is named for two purposes.")
    origins = columns.find_origins(table, axes, when)
    found = table.read_arrays(
        times=[when] if when else [],
        numbers=[*axes.columns, *axes.gravity_columns],
        text=list(dict.fromkeys([label, *origins] if label else origins)),
        timezone=options.timezone,
        time_unit=options.time_unit,
        date_order=signal.date_order,
        progress=options.progress,
    )
    rate = signal.rate or options.rate
    time = found.times[when] if when else times.even_times(found.lines, rate or 1.0)
    source = _describe_source(found, axes.columns, label)
    samples = Samples(table.name, time, found.numbers, source, text=found.text, lines=found.lines)
    if when and options.rate:
        samples.note(f"Its times come from the column {when!r}, not from the rate that was given.")
    if axes.gravity_columns:
        units.add_gravity(samples, signal, metadata, options)

    mending.put_in_order(samples)
    for column in origins:
        mending.refuse_if_interleaved(samples, column)
    if when:
        is_bare = found.clocks[when].kind == "number" and not time_unit(options.time_unit or when)
        if signal.rate and is_bare:
            times.scale_ticks(samples, signal.rate)
        mending.spread_rounded_times(samples)
        times.place_column(samples, options.time_unit or when, found.clocks[when], options.zone)
        if samples.epoch is None:
            times.place_elapsed_times(samples, table, when, options.timezone or metadata.timezone)
    else:
        times.place_even_times(samples, signal, options)

    units.apply_counts(samples, signal, options)
    idle.drop_repeats(samples)
    if not axes.gravity_columns:
        units.convert_unit(samples, signal, metadata, options)
    if samples.has_gravity:
        idle.drop_zeros(samples)
    if label:
        samples.labels = _label_array(samples.text[label])
    return samples


def _label_column(table: Table, options: Options) -> str | None:
    if options.label_column:
        return columns.named_column(table, options.label_column)
    return columns.find_label(table) if options.labels == "auto" else None


def _describe_source(found: Columns, axes: list[str], label: str | None) -> Source:
    def n_missing(values: Floats) -> int:
        return sum(int(np.isnan(values[rows]).sum()) for rows in pieces(values))

    used = [(heading, "time", n_missing(values)) for heading, values in found.times.items()]
    used += [(heading, "number", n_missing(found.numbers[:, i])) for i, heading in enumerate(axes)]
    if label:
        used.append((label, "text", int((found.text[label] == "").sum())))
    return Source(columns=used, n_rows=len(found.numbers))


def _label_array(cells: Any) -> NDArray[np.object_] | None:
    names = np.array(one_spelling(cells.categories), object)
    if not any(names):
        return None
    labels = np.empty(len(cells), object)
    for rows in pieces(labels):
        labels[rows] = names[cells.codes[rows]]
    return labels
