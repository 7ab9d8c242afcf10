"""What is installed, and what runs."""

import platform

import numpy as np
import scipy
import sklearn

from fastmix._core.threads import thread_count
from fastmix._kernels import AVAILABLE, INSTRUCTION_SET, kernels

__version__ = "0.3.0"


def show_config() -> None:
    """Print the kernels' instruction set, the number of threads and the versions in use."""
    print(
        f"fastmix {__version__}",
        f"instruction set: {INSTRUCTION_SET} ({kernels.N_LANES} lanes of float64)",
        f"available: {', '.join(AVAILABLE)}",
        f"threads: {thread_count()}",
        f"platform: {platform.system()} {platform.machine()}, Python {platform.python_version()}",
        f"numpy {np.__version__}, scipy {scipy.__version__}, scikit-learn {sklearn.__version__}",
        sep="\n",
    )
