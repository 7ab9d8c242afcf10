"""Printing results, and writing them into the docs."""

import os
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from threadpoolctl import threadpool_info

import fastmix
from bench import CPU_INFO
from fastmix._core.threads import thread_count
from fastmix._io.atomic import replacing
from fastmix._kernels import INSTRUCTION_SET

ROOT = Path(__file__).resolve().parent.parent
# A run on a forced instruction set has sections of its own in the docs, or none.
FORCED_ISA = os.environ.get("FASTMIX_ISA")
_PAGES = (*ROOT.glob("docs/*.md"), ROOT / "README.md")
_NOTABLE_SPREAD = 0.05


class Table:
    """A Markdown table that prints each row as it is added."""

    def __init__(self, *header, echo=True):
        self._lines, self._echo = [], echo
        self.add(*header)
        self.add(*["---"] * len(header))

    def add(self, *cells):
        self._lines.append("| " + " | ".join(map(str, cells)) + " |")
        if self._echo:
            print(self._lines[-1], flush=True)

    def __str__(self):
        return "\n".join(self._lines)


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{three_figures(seconds / size)} {unit}"
    return f"{three_figures(seconds * 1e9)} ns"


def with_spread(timing):
    spread = f" ± {timing.spread:.0%}" if timing.spread >= _NOTABLE_SPREAD else ""
    return duration(timing.median) + spread


def three_figures(number):
    return (
        f"{number:.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"
    )


def times(ratio):
    return f"{ratio:.0f}×" if ratio >= 100 else f"{ratio:.1f}×"


def conditions(*packages, others=()):
    """Describe the processor, instruction set, threads and versions."""
    # A virtual machine may give only a brand as the name, which the numbers then complete.
    named = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", CPU_INFO)
    processor = named.expand(r"\3 (family \1, model \2)") if named else platform.machine()
    blas = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    versions = []
    for package in ("numpy", *packages):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"no {package}")
    return (
        f"{processor}, {thread_count()} thread{'s' * (thread_count() > 1)}, "
        f"fastmix {fastmix.__version__} on {INSTRUCTION_SET}, "
        f"Python {platform.python_version()}, {', '.join([*versions, *others])}"
        + (f", OpenBLAS kernel {' and '.join(sorted(blas))}." if blas else ".")
    )


def publish(options, section, text):
    """Replace a marked section of the docs, if the run was whole and at full size."""
    if not options.publish:
        return
    section += f"-{FORCED_ISA}" if FORCED_ISA else ""
    start, end = f"<!-- bench:{section} -->", "<!-- /bench -->"
    for page in _PAGES:
        before, found, rest = page.read_text(encoding="utf-8").partition(start)
        if found:
            with replacing(page) as scratch:
                after = rest[rest.index(end) :]
                scratch.write_text(f"{before}{start}\n{text}\n{after}", encoding="utf-8")
            print(f"Wrote '{section}' into {os.path.relpath(page)}.")


def new_figure(**options):
    from matplotlib.figure import Figure

    return Figure(layout="constrained", **options)


def save_chart(figure, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
    print(f"Wrote {os.path.relpath(path)}.")
