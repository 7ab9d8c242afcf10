"""What every picture of the reports shares."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastmix import plot
from fastmix._core.threads import parallel_map
from fastmix._extras import require
from fastmix._progress import progress_bar

WIDE, NARROW = 10.0, 4.4  # inches

Plan = dict[str, Callable[[], Any]]  # For each picture's name, what draws its figure.

_DPI = 150
_LABELS = (0.8, 0.6)  # The inches of a figure's width and height that its labels usually take.
# The room left, below, right and above. Cutting off what is unused takes a third of the time
# that a layout engine would, which draws everything twice more.
_MARGINS = (2.6, 1.7, 0.9, 0.5)
_LEGEND_ROW = 0.2
_STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_LONGEST_NAME = 26


def draw_all(plan: Plan, progress: bool) -> dict[str, str]:
    """Return each picture as a PNG that a page can embed."""
    with _drawing():
        images = [_pixels(draw()) for draw in progress_bar(plan.values(), "Drawing", show=progress)]
    return dict(zip(plan, parallel_map(_data_uri, images), strict=True))


def new_figure(width: float, height: float) -> Any:
    """Return a figure that pyplot does not know of, so that no window opens."""
    left, bottom, right, top = _MARGINS
    whole = (left + width - _LABELS[0] + right, bottom + height - _LABELS[1] + top)
    figure = require("matplotlib.figure", "sensors").Figure(whole, _DPI)
    figure.subplots_adjust(
        left / whole[0], bottom / whole[1], 1 - right / whole[0], 1 - top / whole[1], hspace=0.12
    )
    return figure


def add_legend(
    ax: Any, colors: Mapping[int, Any], names: Mapping[int, str], n_columns: int
) -> None:
    """Name the colours above a figure's only axes."""
    figure, patch = ax.figure, require("matplotlib.patches", "sensors").Patch
    old = figure.get_figheight()
    new = old + _LEGEND_ROW * np.ceil(len(names) / n_columns)
    figure.set_figheight(new)
    margins = figure.subplotpars
    figure.subplots_adjust(bottom=margins.bottom * old / new, top=margins.top * old / new)
    ax.legend(
        [patch(color=colors[state]) for state in names],
        [plot.literal(short(name, 18)) for name in names.values()],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=n_columns,
        frameon=False,
    )


def name_rows(ax: Any, names: Sequence[str], size: float) -> None:
    """Name the rows of a picture. Ticks would take several times as long to draw."""
    ax.set_yticks([])
    for row, name in enumerate(names):
        ax.text(
            -0.015,
            row,
            name,
            ha="right",
            va="center",
            size=size,
            transform=ax.get_yaxis_transform(),
        )


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """Return a name on one line, with its middle cut out if it is long."""
    name = " ".join(name.split())
    half = longest // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[1 - half :]}"


@contextmanager
def _drawing() -> Iterator[None]:
    """Draw in the report's own style, whatever the user's settings."""
    style = require("matplotlib.style", "sensors")
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The tables show in full any name that the pictures' font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _pixels(figure: Any) -> Any:
    """Return the part of a figure that is drawn on, with a narrow white border."""
    canvas = require("matplotlib.backends.backend_agg", "sensors").FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())
    is_drawn = pixels.view(np.uint32)[..., 0] != 0xFFFFFFFF
    rows, columns = (np.flatnonzero(is_drawn.any(axis=axis)) for axis in (1, 0))
    return pixels[
        max(rows[0] - 6, 0) : rows[-1] + 7, max(columns[0] - 6, 0) : columns[-1] + 7
    ].copy()


def _data_uri(pixels: Any) -> str:
    png = io.BytesIO()
    image = require("PIL.Image", "sensors").fromarray(pixels).convert("RGB")
    image.save(png, "png", compress_level=2)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
