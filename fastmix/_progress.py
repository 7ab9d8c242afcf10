"""Progress bars."""

from collections.abc import Iterable
from typing import TypeVar

from fastmix._extras import require

Item = TypeVar("Item")


def progress_bar(
    items: Iterable[Item], label: str, *, show: bool, total: int | None = None
) -> Iterable[Item]:
    """Return `items`, with a bar on standard error if `show` is true."""
    if not show:
        return items
    return require("tqdm.auto", "progress").tqdm(items, desc=label, total=total, leave=False)
