#!/usr/bin/env python3
"""Times warm checks in a row, and compares `bandwidth` with NVIDIA's nvbandwidth, on a real GPU.

Each time runs from command to exit. The two bandwidth programs take turns, with their default
settings and the same four figures. It exits 1 if a figure misses its mark.
"""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.daemon import Daemon

# Each figure is the sum of these test cases. nvbandwidth counts a local copy's bytes only once.
TEST_CASES = {
    "host_to_device_gb_s": ["host_to_device_memcpy_ce"],
    "device_to_host_gb_s": ["device_to_host_memcpy_ce"],
    "bidirectional_gb_s": [
        "host_to_device_bidirectional_memcpy_ce",
        "device_to_host_bidirectional_memcpy_ce",
    ],
    "device_memory_gb_s": ["device_local_copy", "device_local_copy"],
}


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def spread(values):
    return f"{median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def bench_checks(daemon, count):
    daemon.ctl_json("baseline")
    answers, seconds = zip(*(timed(daemon.ctl_json, "check") for _ in range(count)), strict=True)
    verdicts = collections.Counter(answer.get("verdict", "error") for answer in answers)
    results = [result for answer in answers for result in answer.get("results", [])]
    repeated = sum(len(table["rows"]) > 1 for result in results for table in result["tables"])
    print(f"{count} checks against a baseline: {dict(verdicts)}, {repeated} measured again")
    print(f"  seconds: {spread(seconds)}")
    for figure in TEST_CASES:
        speeds = [result["metrics"][figure] for result in results if figure in result["metrics"]]
        print(f"  {figure}: {spread(speeds) if speeds else 'not measured'}")
    for message in {str(answer.get("message", answer)) for answer in answers} - {"None"}:
        print(f"  {message}")
    return verdicts["pass"] + verdicts["warn"] == count and max(seconds) <= 2


def run_nvbandwidth(program, uuid, env):
    names = sorted({name for names in TEST_CASES.values() for name in names})
    output = subprocess.check_output(
        [program, "--json", "--testcase", *names], env={**env, "CUDA_VISIBLE_DEVICES": uuid}
    )
    sums = {case["name"]: case["sum"] for case in json.loads(output)["nvbandwidth"]["testcases"]}
    return {figure: sum(sums[name] for name in names) for figure, names in TEST_CASES.items()}


def bench_bandwidth(daemon, program, rounds):
    ours, theirs = [], []
    for _ in range(rounds):
        answer, seconds = timed(daemon.ctl_json, "run", "bandwidth")
        (result,) = answer["results"]
        ours.append({**result["metrics"], "seconds": seconds})
        figures, seconds = timed(run_nvbandwidth, program, result["gpus"][0]["uuid"], daemon.env)
        theirs.append({**figures, "seconds": seconds})

    met = True
    print(f"bandwidth against nvbandwidth: medians and ranges of {rounds} runs each")
    for figure in (*TEST_CASES, "seconds"):
        own, other = ([run[figure] for run in runs] for runs in (ours, theirs))
        ratio = median(own) / median(other)
        met &= ratio <= 0.2 if figure == "seconds" else abs(ratio - 1) <= 0.05
        print(f"  {figure:20} {spread(own)} against {spread(other)}: ratio {ratio:.3f}")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=100, help="how many; 0 for none")
    parser.add_argument("--nvbandwidth", metavar="PATH", help="the program to compare with")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each bandwidth program")
    arguments = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as directory:
        daemon = Daemon(directory).start()
        try:
            print(", ".join(gpu["name"] for gpu in daemon.wait_until_warm()))
            if arguments.checks:
                met &= bench_checks(daemon, arguments.checks)
            if arguments.nvbandwidth:
                met &= bench_bandwidth(daemon, arguments.nvbandwidth, arguments.rounds)
        finally:
            daemon.stop()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
