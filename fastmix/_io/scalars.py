"""The values other than numbers and text that a table's categories can be, as plain parts."""

import datetime
import decimal
from typing import Any

from fastmix._extras import require


def parts_of(value: Any) -> list[Any] | None:
    """Return the name of the value's type and what it is made from, or None for another type."""
    kind = type(value)
    match kind.__module__.partition(".")[0], kind.__name__:
        case ("datetime", "date" | "datetime" | "time") | ("pandas", "Timestamp" | "Timedelta"):
            return [kind.__name__, value.isoformat()]
        case "datetime", "timedelta":
            return ["timedelta", value.days, value.seconds, value.microseconds]
        case "decimal", "Decimal":
            return ["Decimal", str(value)]
        case "builtins", "bytes":
            return ["bytes", value.hex()]
        case "pandas", "Interval":
            return ["Interval", value.left, value.right, value.closed]
        case "pandas", "Period":
            return ["Period", value.ordinal, value.freqstr]
    return None


def from_parts(parts: list[Any]) -> Any:
    """Return the value that `parts_of` took apart."""
    match parts:
        case ["date" | "datetime" | "time" as name, str(text)]:
            return getattr(datetime, name).fromisoformat(text)
        case ["timedelta", int(days), int(seconds), int(microseconds)]:
            return datetime.timedelta(days, seconds, microseconds)
        case ["Decimal", str(text)]:
            return decimal.Decimal(text)
        case ["bytes", str(text)]:
            return bytes.fromhex(text)
        case ["Timestamp" | "Timedelta" as name, str(text)]:
            return getattr(require("pandas", "reports"), name)(text)
        case ["Interval", left, right, str(closed)]:
            return require("pandas", "reports").Interval(left, right, closed)
        case ["Period", int(ordinal), str(frequency)]:
            return require("pandas", "reports").Period(ordinal=ordinal, freq=frequency)
    raise ValueError("its header holds an unknown kind of value")
