"""python -m voxlace.ray MODEL INPUT... -o OUT"""

import argparse
import os
import re
import sys

from voxlace.ray import run


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m voxlace.ray",
        description="`voxlace run` on Ray. Run it again to resume.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("model", help="ground, or a model file")
    add("inputs", nargs="+", metavar="input", help="point files")
    add("-o", "--output", required=True, help="a point file, or a folder for several inputs")
    add("--address", help="of a Ray cluster; by default RAY_ADDRESS, or a new one on this machine")
    add("--format", metavar="EXT", help="of the files in a folder; npy by default")
    add("--overwrite", action="store_true", help="replace files that the folder has already")
    add("--work", metavar="DIR", help="where finished work is kept")
    add("--units", metavar="UNIT", help="such as mm or ft; by default a LAS header's, else m")
    add("--up", metavar="AXIS", help="x, y or z, or as in --up=-y; z by default")
    add("--reclassify", metavar="CLASSES", help="beside 0, 1 and 2, as in 3,4,5, or all")
    add("--tile", type=float, metavar="METRES", help="the side of a tile")
    add("--device", choices=["auto", "cpu", "cuda"], help="cpu by default")
    add("--dtype", choices=["float32", "float16", "bfloat16"])
    add("--threads", type=int, metavar="N", help="for each task; 1 by default")
    add("--columns", type=int, metavar="N", help="values for each point of a .bin file")
    add("--fields", metavar="NAMES", help="names for a text file's columns")
    add("--decimal", choices=["point", "comma"])
    arguments = vars(parser.parse_args())

    output = arguments["output"]
    if len(arguments["inputs"]) == 1 and not (output.endswith("/") or os.path.isdir(output)):
        if "format" in arguments:
            parser.error("--format is for a folder; a file's name gives its format")
        (arguments["inputs"],) = arguments["inputs"]

    status = 0
    try:
        outcomes = run(progress=_show_progress, **arguments)
        reused = sum(outcome.reused for outcome in outcomes)
        points = sum(outcome.points for outcome in outcomes)
        changed = sum(outcome.changed for outcome in outcomes)
        classes = f", {changed} changed class" if changed else ""
        _say(f"{points} points{classes}; {reused} of {len(outcomes)} files were finished before")
    except* Exception as group:
        for error in group.exceptions:
            _say(f"voxlace: {_line_for(error)}")
        status = 1
    return status


def _line_for(error: BaseException) -> str:
    """With the file that its notes name, and with flags in place of arguments."""
    line = " ".join([*getattr(error, "__notes__", ()), *(str(error) or repr(error)).split("\n")])
    return re.sub(r"(?<= )(units|overwrite)=(True)?", r"--\1", line)


def _show_progress(stage: str, done: int, total: int) -> None:
    if stage in ("files", "running tiles"):
        _say(f"{stage} {done}/{total}")


def _say(line: str) -> None:
    print(line, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
