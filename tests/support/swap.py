"""Programs under `exec --swap`, and a caller's end of the channel in proto/swap_record.h."""

import contextlib
import ctypes
import enum
import fcntl
import mmap
import os
import platform
import time
from ctypes import c_int32, c_long, c_uint8, c_uint32, c_uint64
from pathlib import Path

from support.preload import LIBRARY
from support.program import TIMEOUT, Program
from support.wait import until

MAGIC = b"gpuswap1"
State = enum.IntEnum("State", "RUNNING PAUSED SWAPPED", start=0)
Step = enum.IntEnum("Step", "DESCRIBE PAUSE OUT IN CONTINUE DROP_CACHE", start=0)
Staying = enum.IntEnum("Staying", "SMALL SHARED MANAGED GRAPH OTHER", start=0)
Outcome = enum.IntEnum(
    "Outcome",
    "DONE UNKNOWN_STEP WRONG_STATE IN_CALL IN_CAPTURE GPU_BUSY NO_GPU_ROOM NO_HOST_ROOM "
    "CAME_BACK_WRONG DRIVER_FAILED UNGATED DISK_FAILED",
    start=0,
)
TRIP = (Step.PAUSE, Step.OUT, Step.IN, Step.CONTINUE)

SYS_FUTEX = {"x86_64": 202, "aarch64": 98}[platform.machine()]
FUTEX_WAIT, FUTEX_WAKE, FUTEX_PRIVATE = 0, 1, 128
libc = ctypes.CDLL(None)


class Gpu(ctypes.Structure):
    _fields_ = (("uuid", c_uint8 * 16), ("movable_bytes", c_uint64), ("away_bytes", c_uint64))


class Status(ctypes.Structure):
    _fields_ = (
        ("state", c_uint32),
        ("gpu_count", c_uint32),
        ("staying_bytes", c_uint64 * len(Staying)),
        ("host_bytes", c_uint64),
        ("host_needed_bytes", c_uint64),
        ("disk_bytes", c_uint64),
        ("was_evicted", c_uint32),
        ("stack_kib", c_uint32),
        ("gpus", Gpu * 32),
    )


class Answer(ctypes.Structure):
    _fields_ = (
        ("outcome", c_uint32),
        ("driver_result", c_int32),
        ("failed_gpu", c_uint32),
        ("verified", c_uint32),
        ("copied_bytes", c_uint64),
    )


class Record(ctypes.Structure):
    _fields_ = (
        ("magic", ctypes.c_char * 8),
        ("pid", c_uint64),
        ("version", c_uint32),
        ("step", c_uint32),
        ("timeout_ms", c_uint32),
        ("asked", c_uint32),
        ("answered", c_uint32),
        ("reserved", c_uint32),
        ("answer", Answer),
        ("status", Status),
    )


def swap_environment(directory):
    """As `exec --swap` sets it, but with a socket of the test's own."""
    socket = str(directory / "swap.sock")
    return {"LD_PRELOAD": str(LIBRARY), "GPUDEMO_SWAP": "1", "GPUDEMO_SOCKET": socket}


def channel_files(pid):
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor).startswith("/memfd:gpudemo-swap"):
                found.append(descriptor)
    return found


def waits_at_gate(pid, thread):
    """The library's futexes are of the shared kind, and Python's and libc's are private."""
    call = Path(f"/proc/{pid}/task/{thread}/syscall").read_text().split()
    return call[0] == str(SYS_FUTEX) and not int(call[2], 16) & FUTEX_PRIVATE


def waits_for_lock(pid, thread):
    """The library's locks lie in its data, or in the zeroed mapping that follows."""
    call = Path(f"/proc/{pid}/task/{thread}/syscall").read_text().split()
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    last = max(number for number, line in enumerate(lines) if line.endswith(LIBRARY.name))
    data, zeroed = (line.split()[0].split("-") for line in lines[last : last + 2])
    return call[0] == str(SYS_FUTEX) and int(data[0], 16) <= int(call[1], 16) < int(zeroed[1], 16)


class Channel:
    def __init__(self, pid):
        [path] = channel_files(pid)
        self.file = os.open(path, os.O_RDWR)
        self.memory = mmap.mmap(self.file, 0)
        self.record = Record.from_buffer(self.memory)
        self.status = self.record.status
        assert self.record.magic == MAGIC

    def close(self):
        os.close(self.file)

    def _futex(self, field, operation, value, timeout=None):
        word = ctypes.byref(self.record, field.offset)
        libc.syscall(c_long(SYS_FUTEX), word, c_long(operation), c_long(value), timeout)

    def wake(self):
        self._futex(Record.asked, FUTEX_WAKE, 1)

    def ask(self, step, timeout_ms=10000, wake=True):
        """Leaves a request, and takes no lock."""
        self.record.step, self.record.timeout_ms = step, timeout_ms
        self.record.asked += 1
        if wake:
            self.wake()

    def is_answered(self):
        return self.record.answered == self.record.asked

    def answer(self):
        deadline = time.monotonic() + TIMEOUT
        while (answered := self.record.answered) != self.record.asked:
            if time.monotonic() > deadline:
                raise TimeoutError(f"step {self.record.step} was not answered")
            self._futex(Record.answered, FUTEX_WAIT, answered, (c_long * 2)(1, 0))
        return Answer.from_buffer_copy(self.record.answer)

    def attempt(self, step, timeout_ms=10000):
        fcntl.flock(self.file, fcntl.LOCK_EX)
        try:
            self.wake()
            self.answer()
            self.ask(step, timeout_ms)
            return self.answer()
        finally:
            fcntl.flock(self.file, fcntl.LOCK_UN)

    def take(self, *steps):
        """Each must succeed. Returns the answers."""
        answers = []
        for step in steps:
            answers.append(answer := self.attempt(step))
            assert not answer.outcome, (step, Outcome(answer.outcome), answer.driver_result)
        return answers

    def leave(self):
        """Returns the bytes that were copied, as does `come_back`."""
        return self.take(Step.PAUSE, Step.OUT)[1].copied_bytes

    def come_back(self):
        return self.take(Step.IN, Step.CONTINUE)[0].copied_bytes

    def round_trip(self):
        return self.leave(), self.come_back()


class SwapProgram(Program):
    """`env` holds a `swap_environment`."""

    def __init__(self, env, **options):
        super().__init__(env, **options)
        self.channel = Channel(self.pid)
        self.status = self.channel.status

    def __exit__(self, *_):
        super().__exit__()
        self.channel.close()

    def movable_bytes(self, device=0):
        return self.status.gpus[device].movable_bytes

    def away_bytes(self, device=0):
        return self.status.gpus[device].away_bytes

    def stack_bytes(self):
        self.channel.take(Step.DESCRIBE)
        return self.status.stack_kib << 10

    def waiting_read(self, address, size):
        return self.thread().waiting_call("cuMemcpyDtoH_v2", bytearray(size), address, size)

    def waiting_call(self, function, *arguments, waits=waits_at_gate):
        """Starts a call on a `thread()` whose gate is closed, and returns once it waits there."""
        thread = self.evaluate("threading.get_native_id()")
        pending = self.start(function, *arguments)

        until(lambda: pending.is_done() or waits(self.pid, thread))
        assert not pending.is_done(), f"{function} passed the gate"
        return pending
