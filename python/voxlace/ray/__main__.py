"""python -m voxlace.ray MODEL INPUT... -o OUT"""

import argparse
import os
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
    add("--address", help="of a Ray cluster; by default one is started on this machine")
    add("--format", metavar="EXT", help="of the files in a folder; npy by default")
    add("--work", metavar="DIR", help="where finished work is kept")
    add("--tile", type=float, metavar="METRES", help="the side of a tile")
    add("--device", choices=["cpu", "cuda"])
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
        _say(f"{points} points; {reused} of {len(outcomes)} files were finished before")
    except* (OSError, ValueError) as group:
        for error in group.exceptions:
            _say(f"voxlace: {error}")
        status = 1
    return status


def _show_progress(stage: str, done: int, total: int) -> None:
    if stage in ("files", "running tiles"):
        _say(f"{stage} {done}/{total}")


def _say(line: str) -> None:
    print(line, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
