"""R's mclust, in a process of its own."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_CHOOSE = """
suppressMessages(library(mclust))
given <- commandArgs(TRUE)
X <- as.matrix(read.table(given[1]))
set.seed(0)
spent <- system.time(table <- mclustBIC(X, G = seq_len(as.integer(given[2])), verbose = FALSE))
cat(sprintf("%.17g", c(sum(spent[1:2]), -max(table, na.rm = TRUE))))
"""


def is_installed():
    if shutil.which("Rscript") is None:
        return False
    return not subprocess.run(["Rscript", "-e", "library(mclust)"], capture_output=True).returncode


def choose(X, most_components):
    """Fit every covariance model and size. Return the CPU seconds, and the lowest BIC."""
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder, "choose.R"), Path(folder, "rows.txt")
        script.write_text(_CHOOSE, encoding="utf-8")
        np.savetxt(rows, X)
        command = ["Rscript", script, rows, str(most_components)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, bic = map(float, printed.split())
    return seconds, bic
