"""The search for the best fit, which serves every model. docs/search.md describes its steps.

Call `search` if `is_worthwhile`, and otherwise run plain EM. Every start and move is an
assignment of rows to states, which one M-step turns into parameters. So a family takes part
through `summarise`, and improves its starts by overriding `features` or `symbols`. One whose
likelihood is unbounded also overrides `guards`, `fewest_rows` and `unearned`. A structure needs
`summarise`, `posteriors` and `agreement`. All of these are in ``fastmix/_core/parts.py``.
"""

from fastmix._search.ascent import Ascent, Rules
from fastmix._search.plan import Found, is_worthwhile, row_weight, search

__all__ = ["Ascent", "Found", "Rules", "is_worthwhile", "row_weight", "search"]
