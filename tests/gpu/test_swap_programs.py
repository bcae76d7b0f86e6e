"""Real programs under `exec --swap`. tests/bench/bench_swap.py has what depends on speed."""

import contextlib
import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.program import MIB, Program, failure
from support.programs import program
from support.target import Target
from support.wait import until

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent
SWAP = [program("gpudemoctl"), "exec", "--swap", "--"]
TRAINING = [sys.executable, HERE / "mixed_training.py"]
TARGET = [sys.executable, HERE.parent / "bench/swap_target.py"]
ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]
MOST_LEFT_MIB = 768


@pytest.fixture
def start(real_daemon):
    with contextlib.ExitStack() as stack:

        def start(command, env=None, **options):
            process = subprocess.Popen(command, env={**real_daemon.env, **(env or {})}, **options)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start


def swap_out(daemon, pid):
    [member] = daemon.call("process.suspend", {"pids": [pid], "keep_context": True})["processes"]
    assert member["state"] == "swapped"


def resume(daemon, pid):
    [member] = daemon.call("process.resume", {"pids": [pid]})["processes"]
    assert member["state"] == "running"


def mebibytes_on_gpu(pid):
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = (line.split(",") for line in subprocess.check_output(query, text=True).splitlines())
    return sum(int(used) for each, used in rows if int(each) == pid)


def resident_mebibytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) >> 8


def wrong_elements(process):
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


@pytest.mark.timeout(400)
def test_training_keeps_its_losses_through_500_swaps_under_each_allocator(
    real_daemon, start, workdir
):
    pytest.importorskip("torch")

    def losses(log):
        return log.read_text().split("\n")[:-1]

    def train(allocator):
        log, reference = (workdir / f"{name} {allocator}" for name in ("losses", "reference"))
        env = {"PYTORCH_CUDA_ALLOC_CONF": allocator}
        with log.open("w") as output, reference.open("w") as undisturbed:
            trainer = start(SWAP + TRAINING, env, stdout=output)
            other = start(TRAINING, env, stdout=undisturbed)
        until(lambda: losses(log), timeout=120)
        moments = random.Random(allocator)
        for _ in range(500):
            time.sleep(moments.uniform(0, 0.02))
            swap_out(real_daemon, trainer.pid)
            resume(real_daemon, trainer.pid)
        before = len(losses(log))
        until(lambda: len(losses(log)) > before + 1)
        swap_out(real_daemon, trainer.pid)
        left, steps = mebibytes_on_gpu(trainer.pid), losses(log)
        until(lambda: len(losses(reference)) >= len(steps), timeout=120)
        other.kill()
        staying = real_daemon.call("process.inspect", {"pids": [trainer.pid]})["processes"][0]
        print(f"{allocator}: {len(steps)} steps, {left} MiB left on the GPU: {staying['staying']}")
        assert len(set(steps)) > 100
        assert steps == losses(reference)[: len(steps)]
        return left

    with ThreadPoolExecutor() as pool:
        assert max(pool.map(train, ALLOCATORS)) <= MOST_LEFT_MIB


@pytest.mark.parametrize("library", ["jax", "cupy", "triton"])
def test_a_library_runs_unchanged_and_takes_host_memory_only_for_its_data(
    real_daemon, start, library
):
    pytest.importorskip(library)
    command = SWAP + TARGET + ([library, "4096"] if library == "jax" else [library])
    process = start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "ready\n"
    for _ in range(2):
        assert wrong_elements(process) == 0
        held, resident = mebibytes_on_gpu(process.pid), resident_mebibytes(process.pid)
        swap_out(real_daemon, process.pid)
        left, taken = mebibytes_on_gpu(process.pid), resident_mebibytes(process.pid) - resident
        print(f"{library}: {held} MiB, {left} MiB left on the GPU, {taken} MiB more on the host")
        assert left <= MOST_LEFT_MIB < held
        assert taken < 4096 + 1024
        resume(real_daemon, process.pid)
    assert wrong_elements(process) == 0


def test_200_resumes_lose_nothing_to_a_neighbour_that_grabs_the_gpu(real_daemon):
    stop, refusals = threading.Event(), 0

    def grab(neighbour):
        moments = random.Random(1)
        while not stop.is_set():
            size = max(neighbour.free_bytes() - 8 * MIB, MIB)
            pending = neighbour.start("cuMemAlloc_v2", None, size)
            if not failure(pending.result):
                time.sleep(moments.uniform(0, 0.03))
                neighbour.cuMemFree_v2(pending.result())
            time.sleep(moments.uniform(0, 0.03))

    with (
        Target(1200, real_daemon.env, prefix=SWAP) as target,
        Program() as neighbour,
        ThreadPoolExecutor() as pool,
    ):
        grabbing = pool.submit(grab, neighbour)
        try:
            for _ in range(200):
                swap_out(real_daemon, target.pid)
                while (reply := real_daemon.ctl("--json", "resume", target.pid)).returncode:
                    assert reply.returncode == 75, json.loads(reply.stdout)
                    refusals += 1
        finally:
            stop.set()
        grabbing.result()
        assert target.verify()
    print(f"{refusals} resumes found no room")
    assert refusals > 0


def test_a_static_runtime_swaps_before_and_after_a_device_reset(real_daemon, start, workdir):
    built = workdir / "static_runtime"
    subprocess.run(["nvcc", "-o", built, HERE / "static_runtime.cu"], check=True, timeout=100)
    process = start([*SWAP, built], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    for _ in range(2):
        assert process.stdout.readline() == "ready\n"
        held = mebibytes_on_gpu(process.pid)
        swap_out(real_daemon, process.pid)
        left = mebibytes_on_gpu(process.pid)
        print(f"a static runtime: {held} MiB, {left} MiB left on the GPU")
        assert held - left >= 500 and left <= MOST_LEFT_MIB
        resume(real_daemon, process.pid)
        assert wrong_elements(process) == 0
    assert process.wait(30) == 0
