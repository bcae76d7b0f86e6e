"""A CUDA program whose every driver call a test makes, on the real driver or the test driver.

    with Program(sim.env) as gpu:
        address = gpu.cuMemAlloc_v2(OUT, 4 * MIB)

An argument is a number; OUT, for a word that the call fills in; bytes, to point at; a bytearray,
which is also handed back; or a list of bytes, for an array of pointers.
"""

import copy
import itertools
import os
import pickle
import random
import select
import struct
import subprocess
import sys
import zlib
from pathlib import Path

from support.target import DriverError

MIB = 1 << 20
BLOCK = 2 * MIB
OUT = None
TIMEOUT = 30
NO_ACCESS, READ, READ_WRITE = 0, 1, 3
STACK_SIZE = 0
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
PINNED = DEVICE = POSIX_DESCRIPTOR = NON_BLOCKING = 1

# Its twin is in tests/sim/cpu/swap.cu.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry program_xor(.param .u64 to, .param .u64 from, .param .u64 mask, .param .u64 delay)
{
    .reg .pred early;
    .reg .u64 now, end, address, word, bits;
    ld.param.u64 end, [delay];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
spin:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra spin;
    ld.param.u64 address, [from];
    ld.global.u64 word, [address];
    ld.param.u64 bits, [mask];
    xor.b64 word, word, bits;
    ld.param.u64 address, [to];
    st.global.u64 [address], word;
    ret;
}
"""


def words(*values):
    return struct.pack(f"{len(values)}Q", *values)


def noise(size, seed=0):
    """Bytes of which no two blocks are alike."""
    period = random.Random(seed).randbytes(4099)
    return (period * (size // len(period) + 1))[:size]


def failure(call, *arguments, **options):
    """The CUresult of one of a program's methods."""
    try:
        call(*arguments, **options)
    except DriverError as error:
        return error.code
    return 0


class Pending:
    """A request that has been sent."""

    def __init__(self, program, number, name):
        self._program, self._number, self._name = program, number, name

    def is_done(self, within=0):
        while self._number not in self._program.answers:
            if not self._program.receive(within):
                return False
        return True

    def result(self):
        """What the call handed back: nothing, one value or a list. Raises DriverError."""
        if not self.is_done(TIMEOUT):
            raise TimeoutError(f"{self._name} did not return")
        code, values = self._program.answers[self._number]
        if code:
            raise DriverError(code)
        return values[0] if len(values) == 1 else values or None


class Program:
    """Starts in the first GPU's primary context, unless `bare`. `env` adds to this process's."""

    def __init__(self, env=None, prefix=(), bare=False, **options):
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-I", "-S", Path(__file__).with_name("program_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(env or {})},
            **options,
        )
        self.pid = self.process.pid
        self.answers, self._numbers, self._thread = {}, itertools.count(), None
        self._kernels = {}
        if not bare:
            self.cuInit(0)
            self.context = self.use_gpu(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(TIMEOUT)
        self.process.stdin.raw.close()
        self.process.stdout.close()

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            if not (more := os.read(self.process.stdout.fileno(), size - len(data))):
                raise EOFError("the program has ended")
            data += more
        return data

    def receive(self, timeout):
        if not select.select([self.process.stdout], [], [], timeout)[0]:
            return False
        number, answer = pickle.loads(self._read(int.from_bytes(self._read(8), "little")))
        self.answers[number] = answer
        return True

    def send(self, action, *arguments):
        """Starts one of program_server.py's functions."""
        number = next(self._numbers)
        pickle.dump((self._thread, number, action, arguments), self.process.stdin)
        self.process.stdin.flush()
        return Pending(self, number, arguments[0] if action == "call" else action)

    def start(self, function, *arguments):
        """Starts a driver call, given by its symbol or its address."""
        return self.send("call", function, *arguments)

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)
        return lambda *arguments: self.start(name, *arguments).result()

    def evaluate(self, expression):
        return self.send("evaluate", expression).result()

    def thread(self):
        """The same program, as a new thread in the first context sees it."""
        other = copy.copy(self)
        other._thread = next(self._numbers)
        other.cuCtxSetCurrent(self.context)
        return other

    def use_gpu(self, device):
        context = self.cuDevicePrimaryCtxRetain(OUT, device)
        self.cuCtxSetCurrent(context)
        return context

    def allocate(self, size):
        return self.cuMemAlloc_v2(OUT, size)

    def upload(self, data):
        address = self.allocate(len(data))
        self.write(address, data)
        return address

    def host_pages(self, size):
        return self.send("host_pages", size).result()

    def stream(self):
        return self.cuStreamCreate(OUT, NON_BLOCKING)

    def pool(self, device=0, exportable=False):
        return self.cuMemPoolCreate(OUT, struct.pack("4i72x", PINNED, exportable, DEVICE, device))

    def create(self, size, device=0, exportable=False):
        properties = struct.pack("4i16x", PINNED, exportable, DEVICE, device)
        return self.cuMemCreate(OUT, size, properties, 0)

    def reserve(self, size, alignment=0):
        return self.cuMemAddressReserve(OUT, size, alignment, 0, 0)

    def grant(self, address, size, access=READ_WRITE, device=0):
        self.cuMemSetAccess(address, size, struct.pack("3i", DEVICE, device, access), 1)

    def access(self, address, device=0):
        return self.cuMemGetAccess(OUT, struct.pack("2i", DEVICE, device), address)

    def map(self, handle, size, address=None, access=READ_WRITE, device=0):
        address = address or self.reserve(size)
        self.cuMemMap(address, size, 0, handle, 0)
        if access:
            self.grant(address, size, access, device)
        return address

    def write(self, address, data):
        self.cuMemcpyHtoD_v2(address, bytes(data), len(data))
        self.cuStreamSynchronize(0)  # from pageable memory, the call may return before it lands

    def fill(self, address, byte, size):
        self.cuMemsetD8_v2(address, byte, size)
        self.cuStreamSynchronize(0)

    def read(self, address, size):
        return self.cuMemcpyDtoH_v2(bytearray(size), address, size)

    def checksum(self, address, size):
        """The CRC-32 of a range."""
        return self.send("checksum", address, size).result()

    def holds(self, address, data):
        return self.checksum(address, len(data)) == zlib.crc32(data)

    def free_bytes(self):
        return self.cuMemGetInfo_v2(OUT, OUT)[0]

    def load(self, ptx, name):
        return self.cuModuleGetFunction(OUT, self.cuModuleLoadData(OUT, ptx), name.encode())

    def launch(self, kernel, *arguments, blocks=1, threads=1, stream=0):
        pointers = [words(each) for each in arguments]
        self.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, 0)

    def launch_xor(self, to, source, mask=0, delay_ms=0, stream=0):
        """Queues a wait, and a kernel that stores one word from `source`, XOR `mask`."""
        context = self.cuCtxGetCurrent(OUT)
        if context not in self._kernels:
            self._kernels[context] = self.load(PTX, "program_xor")
        if delay_ms:  # on the test driver a kernel's stores come at its start
            self.launch(self._kernels[context], to, to, 0, delay_ms * 10**6, stream=stream)
        self.launch(self._kernels[context], to, source, mask, 0, stream=stream)

    def xor(self, to, source, mask=0):
        self.launch_xor(to, source, mask)
        self.cuCtxSynchronize()
