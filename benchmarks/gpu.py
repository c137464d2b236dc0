"""The GPU tests, then training speed and a whole backtest, within ten minutes.

    python benchmarks/gpu.py [--peers peers-env/bin/python] [PART...]

Each measurement runs in a process of its own, and one that would exceed the limit is reported.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import joblib
import torch
from speed import PEERS, time_once

ROOT = Path(__file__).resolve().parents[1]
DEADLINE = time.monotonic() + 580


def get_remaining_seconds() -> float:
    return max(0, DEADLINE - time.monotonic())


def run_module(*command: str) -> str:
    started = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", *command],
        cwd=ROOT,
        timeout=get_remaining_seconds(),
        capture_output=True,
        text=True,
        check=True,
    )
    return f"{time.monotonic() - started:.0f} s"


def measure_speed(python: str, library: str, workload: str = "gpu", **options) -> str:
    speeds = time_once(python, library, "TFT", workload, timeout=get_remaining_seconds(), **options)
    return f"{speeds['train']:,.0f} training and {speeds['forecast']:,.0f} forecast windows/s"


def plan_tests(args) -> Iterator[tuple]:
    yield "Tests", partial(run_module, "pytest", "-q", "-n4", "tests/training/test_gpu.py")


def plan_training(args) -> Iterator[tuple]:
    measure_tsforecast = partial(measure_speed, sys.executable, "tsforecast-one-fit", steps=200)
    for workload, precision in (("gpu", "bf16-mixed"), ("gpu", "32-true"), ("btc", "32-true")):
        for has_graphs in (True, False):
            options = {"precision": precision, "settings": {"cuda_graphs": has_graphs}}
            yield (
                f"{workload}, {precision}, graphs {has_graphs}",
                partial(measure_tsforecast, workload, **options),
            )


def plan_peers(args) -> Iterator[tuple]:
    """Each in both precisions, with every spare core preparing its batches."""
    measure_peer = partial(measure_speed, args.peers, steps=60, loaders=joblib.cpu_count() - 2)
    for peer in PEERS["TFT"] if args.peers else []:
        for precision in ("bf16-mixed", "32-true"):
            yield f"{peer}, {precision}", partial(measure_peer, peer, precision=precision)


def plan_study(args) -> Iterator[tuple]:
    for options in ([], ["--cuda_graphs=true"], ["--trainer.accelerator=cpu"]):
        with tempfile.TemporaryDirectory() as directory:
            command = "tsforecast", "fit", "--config=configs/tft_btc.yaml", f"--run_dir={directory}"
            yield " ".join(["Sample backtest", *options]), partial(run_module, *command, *options)


def plan_compiled(args) -> Iterator[tuple]:
    options = {"steps": 200, "precision": "bf16-mixed", "settings": {"compile": True}}
    yield (
        "gpu, bf16-mixed, compiled",
        partial(measure_speed, sys.executable, "tsforecast-one-fit", **options),
    )


PARTS = {
    part.__name__.removeprefix("plan_"): part
    for part in (plan_tests, plan_training, plan_peers, plan_study, plan_compiled)
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python that has the peers installed")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here.")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    has_failed = False
    for part in args.parts or PARTS:
        for name, measure in PARTS[part](args):
            try:
                outcome = measure()
            except subprocess.TimeoutExpired:
                outcome, has_failed = "timed out", True
            except subprocess.CalledProcessError as error:
                outcome, has_failed = f"FAILED\n{(error.stdout + error.stderr)[-2000:]}", True
            print(f"{name}: {outcome}", flush=True)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
