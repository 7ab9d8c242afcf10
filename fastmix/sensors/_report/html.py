"""Filling a report's template."""

from typing import Any

from fastmix._extras import require
from fastmix.sensors._clock import duration_text, hours_text
from fastmix.sensors._report import days
from fastmix.sensors._totals import Totals

MOST_LISTED = 200


def render(template: str, analysis: Totals, **values: Any) -> str:
    """Return a page, with the values that parts.html needs as well as those given."""
    jinja = require("jinja2", "sensors")
    environment = jinja.Environment(
        loader=jinja.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "duration": duration_text,
        "hours": hours_text,
        "percent": _percent,
        "count": "{:,}".format,
    }
    colors = {n: (255 * rgb).round().astype(int) for n, rgb in days.colors(analysis).items()}
    return environment.get_template(template).render(
        analysis=analysis,
        names=analysis.activity_names,
        colors={number: "#{:02x}{:02x}{:02x}".format(*rgb) for number, rgb in colors.items()},
        by_day=analysis.seconds_by("recording", "day"),
        by_hour=analysis.seconds_by("recording", "day", "hour"),
        most_drawn_days=days.MOST_DAYS,
        most_listed=MOST_LISTED,
        **values,
    )


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
