"""Time zones by name."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones


def time_zone(name: str) -> ZoneInfo:
    """Return the time zone called `name`, in any letter case."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        for known in available_timezones():
            if known.casefold() == str(name).strip().replace(" ", "_").casefold():
                return ZoneInfo(known)
        raise ValueError(f"Unknown time zone {name!r}. Use a name such as Europe/Paris.") from None
