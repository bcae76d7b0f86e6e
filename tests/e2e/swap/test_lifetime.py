"""Forks, execs, exits and signals at every moment of a trip."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from support.preload import EXEC, status_field
from support.program import BLOCK, MIB, Program, noise
from support.swap import (
    TRIP,
    Channel,
    Outcome,
    Step,
    channel_files,
    swap_environment,
    waits_at_gate,
)
from support.swap_link import Kind
from support.wait import until

NOT_INITIALIZED, DEINITIALIZED = 3, 4
DATA = noise(2 * BLOCK)

# How many steps are done, and the call within the next one that is held.
MOMENTS = {
    "pausing": (0, "cuLaunchKernel"),
    "paused": (1, None),
    "copying_out": (1, "cuEventSynchronize"),
    "unmapping": (1, "cuMemRelease"),
    "swapped": (2, None),
    "mapping": (2, "cuMemSetAccess"),
    "verifying": (2, "cuLaunchKernel"),
    "back": (3, None),
}
at_every_moment = pytest.mark.parametrize("moment", MOMENTS)


@contextlib.contextmanager
def held_at(sim, gpu, moment):
    done, call = MOMENTS[moment]
    gpu.channel.take(*TRIP[:done])
    if not call:
        yield
        return
    with sim.hold(call) as held:
        gpu.channel.ask(TRIP[done])
        held()
        yield


def finish_trip(gpu, moment):
    assert gpu.channel.answer().outcome == Outcome.DONE
    gpu.channel.take(*TRIP[MOMENTS[moment][0] :])


def thread_names(pid):
    """Reads again if a thread ends meanwhile."""
    try:
        return [name.read_text().strip() for name in Path(f"/proc/{pid}/task").glob("*/comm")]
    except (FileNotFoundError, ProcessLookupError):
        return thread_names(pid)


def test_plain_exec_starts_no_thread_and_no_channel_and_leaves_memory_to_the_driver(either_driver):
    with Program(either_driver, prefix=EXEC) as gpu:
        gpu.cuIpcGetMemHandle(bytearray(64), gpu.upload(DATA))
        assert channel_files(gpu.pid) == []
        assert not any(name.startswith("gpudemo") for name in thread_names(gpu.pid))


def test_exec_swap_costs_nothing_until_cuda_starts_and_reaches_children(either_driver, workdir):
    env = {**either_driver, "GPUDEMO_SOCKET": str(workdir / "no-daemon.sock")}
    prefix = [*EXEC[:-1], "--swap", "--", "env"]
    with Program(env, prefix=prefix, bare=True) as gpu:
        assert gpu.cuDriverGetVersion(None) > 0
        assert (channel_files(gpu.pid), len(thread_names(gpu.pid))) == ([], 1)
        gpu.cuInit(0)
        gpu.use_gpu(0)
        address = gpu.upload(DATA)
        with contextlib.closing(Channel(gpu.pid)) as channel:
            assert channel.round_trip() == (len(DATA), len(DATA))
        assert gpu.holds(address, DATA)


def test_a_forked_child_gets_neither_the_host_copy_nor_the_channel(gpu):
    size = 24 * MIB
    gpu.fill(gpu.allocate(size), 1, size)
    gpu.channel.leave()
    code = """open('/proc/self/status').read(), open('/proc/self/maps').read() + str(
        [os.path.realpath(each.path) for each in os.scandir('/proc/self/fd')])"""
    status, files = gpu.send("evaluate_in_child", code).result()
    child_kib = int(status.split("RssAnon:")[1].split()[0])
    assert child_kib * 1024 < status_field(gpu.pid, "RssAnon") * 1024 - size + MIB
    assert "memfd:gpudemo-swap" not in files and "memfd:gpudemo-preload" in files


def test_a_child_forked_before_cuda_starts_has_a_channel_of_its_own(either_driver, workdir):
    with Program({**either_driver, **swap_environment(workdir)}, bare=True) as parent:
        code = "driver.cuInit(0), open('/proc/self/maps').read().count('gpudemo-swap')"
        assert parent.send("evaluate_in_child", code).result() == (0, 1)
        assert channel_files(parent.pid) == []


@at_every_moment
def test_forks_and_signals_disturb_neither_a_trip_nor_a_waiting_call(sim, simulated, moment):
    gpu, other = simulated, simulated.thread()
    address, waiter = gpu.upload(DATA), other.evaluate("threading.get_ident()")
    with held_at(sim, gpu, moment):
        reading = other.waiting_call("cuMemcpyDtoH_v2", bytearray(len(DATA)), address, len(DATA))
        code = f"[call(name, {address}) for name in ('cuMemFree_v2', 'cuCtxSynchronize')]"
        assert gpu.send("evaluate_in_child", code).result() == [(NOT_INITIALIZED, [])] * 2
        gpu.evaluate(f"signal.pthread_kill({waiter}, signal.SIGUSR1)")
        until(lambda: gpu.evaluate("len(signals)") == 1)
        gpu.process.send_signal(signal.SIGSTOP)
        os.waitpid(gpu.pid, os.WUNTRACED)
        gpu.process.send_signal(signal.SIGCONT)
        assert not reading.is_done()
    finish_trip(gpu, moment)
    assert reading.result() == DATA


def test_the_librarys_threads_take_none_of_the_programs_signals(sim, simulated):
    simulated.upload(noise(10 * BLOCK))
    with held_at(sim, simulated, "copying_out"):
        simulated.evaluate("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) and None")
        simulated.process.send_signal(signal.SIGTERM)
        assert simulated.evaluate("int(signal.sigwait([signal.SIGTERM]))") == signal.SIGTERM
    finish_trip(simulated, "copying_out")


@at_every_moment
def test_an_exit_keeps_its_code_and_waits_for_the_step_under_way(sim, simulated, moment):
    simulated.upload(DATA)
    with held_at(sim, simulated, moment):
        simulated.send("evaluate", "libc.exit(7)")
        if MOMENTS[moment][1]:
            # The driver's exit handlers must not run under the library's feet.
            until(lambda: waits_at_gate(simulated.pid, simulated.pid))
    assert simulated.process.wait(20) == 7


@contextlib.contextmanager
def synchronizing_at_exit(env, workdir):
    with Program({**env, **swap_environment(workdir)}, bare=True) as gpu:
        gpu.evaluate("libc.on_exit(driver.cuCtxSynchronize, None)")
        gpu.cuInit(0)
        gpu.use_gpu(0)
        gpu.upload(DATA)
        yield gpu


def test_an_exit_handler_that_was_set_before_cuda_started_gets_the_gpu_back(sim, workdir):
    with synchronizing_at_exit(sim.env, workdir) as gpu:
        with contextlib.closing(Channel(gpu.pid)) as channel:
            channel.leave()
            gpu.send("evaluate", "libc.exit(7)")
            until(lambda: waits_at_gate(gpu.pid, gpu.pid))
            channel.take(Step.IN)
            channel.ask(Step.CONTINUE)
        assert gpu.process.wait(20) == 7


def test_an_evicted_program_exits_though_a_handler_calls_a_driver_that_has_ended(
    sim, mock, workdir
):
    with synchronizing_at_exit(sim.env, workdir) as gpu:
        mock.evict()
        for call in ("cuCtxPushCurrent", "cuCtxSynchronize", "cuMemCreate", "cuMemGetInfo"):
            sim.set(f"call.{call}", DEINITIALIZED)
        gpu.send("evaluate", "libc.exit(7)")
        mock.send(Kind.GRANT, demand=mock.demand().demand)
        assert gpu.process.wait(20) == 7


def test_an_evicted_program_exits_through_a_handler_that_was_set_before_cuda_started(
    either_driver, mock, workdir
):
    with synchronizing_at_exit(either_driver, workdir) as gpu:
        mock.evict()
        gpu.send("evaluate", "libc.exit(7)")
        mock.send(Kind.GRANT, demand=mock.demand().demand)
        assert gpu.process.wait(20) == 7


def test_an_exit_handler_that_waits_for_room_gets_its_grant(sim, mock, workdir, helper):
    with Program({**sim.env, **swap_environment(workdir)}, bare=True) as gpu:
        gpu.evaluate(f"ctypes.CDLL('{helper}').allocate_at_exit()")
        gpu.cuInit(0)
        gpu.use_gpu(0)
        mock.impose(restricted=1)
        gpu.send("evaluate", "libc.exit(1)")
        mock.send(Kind.GRANT, demand=mock.demand().demand)
        assert gpu.process.wait(20) == 0


def test_a_cancelled_thread_leaves_no_lock_held(mock, simulated, helper):
    mock.until(lambda report: report.idle)
    assert simulated.evaluate(f"ctypes.CDLL('{helper}').allocate_while_cancelled()") == 0
    address = simulated.upload(DATA)
    mock.evict()
    mock.grant()
    assert simulated.holds(address, DATA)


@at_every_moment
def test_an_exec_leaves_nothing_of_the_channel_behind(sim, simulated, moment):
    simulated.upload(DATA)
    with held_at(sim, simulated, moment):
        simulated.send("evaluate", "os.execvp('cat', ['cat'])")
        until(lambda: thread_names(simulated.pid) == ["cat"])
    until(lambda: sorted(os.listdir(f"/proc/{simulated.pid}/fd")) == ["0", "1", "2"])


@at_every_moment
def test_a_signal_that_ends_a_program_ends_it_at_once(sim, simulated, moment):
    simulated.upload(DATA)
    with held_at(sim, simulated, moment):
        simulated.process.terminate()
        assert simulated.process.wait(20) == -signal.SIGTERM


def test_a_swapped_program_can_exit(gpu):
    gpu.upload(DATA)
    gpu.channel.leave()
    gpu.send("evaluate", "libc.exit(7)")
    assert gpu.process.wait(20) == 7
