"""Run the command line as ``python -m fastmix``."""

import sys

from fastmix.cli import main

sys.exit(main())
