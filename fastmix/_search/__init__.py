"""The search for the best fit, which serves every model. `plan` states it, and docs/search.md.

Every start and move is an assignment of rows to states, which one M-step turns into parameters. So
a family takes part through `summarise`, and improves its starts by overriding `features` or
`symbols`. One whose likelihood is unbounded has a `guard`. A structure needs `summarise`,
`posteriors` and `agreement`. All of these are in ``fastmix/_core/parts.py``.
"""

from fastmix._search.plan import search
from fastmix._search.settings import LIKELIHOOD, REPAIR, THOROUGH, Effort, Incumbent, Task, Watcher

__all__ = ["LIKELIHOOD", "REPAIR", "THOROUGH", "Effort", "Incumbent", "Task", "Watcher", "search"]
