"""The end of ``fastmix run --compare``, which runs as a process of its own, without the patch."""

import io
import logging
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from fastmix._patching.comparison import records
from fastmix.cli import printable


def report(folder: Path) -> None:
    """Repeat the folder's fits with the peers, and print the table to standard error."""
    fits = records.load_fits(folder)
    if not fits:
        _say("fastmix: there is nothing to compare. The program fitted no model that a peer has.")
        return
    from fastmix._patching.comparison import replay, table

    _say("fastmix: repeating the program's fits with the peers. Ctrl-C shows those done so far.")
    warnings.simplefilter("ignore")
    logging.disable()
    comparisons = []
    try:
        for fit in fits:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                comparisons.append(replay.compare(fit, folder))
    except KeyboardInterrupt:
        rest = fits[len(comparisons) :]
        comparisons += [replay.Comparison(fit, obstacle="interrupted") for fit in rest]
    for line in table.lines(comparisons):
        _say(line)


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


if __name__ == "__main__":
    report(Path(sys.argv[1]))
