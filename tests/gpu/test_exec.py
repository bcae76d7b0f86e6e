"""The preload library on the real driver."""

import os
import subprocess
import sys

import pytest

from support.preload import EXEC, LIBRARY, record
from support.sharer import Sharer
from support.target import Target

pytestmark = pytest.mark.gpu


def test_the_real_driver_takes_the_fast_path(real_daemon):
    with Target(256, prefix=EXEC) as target:
        for verb in ("suspend", "resume"):
            assert real_daemon.ctl_json(verb, target.pid)["processes"][0]["fast_path"]
        assert target.verify()
        assert record(target.pid).tracked


def test_queries_wait_out_a_suspension(real_daemon):
    with Sharer({**os.environ, "LD_PRELOAD": str(LIBRARY)}, "proc_address") as target:
        target.do("allocate")
        target.do("start_queries")
        for verb in ("suspend", "resume") * 3:
            assert real_daemon.ctl(verb, target.pid).returncode == 0
        target.do("verify")
        assert target.do("failed_queries")[0] == b""
        assert record(target.pid).tracked


LOOKS_UP_A_VARIABLE = """
import sys
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, context, code, address = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
ptx = b".version 7.0\\n.target sm_75\\n.address_size 64\\n.visible .global .u32 plain = 7;\\n"
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
if sys.argv[1] == "cuModuleGetGlobal_v2":
    assert cuda.cuModuleLoadData(byref(code), ptx) == 0
else:
    assert cuda.cuLibraryLoadData(byref(code), ptx, None, None, 0, None, None, 0) == 0
assert cuda[sys.argv[1]](byref(address), byref(c_size_t()), code, b"plain") == 0
print("found", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("lookup", ["cuModuleGetGlobal_v2", "cuLibraryGetGlobal"])
def test_an_ordinary_variable_leaves_a_process_known_to_be_clean(real_daemon, lookup):
    command = [*EXEC, sys.executable, "-c", LOOKS_UP_A_VARIABLE, lookup]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdout.readline() == b"found\n"
        (process,) = real_daemon.ctl_json("inspect", target.pid)["processes"]
    assert (process["sharing"], process["suspendable"]) == ("none", True)


@pytest.mark.parametrize(
    ("kind", "route", "frees"),
    [
        ("ipc", "runtime", ["close_ipc"]),
        ("ipc", "dlsym", ["close_ipc"]),
        ("vmm", "proc_address", ["release", "unmap"]),
    ],
)
def test_an_importer_is_refused_until_it_lets_go(real_daemon, kind, route, frees):
    if route == "runtime":
        pytest.importorskip("cupy")
    preloaded = {**os.environ, "LD_PRELOAD": str(LIBRARY)}
    with Sharer(os.environ) as exporter, Sharer(preloaded, route) as importer:
        importer.do(f"import_{kind}", exporter.do(f"export_{kind}"))
        for free in frees:
            refusal = real_daemon.ctl_json("suspend", "--assume-unshared", importer.pid)
            assert refusal["error"]["data"]["reason"] == "imported_memory"
            importer.do("verify")
            importer.do(free)

        importer.do("allocate")
        for verb in ("suspend", "resume"):
            assert real_daemon.ctl(verb, importer.pid).returncode == 0
        importer.do("verify")
