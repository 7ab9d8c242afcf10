"""Run the tutorials, and rewrite the results and the plots that they show.

A block of text that directly follows a block of Python holds what that code prints. A plot that
the code saves as ``name.png`` is shown as ``images/name.png``.
"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent
STEP = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)


def with_results(page: Path) -> str:
    """Run a page's code in the current folder, and return its text with what each block prints."""
    text, variables = page.read_text("utf-8"), {"__name__": "__main__"}

    def run(step: re.Match[str]) -> str:
        earlier_lines = "\n" * text.count("\n", 0, step.start(1))  # for tracebacks
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(earlier_lines + step[1], page, "exec"), variables)
        result = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return f"```python\n{step[1]}```\n" + (f"\n```text\n{result}```\n" if result else "")

    return STEP.sub(run, text)


if __name__ == "__main__":
    for page in FOLDER.glob("*.md"):
        # Windows cannot delete a file that a tutorial has mapped.
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with scratch, contextlib.chdir(scratch.name):
            page.write_text(with_results(page), "utf-8")
            for image in Path().glob("*.png"):
                shutil.copy(image, FOLDER / "images")
