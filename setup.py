"""Compile the kernels, once for each instruction set.

FASTMIX_BUILD names the only one to compile, and FASTMIX_SANITIZE=1 selects the checked build that
.ci/sanitize runs.
"""

import importlib.resources
import os
import subprocess
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

WINDOWS = sysconfig.get_platform().startswith("win")
X86 = sysconfig.get_platform().endswith(("x86_64", "amd64"))
SANITIZE = os.environ.get("FASTMIX_SANITIZE") == "1"
# A folder of its own, or a later ordinary build would take the checked modules for up to date.
BUILD = "build/sanitized" if SANITIZE else "build"

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if X86:
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"]
if ONLY := os.environ.get("FASTMIX_BUILD"):
    if ONLY not in INSTRUCTION_SETS:
        raise SystemExit(f"FASTMIX_BUILD must be one of {list(INSTRUCTION_SETS)}, not {ONLY!r}.")
    INSTRUCTION_SETS = {ONLY: INSTRUCTION_SETS[ONLY]}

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
        extra_compile_args=FLAGS + flags,
        extra_link_args=LINK_FLAGS,
    )
    return cythonize(module, build_dir=f"{BUILD}/cython/{name}", compiler_directives=DIRECTIVES)[0]


class ParallelBuild(build_ext):
    """Compile the modules side by side."""

    def finalize_options(self) -> None:
        """Use every core unless told otherwise."""
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()


class WindowsBuild(ParallelBuild):
    """Build with the Clang, linker and headers of the ziglang package, which pip fetches.

    Microsoft's compiler has no vector types, and few users have it. Clang and the linker are
    called directly because ``zig cc`` would first compile a C library of its own, and cannot run
    under Wine. The modules use the C library that Python uses, which is part of Windows.
    """

    def build_extensions(self) -> None:
        """Make the import libraries of Windows's own DLLs, and then the modules."""
        self.ziglang = Path(str(importlib.resources.files("ziglang")))
        self.temp = Path(self.build_temp)
        self.temp.mkdir(parents=True, exist_ok=True)

        mingw = self.ziglang / "lib/libc/mingw"
        self.clang(
            *("-E", "-P", "-w", "-xc", f"-I{mingw / 'def-include'}"),
            *(mingw / "lib-common/ucrtbase.def.in", "-o", self.temp / "ucrtbase.def"),
        )
        # What the C library lacks: the probe that grows the stack a page at a time, and the
        # formatter of Cython's fatal errors.
        (self.temp / "ntdll.def").write_text("LIBRARY ntdll.dll\nEXPORTS __chkstk\n_vsnprintf\n")
        for name in "ucrtbase", "ntdll":
            self.link(f"-def:{self.temp / name}.def", f"-out:{self.temp / name}.lib")
        super().build_extensions()

    def build_extension(self, module: Extension) -> None:
        """Compile and link one module, unless it is up to date."""
        target = Path(self.get_ext_fullpath(module.name))
        if not (self.force or newer_group([*module.sources, *module.depends], target)):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        compiled = self.temp / f"{module.name}.obj"
        self.clang(
            # Python's headers define MS_WIN64 only for Microsoft's compiler.
            *("-DMS_WIN64", "-DNDEBUG", *module.extra_compile_args),
            *(f"-I{folder}" for folder in [*module.include_dirs, *self.include_dirs]),
            *("-isystem", self.ziglang / "lib/include"),
            *("-isystem", self.ziglang / "lib/libc/include/any-windows-any"),
            *("-c", *module.sources, "-o", compiled),
        )
        self.link(
            *("-dll", "-noentry", "-noimplib", f"-out:{target}", compiled),
            *(f"-libpath:{folder}" for folder in self.library_dirs),
            f"python{sysconfig.get_config_var('py_version_nodot')}.lib",
            *(self.temp / "ucrtbase.lib", self.temp / "ntdll.lib"),
            *("-alternatename:___chkstk_ms=__chkstk", "-alternatename:vsnprintf=_vsnprintf"),
        )

    def clang(self, *arguments: str | Path) -> None:
        """Run the compiler, with none of the headers that the machine may have."""
        target = f"--target={'x86_64' if X86 else 'aarch64'}-windows-gnu"
        command = [self.ziglang / "zig.exe", "clang", target, "-nostdinc", "-D_UCRT"]
        subprocess.run([*command, *arguments], check=True)

    def link(self, *arguments: str | Path) -> None:
        """Run the linker."""
        machine = f"-machine:{'x64' if X86 else 'arm64'}"
        command = [self.ziglang / "zig.exe", "lld-link", "-lldmingw", machine]
        subprocess.run([*command, *arguments], check=True)


setup(
    ext_modules=[
        *(extension(name, "kernels.pyx", flags) for name, flags in INSTRUCTION_SETS.items()),
        extension("cpu", "cpu.pyx", []),
    ],
    cmdclass={"build_ext": WindowsBuild if WINDOWS else ParallelBuild},
    options={"build": {"build_base": BUILD}},
)
