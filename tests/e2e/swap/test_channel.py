"""The library's end of the channel, under callers that die, err or scribble."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.program import BLOCK, noise
from support.swap import TRIP, Outcome, Record, State, Step

DATA = noise(BLOCK) + bytes(BLOCK)
RUNNING, PAUSED, SWAPPED = State
MOVES = {
    Step.PAUSE: {RUNNING: PAUSED, PAUSED: PAUSED},
    Step.OUT: {PAUSED: SWAPPED, SWAPPED: SWAPPED},
    Step.IN: {SWAPPED: PAUSED, PAUSED: PAUSED},
    Step.CONTINUE: {PAUSED: RUNNING, RUNNING: RUNNING},
    Step.DESCRIBE: {state: state for state in State},
    Step.DROP_CACHE: {state: state for state in State},
}

DYING_CALLER = """
import fcntl, os, sys
from support.swap import Channel
pid, step, wake = map(int, sys.argv[1:])
channel = Channel(pid)
fcntl.flock(channel.file, fcntl.LOCK_EX)
channel.ask(step, wake=wake)
os.kill(os.getpid(), 9)
"""


def test_the_record_names_its_process_and_cannot_be_resized(gpu):
    record = gpu.channel.record
    assert (record.pid, record.version) == (gpu.pid, 1)
    for size in (0, 1 << 20):
        with pytest.raises(PermissionError):
            os.ftruncate(gpu.channel.file, size)


@pytest.mark.parametrize("seed", range(2))
def test_steps_in_any_order_are_taken_or_refused_as_the_state_says(gpu, seed):
    choose, state, data = random.Random(seed), RUNNING, bytearray(DATA)
    address, stacks = gpu.upload(data), gpu.stack_bytes()
    gpu.channel.record.asked = 2**32 - 40  # so that the count wraps
    for _ in range(100):
        step = choose.choice([*Step, *TRIP, choose.randrange(1000, 2**32)])
        moves = MOVES.get(step, {})
        refusal = Outcome.WRONG_STATE if moves else Outcome.UNKNOWN_STEP
        assert gpu.channel.attempt(step).outcome == (Outcome.DONE if state in moves else refusal)
        state = moves.get(state, state)
        assert gpu.status.state == state
        assert gpu.away_bytes() == (len(data) + stacks if state == SWAPPED else 0)
        if state == RUNNING:
            assert gpu.holds(address, data)
            offset = choose.randrange(len(data))
            data[offset] = choose.randrange(256)
            gpu.write(address + offset, data[offset : offset + 1])


@pytest.mark.parametrize("seed", range(2))
def test_garbage_in_the_record_at_any_time_harms_nothing(simulated, seed):
    choose, channel = random.Random(seed), simulated.channel
    address, other = simulated.upload(DATA), simulated.thread()
    reads = []
    for _ in range(300):
        start = choose.randrange(choose.choice([Record.answer.offset, len(channel.memory)]))
        size = choose.randint(1, len(channel.memory) - start)
        channel.memory[start : start + size] = choose.choice([choose.randbytes, bytes])(size)
        channel.ask(choose.choice([*Step, *TRIP, channel.record.step]), choose.choice([0, 1, 1000]))
        if choose.random() < 0.3:
            channel.record.answered = channel.record.asked = choose.getrandbits(32)
            channel.ask(choose.choice(TRIP))
            channel.answer()
        if choose.random() < 0.1:
            reads.append(other.send("checksum", address, len(DATA)))
    channel.record.asked = choose.getrandbits(32)
    channel.attempt(Step.IN)
    channel.take(Step.CONTINUE)
    assert {each.result() for each in reads} == {simulated.checksum(address, len(DATA))}
    assert simulated.holds(address, DATA)
    assert (simulated.status.state, simulated.movable_bytes()) == (RUNNING, len(DATA))


@pytest.mark.parametrize("wake", [1, 0], ids=["after_waking", "before_waking"])
def test_a_step_outlives_its_caller_and_the_next_caller_goes_on(simulated, wake):
    address = simulated.upload(DATA)
    for step, state in zip(TRIP, [PAUSED, SWAPPED, PAUSED, RUNNING], strict=True):
        command = [
            sys.executable,
            "-S",
            "-c",
            DYING_CALLER,
            *map(str, [simulated.pid, +step, wake]),
        ]
        caller = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=60)
        assert caller.returncode == -signal.SIGKILL
        simulated.channel.take(Step.DESCRIBE)
        assert simulated.status.state == state
    assert simulated.holds(address, DATA)
