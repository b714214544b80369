"""Starts the native `voxlace` command, which lies in the package beside the library that it needs.

This is outside the package so that the command does not wait for NumPy to load.
"""

import os
import signal
import sys
from importlib.metadata import distribution


def main() -> None:
    program = str(distribution("voxlace").locate_file("voxlace/bin/voxlace"))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])
