"""Times `gpudemoctl report` on made-up fleets, beside Python's json module only parsing them.

Run it as: python3 tests/bench/bench_report.py [--nodes 1000 10000] [--repeat 3]
Linux starts a child's peak memory at its parent's, so no figure reads below this script's own.
It exits 1 if 1,000 nodes take over 2 s or 200 MiB, or if more nodes take more than their share.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import fleet

BUILD = Path(os.environ.get("GPUDEMO_BUILD", Path(__file__).parents[2] / "build"))
GPUS = 8
CLUSH_FANOUT = 64
SLOW_EVERY = 100
SECONDS_PER_1000_NODES = 2
MIB_PER_1000_NODES = 200


def write_inputs(folder, count):
    names = [f"gpu{number:05}" for number in range(count)]
    texts = []
    (folder / "files").mkdir()
    with (folder / "clush").open("wb") as clush, (folder / "indented").open("wb") as indented:
        for start in range(0, count, CLUSH_FANOUT):
            batch = []
            for number, name in enumerate(names[start : start + CLUSH_FANOUT], start):
                document = fleet.check(name, GPUS, scatter=0.01)
                if number % SLOW_EVERY == 0:
                    fleet.with_speed(document, 3, 0.6)
                texts.append(fleet.compact(document))
                (folder / "files" / f"{name}.json").write_text(texts[-1])
                clush.writelines(fleet.clush_lines(name, texts[-1]))
                batch.append(fleet.clush_lines(name, fleet.pretty(document)))
            indented.write(fleet.interleave(batch))
    # Every task prints at once, so that every document is unfinished at the same time.
    tasks = [fleet.srun_lines(rank, text) for rank, text in enumerate(texts)]
    (folder / "srun").write_bytes(fleet.interleave(tasks))


def measure(arguments, output):
    """Returns seconds on the clock, seconds of CPU and peak MiB."""
    with output.open("wb") as out:
        start = time.perf_counter()
        child = subprocess.Popen([BUILD / "bin/gpudemoctl", "report", *arguments], stdout=out)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, output.read_text()[:2000]
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def size_mb(path):
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6


def show(count, name, megabytes, figures):
    print(f"{count:>6}  {name:<26}{megabytes:>7.0f}" + "".join(f"{x:>10.2f}" for x in figures))


def bench(folder, count, repeat):
    # In another process, to keep this one small.
    subprocess.run([sys.executable, __file__, "--write", folder, f"--nodes={count}"], check=True)
    output = folder / "output"
    met, thousands = True, max(count / 1000, 1)
    slow = len(range(0, count, SLOW_EVERY))
    summary = f"{count - slow} passed, {slow} with an outlier. {count * GPUS} GPUs seen."
    for name, source, options in [
        ("folder", "files", []),
        ("clush", "clush", []),
        ("clush, --json", "clush", ["--json"]),
        ("clush, --html", "clush", ["--html"]),
        ("clush, indented and mixed", "indented", []),
        ("srun --label, all mixed", "srun", []),
    ]:
        runs = [measure([*options, folder / source], output) for _ in range(repeat)]
        assert "--json" in options or summary in output.read_text(), "the report is wrong"
        seconds, cpu_seconds, peak_mib = map(statistics.median, zip(*runs, strict=True))
        show(count, name, size_mb(folder / source), (seconds, cpu_seconds, peak_mib))
        met &= seconds < SECONDS_PER_1000_NODES * thousands
        met &= peak_mib < MIB_PER_1000_NODES * thousands
    start, cpu_start = time.perf_counter(), time.process_time()
    for path in (folder / "files").iterdir():
        json.loads(path.read_bytes())
    spent = time.perf_counter() - start, time.process_time() - cpu_start
    show(count, "Python json.loads alone", size_mb(folder / "files"), spent)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--write", type=Path, help="only write the inputs, to this folder")
    arguments = parser.parse_args()
    if arguments.write:
        write_inputs(arguments.write, arguments.nodes[0])
        return 0
    met = True
    print(f"{'nodes':>6}  {'input':<26}{'MB':>7}{'seconds':>10}{'CPU s':>10}{'peak MiB':>10}")
    for count in arguments.nodes:
        with tempfile.TemporaryDirectory() as folder:
            met &= bench(Path(folder), count, arguments.repeat)
    print("marks:", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
