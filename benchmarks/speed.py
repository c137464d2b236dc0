"""Windows per second in training and forecasting beside the peers, each in a process of its own.

    python benchmarks/speed.py --peers peers-env/bin/python

Run nothing else meanwhile: a second busy process slows some libraries far more than others.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from workloads import WORKLOADS

TSFORECAST_MODES = ["tsforecast", "tsforecast-one-fit"]
PEERS = {
    "TFT": ["darts", "pytorch-forecasting", "neuralforecast"],
    "Transformer": ["darts", "neuralforecast"],
    "LSTM": ["darts", "neuralforecast"],
    "DLinear": ["darts", "neuralforecast"],
}


def time_once(
    python: str, library: str, model: str, workload: str, timeout=None, **options
) -> dict:
    script = Path(__file__).resolve().with_name("speed_one.py")
    command = [Path(python).absolute(), script, library, model, workload, json.dumps(options)]
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, timeout=timeout, check=True
        )
    return {"model": model, "library": library} | json.loads(process.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has the peers installed")
    parser.add_argument("--workload", choices=WORKLOADS, default="btc")
    parser.add_argument("--models", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    runs = pd.DataFrame(
        time_once(python, library, model, args.workload, steps=args.steps)
        for _ in range(args.repeats)  # interleaved, so that a slowdown affects all equally
        for model in args.models
        for library, python in [(name, sys.executable) for name in TSFORECAST_MODES]
        + [(peer, args.peers) for peer in PEERS[model]]
    )
    table = runs.groupby(["model", "library"], sort=False).median()
    speeds = table[["train", "forecast"]]
    fastest_peer = speeds.drop(TSFORECAST_MODES, level="library").groupby("model").max()
    table = table.join(speeds.div(fastest_peer, level="model").add_suffix("_ratio"))
    print(table.round(2).to_string())


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error}\n{error.stderr[-2000:]}")
