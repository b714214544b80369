"""Runs a script or a module that was written for spconv, MinkowskiEngine or TorchSparse."""

import argparse
import json
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from voxlace.compat._install import DIALECTS, LIBRARIES, SPCONV_DIALECTS, install


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m voxlace.compat",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]",
        description=__doc__,
        epilog="example: python -m voxlace.compat --torchsparse 1.4 train.py --epochs 10",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--torchsparse", choices=DIALECTS, help=f"TorchSparse's dialect (default: {DIALECTS[0]})"
    )
    parser.add_argument("--spconv", choices=SPCONV_DIALECTS, help="spconv's dialect (default: 2)")
    parser.add_argument(
        "--only", choices=LIBRARIES, action="append", help="replace this library alone; may repeat"
    )
    parser.add_argument("-m", action="store_true", help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("needs a script, or -m and a module")
    program = arguments.command[0]
    if arguments.m and not find_spec(program.partition(".")[0]):
        parser.error(f"there is no module {program!r}")
    if not arguments.m and not os.path.exists(program):
        parser.error(f"there is no file {program!r}")
    return arguments


def install_in_child_interpreters(options: dict[str, Any]) -> None:
    """Launchers such as torchrun start the real work in new interpreters."""
    os.environ["VOXLACE_COMPAT"] = json.dumps(options)
    folders = [str(Path(__file__).parent / "_startup"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def main() -> None:
    arguments = parse_arguments()
    options = {name: getattr(arguments, name) for name in ("torchsparse", "spconv", "only")}
    install(**options)
    install_in_child_interpreters(options)
    sys.argv[:] = arguments.command
    if arguments.m:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
