"""A daemon, with processes to suspend."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import as_user
from support.rpc import RpcError
from support.target import Target
from support.wait import until

MIB = 1 << 20
FAILED, STRANDED, UNAVAILABLE, BUSY, DENIED = -32001, -32003, -32004, -32005, -32006

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def unshare(*options):
    """A command prefix for new namespaces. Skips the test where there can be none."""
    prefix = ["unshare", *options]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"cannot run {' '.join(prefix)}")
    return prefix


def states(answer):
    """From a result or an RpcError."""
    document = answer.data if isinstance(answer, RpcError) else answer
    return [process["state"] for process in document["processes"]]


def _status(directory):
    lines = (directory / "status").read_text().splitlines()
    return dict(line.split(":\t", 1) for line in lines if ":\t" in line)


def thread_states(process):
    """{thread: its letter in ps}"""
    letters = {}
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            letters[int(thread.name)] = _status(thread)["State"][0]
    return letters


def stop(target):
    target.send_signal(signal.SIGSTOP)
    # Under a warden, all threads but the driver's show "t".
    until(lambda: set(thread_states(target).values()) - {"t"} == {"T"})


def tracer_of(process):
    return int(_status(Path(f"/proc/{process.pid}"))["TracerPid"])


def kill_warden(process):
    """Returns once it has let go of the process."""
    warden = tracer_of(process)
    assert warden, "it has no warden"  # PID 0 would be the tests' own process group
    os.kill(warden, signal.SIGKILL)
    until(lambda: tracer_of(process) != warden)


def other_tool(node, target, *steps):
    """Makes the driver's calls behind the daemon's back."""
    script = (
        "import ctypes, sys\n"
        "cuda = ctypes.CDLL('libcuda.so.1')\n"
        "for step in sys.argv[2:]:\n"
        "    assert cuda['cuCheckpointProcess' + step.title()](int(sys.argv[1]), None) == 0"
    )
    command = [sys.executable, "-c", script, str(target.pid), *steps]
    subprocess.run(command, env=node.daemon.env, check=True)


def _parameters(targets, parameters):
    pids = [getattr(target, "pid", target) for target in targets]
    return {"pids": pids, **parameters} if pids else parameters


class Node(contextlib.ExitStack):
    """Its methods take a verb, such as "suspend", targets or PIDs, and further parameters."""

    def __init__(self, sim, daemon):
        """`sim` is None on the real driver."""
        super().__init__()
        self.sim, self.daemon = sim, daemon

    def target(self, mib=4, env=None, **options):
        env = {**(self.sim.env if self.sim else {}), **(env or {})}
        return self.enter_context(Target(mib, env, **options))

    def filler(self, leave_mib=0, **options):
        """Takes the GPU's free memory, and what releasing the daemon's context would add."""
        self.daemon.call("gpu.release")
        filler = self.target(1, **options)
        filler.fill_gpu(leave_mib)
        return filler

    def sleeper(self, user=None):
        """A process without CUDA."""
        process = subprocess.Popen(["sleep", "600"], **as_user(user))
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def do(self, verb, *targets, user=None, **parameters):
        return self.daemon.call(f"process.{verb}", _parameters(targets, parameters), user)

    def refusal(self, verb, *targets, user=None, **parameters):
        return self.daemon.refusal(f"process.{verb}", _parameters(targets, parameters), user)

    def begin(self, verb, *targets, **parameters):
        """Returns the job's number."""
        return self.do(verb, *targets, detach=True, **parameters)["job"]

    def result(self, job):
        return self.daemon.call("job.watch", {"job": job})

    def error(self, job):
        return self.daemon.refusal("job.watch", {"job": job})

    def cancel(self, job):
        """Returns once the daemon has taken the request in, not when the job has ended."""
        connection = self.enter_context(self.daemon.connect())
        connection.start("job.cancel", {"job": job})
        connection.call("daemon.status")
        connection.call("daemon.status")

    def await_progress(self, job, text):
        with self.daemon.connect() as connection:
            connection.start("job.watch", {"job": job, "stream": True})
            while text not in connection.receive()["params"].get("message", ""):
                pass

    def row(self, target):
        """What `state` says of one process."""
        return self.do("state", target)["processes"][0]

    def await_state(self, target, state):
        def settled():
            row = self.row(target)
            return (row["state"], row["operation"], row["returning_to"]) == (state, None, None)

        until(settled, what=f"process {target.pid} to be {state}")

    def assert_intact(self, *targets):
        """Waits until each runs, then checks every word of its GPU memory."""
        for target in targets:
            self.await_state(target, "running")
            assert target.verify()

    def calls(self, target):
        """Every driver call made on it, state queries included."""
        return [e.step for e in self.sim.events() if (e.pid, e.event) == (target.pid, "called")]

    def edit_ledger(self, sql):
        """Restarts the daemon around the edit."""
        self.daemon.stop()
        with contextlib.closing(sqlite3.connect(self.daemon.state_dir / "ledger.db")) as database:
            database.executescript(sql)
        self.daemon.start()
