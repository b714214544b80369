"""The C++ sources include one another only in the direction that docs/architecture.md gives."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TABLE = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n\n")[2]
FROM_THE_TOP = re.findall(r"`src/(\w+)`", TABLE)
FOLDERS = sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


def folders_included(root):
    """Yields each source under `root` with each folder of src that it includes from."""
    for path in root.rglob("*.*"):
        for folder in re.findall(r'^\s*#\s*include ["<]([\w.]+)/', path.read_text(), re.MULTILINE):
            if folder in (*FOLDERS, ".."):
                yield str(path.relative_to(ROOT)), folder


def test_the_table_of_layers_lists_every_folder():
    assert sorted(FROM_THE_TOP) == FOLDERS


@pytest.mark.parametrize("folder", FROM_THE_TOP)
def test_a_folder_includes_none_above_it(folder):
    allowed = FROM_THE_TOP[FROM_THE_TOP.index(folder) :]
    assert [use for use in folders_included(ROOT / "src" / folder) if use[1] not in allowed] == []


def test_public_headers_include_no_private_ones():
    assert list(folders_included(ROOT / "include")) == []
