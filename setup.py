"""Compile the kernels, once for each instruction set.

FASTMIX_SANITIZE=1 selects the checked build that .ci/sanitize runs.
"""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MSVC = sysconfig.get_platform().startswith("win")
X86 = sysconfig.get_platform().endswith("x86_64")
SANITIZE = os.environ.get("FASTMIX_SANITIZE") == "1"
# A folder of its own, or a later ordinary build would take the checked modules for up to date.
BUILD = "build/sanitized" if SANITIZE else "build"

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if X86:
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"]

# Never -ffast-math or -march=native: the kernels rely on IEEE infinities, and wheels travel.
FLAGS = ["-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"]
LINK_FLAGS: list[str] = []
if SANITIZE:
    LINK_FLAGS += ["-fsanitize=address,undefined,float-cast-overflow"]
    FLAGS += [*LINK_FLAGS, "-fno-sanitize-recover=all", "-fno-omit-frame-pointer", "-O1", "-g1"]
else:
    # Kernels are specialised by inlining calls that have constant sizes.
    FLAGS += ["-O3", "-g0", "-DCYTHON_INLINE=inline __attribute__((always_inline))"]

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "initializedcheck": SANITIZE,
    "cdivision": True,
    "auto_pickle": False,
}


def extension(name: str, source: str, flags: list[str]) -> Extension:
    """Translate `source` into the C of the module ``fastmix._kernels.<name>``."""
    module = Extension(
        f"fastmix._kernels.{name}",
        [f"src_cython/{source}"],
        include_dirs=["src_cython"],
        depends=[str(path) for path in Path("src_cython").rglob("*.*")],
        extra_compile_args=[] if MSVC else FLAGS + flags,
        extra_link_args=LINK_FLAGS,
    )
    return cythonize(module, build_dir=f"{BUILD}/cython/{name}", compiler_directives=DIRECTIVES)[0]


class ParallelBuild(build_ext):
    """Compile the modules side by side."""

    def finalize_options(self) -> None:
        """Use every core unless told otherwise."""
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()


setup(
    ext_modules=[
        *(extension(name, "kernels.pyx", flags) for name, flags in INSTRUCTION_SETS.items()),
        extension("cpu", "cpu.pyx", []),
    ],
    cmdclass={"build_ext": ParallelBuild},
    options={"build": {"build_base": BUILD}},
)
