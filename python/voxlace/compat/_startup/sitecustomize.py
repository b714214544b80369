"""Python runs this as it starts, in the descendants of `python -m voxlace.compat`."""

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec

if "VOXLACE_COMPAT" in os.environ and find_spec("voxlace"):
    import_module("voxlace.compat").install(**json.loads(os.environ["VOXLACE_COMPAT"]))

# This file may hide the interpreter's own.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop(__name__)
sys.modules[__name__] = import_module(__name__) if find_spec(__name__) else _this
