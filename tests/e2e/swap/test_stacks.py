"""A swap-out by hand also frees the stacks of the GPU's threads."""

import contextlib

import pytest

from support.cuda import Caller
from support.node import BUSY
from support.program import BLOCK, MIB, OUT, STACK_SIZE, Program, noise
from support.swap import Outcome, Step

INVALID_VALUE, OUT_OF_MEMORY = 1, 2
LIMIT = 1536
DATA = noise(BLOCK)


@pytest.mark.parametrize("data", [DATA, b""], ids=["with data", "with none"])
def test_the_stacks_leave_and_return_with_the_programs_limit(either_driver, gpu, data):
    gpu.cuCtxSetLimit(STACK_SIZE, LIMIT)
    address, stacks = data and gpu.upload(data), gpu.stack_bytes()
    with contextlib.closing(Caller(either_driver)) as nvml:
        before = nvml("used_bytes", gpu.pid)
        gpu.channel.leave()
        freed = before - nvml("used_bytes", gpu.pid)
    assert gpu.away_bytes() == len(data) + stacks == pytest.approx(freed, abs=4 * MIB)
    assert stacks > 100 * MIB and gpu.stack_bytes() == 0
    gpu.channel.come_back()
    assert (gpu.away_bytes(), gpu.movable_bytes(), gpu.stack_bytes()) == (0, len(data), stacks)
    assert gpu.cuCtxGetLimit(OUT, STACK_SIZE) == LIMIT
    assert not data or gpu.holds(address, data)


@pytest.mark.parametrize("call", ["cuCtxSetLimit", "cuMemCreate"])
def test_a_swap_in_without_room_leaves_the_stacks_out_too(sim, simulated, call):
    simulated.cuCtxSetLimit(STACK_SIZE, LIMIT)
    address = simulated.upload(DATA)
    simulated.channel.leave()
    free, away = simulated.free_bytes(), simulated.away_bytes()
    sim.set(f"call.{call}", OUT_OF_MEMORY, once=True)
    assert simulated.channel.attempt(Step.IN).outcome == Outcome.NO_GPU_ROOM
    assert (simulated.free_bytes(), simulated.away_bytes()) == (free, away)
    simulated.channel.come_back()
    assert simulated.cuCtxGetLimit(OUT, STACK_SIZE) == LIMIT and simulated.holds(address, DATA)


def test_a_swap_in_with_no_room_for_the_stacks_too_does_not_begin(sim, simulated):
    simulated.cuCtxSetLimit(STACK_SIZE, LIMIT)
    simulated.upload(DATA)
    simulated.channel.leave()
    sim.set("call.cuCtxSetLimit", INVALID_VALUE)
    with Program(sim.env) as neighbour:
        neighbour.allocate(neighbour.free_bytes() - simulated.away_bytes() + BLOCK)
        assert simulated.channel.attempt(Step.IN).outcome == Outcome.NO_GPU_ROOM


def test_stacks_that_are_away_take_nothing_from_a_limit(sim, start_program):
    gpu = start_program({**sim.env, "GPUDEMO_SWAP_LIMIT": "1G"})
    gpu.cuCtxSetLimit(STACK_SIZE, LIMIT)
    gpu.upload(DATA)
    gpu.channel.leave()
    assert gpu.free_bytes() == 1024 * MIB - len(DATA)


@pytest.mark.parametrize("spared", [0, 1])
def test_stacks_that_the_driver_will_not_resize_stay(sim, simulated, spared):
    simulated.cuCtxSetLimit(STACK_SIZE, LIMIT)
    simulated.upload(DATA)
    sim.set("call.cuCtxSetLimit", INVALID_VALUE, once=True, after=spared)
    simulated.channel.leave()
    assert simulated.away_bytes() == len(DATA)
    simulated.channel.come_back()
    assert simulated.cuCtxGetLimit(OUT, STACK_SIZE) == LIMIT


def test_a_grant_brings_back_the_stacks_of_an_evicted_program(mock, gpu):
    gpu.cuCtxSetLimit(STACK_SIZE, LIMIT)
    address = gpu.upload(DATA)
    mock.evict()
    assert gpu.away_bytes() == len(DATA)
    gpu.channel.take(Step.PAUSE, Step.OUT, Step.CONTINUE)
    reading = gpu.waiting_read(address, len(DATA))
    assert mock.demand().status.gpus[0].away_bytes > 100 * MIB
    mock.grant()
    assert reading.result() == DATA and gpu.cuCtxGetLimit(OUT, STACK_SIZE) == LIMIT


def test_inspect_and_resume_count_the_stacks(node, swapper):
    program = swapper(16)
    program.cuCtxSetLimit(STACK_SIZE, LIMIT)
    (running,) = node.do("inspect", program)["processes"]
    (member,) = node.do("suspend", program, keep_context=True)["processes"]
    (swapped,) = node.do("inspect", program)["processes"]
    assert running["staying_bytes"] == swapped["staying_bytes"] < 16 * MIB
    assert member["memory_bytes"] == running["memory_bytes"] - running["staying_bytes"]
    filler = node.filler(leave_mib=64)
    assert node.do("inspect", program)["processes"][0]["resumable"] is False
    assert node.refusal("resume", program).code == BUSY
    filler.close()
    node.do("resume", program, wait_ms=10000)
    assert program.is_intact()
