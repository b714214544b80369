"""Runs the Python blocks of each page: in order, as one script, in an empty folder, on the CPU.

The C++ blocks are fragments, and are only compiled.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```python[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def script_of(page):
    """The page with all but its Python blanked, so that a traceback gives the page's line."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script


PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
SCRIPTS = {str(page.relative_to(ROOT)): script_of(page.read_text("utf-8")) for page in PAGES}


def test_blocks_keep_their_lines_and_other_languages_are_dropped():
    page = "# Title\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert script_of(page) == "\n\na = 1\n\n\n\n\n\n\nb = a\n"


@pytest.mark.parametrize("name", [name for name, script in SCRIPTS.items() if script])
def test_examples_run(name, tmp_path):
    script = tmp_path / "page_examples.py"
    script.write_text(SCRIPTS[name], "utf-8")
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": search_path}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"line numbers are those of {name}:\n{done.stderr}"


CPP_BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.MULTILINE | re.DOTALL)
CPP_NAMES = """
#include <voxlace/voxlace.h>
using namespace voxlace;
extern Context ctx;
extern Model model;
extern CSR matrix;
extern Array b, d, dl, du, indices, indptr, values, x;
extern std::filesystem::path input, output;
"""


def test_cpp_examples_compile(tmp_path):
    blocks = [block for page in PAGES for block in CPP_BLOCK.findall(page.read_text("utf-8"))]
    assert blocks
    # A header that a block includes is in already, and so adds nothing inside a function.
    functions = (f"void example{i}() {{\n{block}}}\n" for i, block in enumerate(blocks))
    source = tmp_path / "examples.cpp"
    source.write_text(CPP_NAMES + "".join(functions), "utf-8")
    compiler = os.environ.get("CXX", "c++")
    command = [compiler, "-std=c++20", "-fsyntax-only", "-I", ROOT / "include", source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
