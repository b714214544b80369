"""The example agrees with dense attention."""

import re
import runpy
import sys
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/sparse_attention.py"


def test_sparse_attention_is_dense_attention_under_its_mask(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--tokens", "1000", "--device", device])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"within (\S+) of dense", printed)[1]) < 1e-4
    assert f"{sum(min(token + 1, 33) for token in range(1000)):,} pairs" in printed
