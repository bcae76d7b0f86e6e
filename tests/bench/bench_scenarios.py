#!/usr/bin/env python3
"""Times the scenarios on a real GPU, from command to exit, through a private daemon.

The baseline is the same command straight after `release`, which must start CUDA as a stand-alone
sample does. The marks are for an H100 or H200; it exits 1 if a median misses one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.scenarios import rows

BUILD = Path(os.environ.get("GPUDEMO_BUILD", Path(__file__).resolve().parents[2] / "build"))


class Bench:
    def __init__(self, socket, runs):
        self.client = [BUILD / "bin/gpudemoctl", "--socket", socket, "--json"]
        self.runs = runs
        self.missed = False

    def ctl(self, command):
        return subprocess.run([*self.client, *command.split()], capture_output=True, text=True)

    def result(self, command):
        """The result, and the whole command's time."""
        start = time.perf_counter()
        process = self.ctl(f"run {command}")
        seconds = time.perf_counter() - start
        if process.returncode != 0:
            sys.exit(f"run {command} exited {process.returncode}: {process.stdout[:2000]}")
        return json.loads(process.stdout)["results"][0], seconds

    def run(self, command):
        """The result's metrics, with the whole command's time as "seconds"."""
        result, seconds = self.result(command)
        return {**result["metrics"], "seconds": seconds}

    def series(self, command):
        print(f"\nrun {command}")
        self.ctl("release")
        self.show("after release, s", [self.run(command)["seconds"]])
        return [self.run(command) for _ in range(self.runs)]

    def show(self, name, values, at_most=None, at_least=None):
        middle = median(values)
        line = f"  {name:28}{middle:10.4g}"
        if len(values) > 1:
            line += f"  ({min(values):.4g} to {max(values):.4g})"
        if at_most or at_least:
            met = middle <= at_most if at_most else middle >= at_least
            self.missed |= not met
            line += f"  mark {at_most or at_least:.4g}: {'met' if met else 'MISSED'}"
        print(line, flush=True)

    def show_metrics(self, runs, *names):
        for name in names:
            self.show(name, [run[name] for run in runs])


def greenctx(bench):
    runs = bench.series("greenctx --delay-blocks 2112 --repeat 1")
    bench.show("warm, s", [run["seconds"] for run in runs], at_most=0.2)
    bench.show_metrics(runs, "alone_ms", "shared_ms", "priority_ms", "green_ms")
    runs = bench.series("greenctx --critical-n 16384")
    bench.show("speedup", [run["speedup"] for run in runs], at_least=300)
    bench.show_metrics(runs, "alone_ms", "shared_ms", "priority_ms", "green_ms")


def overlap(bench):
    runs = bench.series("overlap")
    bench.show("warm, s", [run["seconds"] for run in runs], at_most=0.8)
    bench.show("best over bound", [run["best_ms"] / run["bound_ms"] for run in runs], at_most=1.05)
    bench.show("best over floor", [run["best_ms"] / run["floor_ms"] for run in runs])
    bench.show_metrics(runs, "sequential_ms", "best_ms", "floor_ms", "bound_ms", "zero_copy_ms")


def advisor(bench):
    """Takes each piece of advice, and measures it in another job."""
    for load, target_ms in (("--load spin", 1), ("--load memory --critical-n 16384", 0.1)):
        print(f"\nrun greenctx {load} --target-ms {target_ms}")
        advice = bench.run(f"greenctx {load} --target-ms {target_ms}")
        bench.show_metrics([advice], *advice)
        if "advised_p99_ms" not in advice:
            bench.missed = True
            continue
        split = f"{advice['advised_sm_long']},{advice['advised_sm_critical']}"
        green = advice["advised_sm_critical"] > 0
        again, _ = bench.result(f"greenctx {load} --sweep" + (f" --split {split}" if green else ""))
        way = f"split {split}" if green else "priority stream"
        (row,) = (row for row in rows(again, "sweep") if row["way"] == way)
        bench.show("again, p99_ms", [row["p99_ms"]], at_most=target_ms)


def checkpoint(bench):
    print("\nrun checkpoint --buffer-mib 2048 --compare")
    run = bench.run("checkpoint --buffer-mib 2048 --compare")
    bench.show_metrics([run], "footprint_bytes", "total_ms", "fast_total_ms", "speedup")


def main():
    cases = {case.__name__: case for case in (greenctx, overlap, advisor, checkpoint)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="gpudemo-") as directory:
        bench = Bench(f"{directory}/socket", options.runs)
        places = ["--socket", f"{directory}/socket", "--state-dir", directory]
        daemon = subprocess.Popen(
            [BUILD / "bin/gpudemod", *places, "--config", os.devnull], stderr=subprocess.DEVNULL
        )
        try:
            while (started := bench.ctl("acquire")).returncode != 0:
                if "no_daemon" not in started.stdout or daemon.poll() is not None:
                    sys.exit(f"no GPU to measure: {started.stdout}")
                time.sleep(0.05)
            print(json.loads(started.stdout)["gpus"][0]["name"])
            for name in options.only:
                cases[name](bench)
        finally:
            daemon.terminate()
            daemon.wait()
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
