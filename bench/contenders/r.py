"""A package of R, in a process of its own."""

import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from bench.timing import Run

# A quick call is made again, since R loads and compiles functions at their first use.
_PROGRAM = """
suppressMessages(library({package}))
rows <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE)
for (attempt in 1:2) {{
    set.seed(0)
    seconds <- sum(system.time(value <- {call})[1:2])
    if (seconds > 2) break
}}
cat(sprintf("%.17g", c(seconds, value)))
"""


class RCall:
    """A job that times `call`, an expression for the log-likelihood of a fit to `rows`."""

    def __init__(self, package, call, rows):
        self._program, self._rows = _PROGRAM.format(package=package, call=call), rows
        self.version = version(package)

    def __call__(self):
        with tempfile.TemporaryDirectory() as folder:
            program, rows = Path(folder, "fit.R"), Path(folder, "rows.csv")
            program.write_text(self._program, encoding="utf-8")
            self._rows.to_csv(rows, index=False)
            done = _run(program, rows)
        if done.returncode:
            raise RuntimeError(done.stderr.strip())
        seconds, self.log_likelihood = map(float, done.stdout.split())
        return Run([seconds], {})


def read_table(package, name):
    """Return a table that comes with a package."""
    version(package)
    program = f"suppressMessages(library({package})); suppressWarnings(data({name}))"
    done = _run("-e", f"{program}; write.csv({name}, row.names = FALSE)")
    return pd.read_csv(io.StringIO(done.stdout))


def version(package):
    """Return the package's version, or raise ImportError."""
    done = shutil.which("Rscript") and _run("-e", f"cat(format(packageVersion('{package}')))")
    if not done or done.returncode:
        raise ImportError(f"no R package {package}")
    return done.stdout


def _run(*arguments):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(["Rscript", *arguments], capture_output=True, text=True, env=one_thread)
