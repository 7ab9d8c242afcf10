"""What every picture of the report shares."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastmix._extras import require

WIDE, NARROW = 10.0, 4.4  # inches
AXIS_GREYS = ("0.05", "0.35", "0.6")

_STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_LONGEST_NAME = 26


@contextmanager
def drawing() -> Iterator[None]:
    """Draw in the report's own style, whatever the user's settings."""
    style = require("matplotlib.style", "sensors")
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The tables show in full any name that the pictures' font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_figure(width: float, height: float) -> Any:
    """Return a figure that pyplot does not know of, so that no window opens."""
    return require("matplotlib.figure", "sensors").Figure((width, height), layout="constrained")


def data_uri(figure: Any) -> str:
    """Return a figure as a PNG that a page can embed."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """Return a name on one line, with its middle cut out if it is long."""
    name = " ".join(name.split())
    half = longest // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[1 - half :]}"
