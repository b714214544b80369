"""The command line."""

import argparse
from pathlib import Path

import torch

from bench.cells import SUITES
from bench.libraries import PEERS
from bench.workloads import WORKLOADS

EXAMPLES = """examples:
  python -m bench --suites forward relation --workloads kitti room --channels 32 64
  python -m bench --device cuda --peers flexgemm:masked_implicit_gemm --json h100.json
  python -m bench.report h100.json --chart speed.svg"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a positive number, but got {text}")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks, then times voxlace and each installed peer.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--device", choices=PEERS, default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--dtype", choices=("float32", "float16", "bfloat16"), help="float16 on a GPU, else float32"
    )
    add("--tf32", action="store_true", help="let voxlace, PyTorch and FlexGEMM round float32")
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES), help="all, unless given")
    add("--workloads", nargs="+", choices=WORKLOADS, default=[], help="in place of a suite's own")
    add("--channels", nargs="+", type=positive, default=[], help="for the suites of layers")
    known = sorted({name for names in PEERS.values() for name in names})
    add("--peers", nargs="*", metavar="NAME[:VARIANT]", help=f"of {', '.join(known)}; all variants")
    add("--threads", type=positive, help="for every library; all cores, unless given")
    add("--seconds", type=float, help="for each time: 0.05 on a GPU, else 0.5")
    add("--budget", type=float, default=float("inf"), help="start no cell after this many seconds")
    add("--warm", action="store_true", help="first compile the Triton peers' kernels on all cores")
    add("--inline-backward", action="store_true", help="run backward passes on the calling thread")
    add("--json", type=Path, metavar="FILE", help="rewritten after each cell")
    args = parser.parse_args()

    on_gpu = args.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    args.dtype = args.dtype or ("float16" if on_gpu else "float32")
    args.seconds = (0.05 if on_gpu else 0.5) if args.seconds is None else args.seconds
    args.peers = PEERS[args.device] if args.peers is None else args.peers
    for peer in args.peers:
        if peer.partition(":")[0] not in PEERS[args.device]:
            parser.error(f"peers on {args.device} are {', '.join(PEERS[args.device])}, not {peer}")
    return args
