"""Finished work on disk. Each piece is known by a digest of all that it depends on, so one that
was made from anything else is never found."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxlace._files import FileSummary
from voxlace._types import Array


def digest_of(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of_arrays(arrays: Sequence[Array]) -> str:
    return digest_of(*((a.dtype.str, a.shape, hashlib.sha256(a).digest()) for a in arrays))


@dataclass(frozen=True)
class KeptWork:
    """The work towards one output: its tiles' results, and at last a receipt in their place."""

    work: Path
    output: Path

    def finished(self, key: str) -> FileSummary | None:
        """The summary of the output, if it was made for `key` and has not changed since."""
        try:
            receipt = json.loads((self._folder / "receipt.json").read_bytes())
            if receipt["digests"] == [key, digest_of_file(self.output)]:
                return FileSummary(*receipt["summary"])
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def finish(self, key: str, summary: FileSummary) -> None:
        receipt = {"digests": [key, digest_of_file(self.output)], "summary": summary}
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "receipt.json").write_text(json.dumps(receipt))
        shutil.rmtree(self._folder / "tiles", ignore_errors=True)

    def tile(self, key: str) -> Array | None:
        """A kept result, unless it was cut off or has been damaged."""
        for path in (self._folder / "tiles" / key).glob("*.npy"):
            if path.stem == digest_of_file(path):
                return np.load(path)
        return None

    def keep_tile(self, key: str, result: Array) -> None:
        folder = self._folder / "tiles" / key
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{uuid.uuid4().hex}.npy"
        np.save(path, result)
        path.replace(path.with_stem(digest_of_file(path)))

    @property
    def _folder(self) -> Path:
        return self.work / digest_of(self.output.name)
