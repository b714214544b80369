"""A child runs, whatever the parent's other threads were doing when it was forked."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading, time, warnings
import numpy as np
import voxlace as vl

warnings.simplefilter("ignore", DeprecationWarning)
points = np.random.default_rng(0).uniform(0, [6, 6, 0.3], (1500, 3)).astype("f4")
for delay in [0, 1e-4, 3e-4, 1e-3, 2e-3, 4e-3, 8e-3, 16e-3]:
    if sys.argv[1] == "tensor":
        x = vl.ops.voxelize(points, points, 0.05)

        def model(_):
            return vl.ops.subm_conv3d(x, np.ones((125, 3, 1), "f4"), kernel_size=5).feats
    else:
        model = vl.load("ground", replay=sys.argv[1] == "replay")
    results = []
    thread = threading.Thread(target=lambda: results.extend(model(points) for _ in range(2)))
    thread.start()
    time.sleep(delay)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os.write(writer, model(points).tobytes())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, f"the child hung after {delay} s"
    thread.join()
    assert os.read(reader, 1 << 16) == results[0].tobytes()
"""


@pytest.mark.parametrize("mode", ["plain", "replay", "tensor"])
def test_a_fork_during_the_first_calls(mode):
    done = subprocess.run([sys.executable, "-c", PROGRAM, mode], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
