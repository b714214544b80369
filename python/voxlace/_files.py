"""What the functions that read point files share."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from voxlace import _core
from voxlace._arguments import as_integer, as_names

Progress: TypeAlias = Callable[[str, int, int], object]


class FileOptions(TypedDict, total=False):
    """How a model runs on a point file. The last three are as for `io.read_points`."""

    units: str | float | None
    """Of the coordinates: a name such as "mm" or "ft", or a number of metres. "ft,m" gives heights
    another. By default those of a LAS header, and else metres."""

    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None
    """The axis that points up; z by default."""

    reclassify: Sequence[int] | str | None
    """ASPRS classes beside 0, 1 and 2 whose points may become ground, or "all"."""

    tile: float | None
    """The side of a square tile, in metres. Without it, only large files are tiled."""

    most_points: int | None
    """A tile is split if it has more points than this, or half as many voxels with its halo."""

    columns: int | None
    fields: Sequence[str] | None
    decimal: Literal["point", "comma"] | None


class FileSummary(NamedTuple):
    """What a run on a point file did. `tiles` is 0 if the cloud ran whole."""

    points: int
    tiles: int
    changed: int = 0
    """How many points got another ASPRS class."""


def native_options(options: FileOptions, progress: Progress | None = None) -> _core.FileOptions:
    if unknown := options.keys() - FileOptions.__annotations__.keys():
        raise TypeError(f"[{min(unknown)}] is not one of {', '.join(FileOptions.__annotations__)}")
    # Check it now, since only a large file would call it.
    if progress is not None and not callable(progress):
        raise TypeError(f"[progress] needs a function of (stage, done, total), not {progress!r}")
    units = options.get("units")
    return _core.FileOptions(
        options.get("tile"),
        options.get("most_points"),
        column_count(options.get("columns")),
        field_names(options.get("fields")),
        options.get("decimal"),
        progress,
        None if units is None else str(units),
        str(options.get("up") or "z"),
        class_list(options.get("reclassify")),
    )


def class_list(classes: Sequence[int] | str | None) -> str:
    if classes is None or isinstance(classes, str):
        return classes or ""
    return ",".join(str(as_integer(number, "reclassify")) for number in classes)


def summary_of(native: _core.FileSummary) -> FileSummary:
    warn(native.warnings, stacklevel=3)
    return FileSummary(native.points, native.tiles, native.changed or 0)


def column_count(columns: int | None) -> int | None:
    """Only .bin files have a use for it, but a count that fits no points is a mistake for any."""
    if columns is not None and as_integer(columns, "columns") < 3:
        raise ValueError(f"[columns] must be at least 3, for x, y and z, but is {columns}")
    return columns


def field_names(fields: Sequence[str] | None) -> list[str]:
    if fields is None:
        return []
    return fields.split(",") if isinstance(fields, str) else as_names(fields, "fields")


def numpy_place() -> _core.Place:
    return _core.Place.of(np.empty(0), "positions")


def warn(messages: Iterable[str], stacklevel: int) -> None:
    for message in messages:
        warnings.warn(_with_arguments(message), stacklevel=stacklevel + 1)


@contextmanager
def flags_as_arguments() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(_with_arguments(str(error))) from None


def _with_arguments(message: str) -> str:
    """The library's messages name the command's flags."""
    message = re.sub(r"(?<= )--(decimal|fields) (point|comma|id,[xy],[xy],z)", r'\1="\2"', message)
    message = re.sub(r"(?<= )--overwrite\b", "overwrite=True", message)
    return re.sub(r"(?<= )--(columns|fields|units)\b", r"\1=", message)
