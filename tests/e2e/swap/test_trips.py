"""What a trip off the GPU and back moves, keeps and leaves behind."""

import contextlib
import os
import struct
import subprocess

import pytest

from support.cuda import Caller
from support.preload import LIBRARY, status_field, take_steps
from support.program import BLOCK, MIB, NO_ACCESS, OUT, READ, Program, failure, noise, words
from support.swap import State, Staying, Step

NOT_SUPPORTED = 801


def anonymous_bytes(program):
    return status_field(program.pid, "RssAnon") * 1024


def test_a_swap_out_frees_the_gpu_and_a_swap_in_brings_every_byte_back(either_driver, gpu):
    data = noise(5 * BLOCK + 12345)
    address = gpu.upload(data)
    assert gpu.movable_bytes() == 6 * BLOCK
    stacks = gpu.stack_bytes()
    with contextlib.closing(Caller(either_driver)) as nvml:
        gpu.channel.take(Step.PAUSE)
        assert gpu.status.host_needed_bytes == 6 * BLOCK
        before = nvml("used_bytes", gpu.pid)
        [answer] = gpu.channel.take(Step.OUT)
        assert nvml("used_bytes", gpu.pid) <= before - 6 * BLOCK
    assert (answer.verified, answer.copied_bytes) == (1, 6 * BLOCK)
    assert gpu.status.state == State.SWAPPED
    assert gpu.away_bytes() - stacks == gpu.status.host_bytes == 6 * BLOCK
    assert gpu.channel.come_back() == 6 * BLOCK
    assert (gpu.status.state, gpu.away_bytes()) == (State.RUNNING, 0)
    assert gpu.holds(address, data)


def test_one_changed_bit_anywhere_in_a_block_sends_that_block_alone(gpu):
    data = bytearray(noise(2 * BLOCK))
    address = gpu.upload(data)
    gpu.channel.round_trip()
    assert gpu.channel.round_trip() == (0, 2 * BLOCK)
    # The ends, and a word in each of the kernel's four loads and both halves of a pair.
    for offset, bit in [(0, 0), (8, 63), (8192, 31), (16392, 32), (24576, 63), (BLOCK - 8, 63)]:
        gpu.xor(address + offset, address + offset, 1 << bit)
        data[offset + bit // 8] ^= 1 << bit % 8
        assert gpu.channel.round_trip() == (BLOCK, 2 * BLOCK), offset
    assert gpu.holds(address, data)


@pytest.mark.parametrize("size", [8, 16, 8192, 32768, BLOCK])
def test_data_that_only_changed_places_counts_as_changed(gpu, size):
    data = noise(2 * BLOCK)
    address = gpu.upload(data)
    gpu.channel.round_trip()
    data = data[size : 2 * size] + data[:size] + data[2 * size :]
    gpu.write(address, data[: 2 * size])
    assert gpu.channel.round_trip()[0] == max(BLOCK, 2 * size)
    assert gpu.holds(address, data)


def test_zeros_take_no_host_memory_and_come_back_as_zeros(gpu):
    size = 48 * MIB
    address = gpu.allocate(size)
    gpu.fill(address, 0, size)
    gpu.write(address + size - 1, b"\x80")
    before = anonymous_bytes(gpu)
    assert gpu.channel.round_trip() == (BLOCK, BLOCK)
    assert gpu.status.host_bytes == BLOCK
    assert anonymous_bytes(gpu) - before < 12 * MIB
    assert gpu.holds(address, bytes(size - 1) + b"\x80")


def test_a_block_that_became_zeros_gives_its_host_memory_back(gpu):
    data = noise(3 * BLOCK)
    address = gpu.upload(data)
    gpu.channel.round_trip()
    gpu.fill(address + BLOCK, 0, BLOCK)
    assert gpu.channel.round_trip() == (0, 2 * BLOCK)
    assert gpu.status.host_bytes == 2 * BLOCK
    assert gpu.holds(address, data[:BLOCK] + bytes(BLOCK) + data[-BLOCK:])
    gpu.write(address, data)
    assert gpu.channel.round_trip() == (BLOCK, 3 * BLOCK)
    assert gpu.holds(address, data)


@pytest.mark.parametrize("way", ["free", "drop_cache"])
def test_the_host_copy_goes_with_its_allocation_or_on_request(gpu, way):
    size = 24 * MIB
    address = gpu.allocate(size)
    gpu.fill(address, 7, size)
    gpu.channel.round_trip()
    before = anonymous_bytes(gpu)
    if way == "free":
        gpu.cuMemFree_v2(address)
    else:
        gpu.channel.take(Step.DROP_CACHE)
    assert gpu.status.host_bytes == 0
    assert anonymous_bytes(gpu) < before - size + MIB
    assert gpu.channel.round_trip() == ((0, 0) if way == "free" else (size, size))


def test_dropping_the_cache_spares_the_only_copy(gpu):
    data = noise(2 * BLOCK)
    address = gpu.upload(data)
    gpu.channel.take(Step.PAUSE, Step.OUT, Step.DROP_CACHE, Step.IN, Step.DROP_CACHE)
    assert gpu.status.host_bytes == 0
    gpu.channel.take(Step.OUT, Step.IN, Step.CONTINUE)
    assert gpu.holds(address, data)


def test_mappings_come_back_joined_and_with_the_access_that_they_had(gpu):
    data, handle = noise(BLOCK), gpu.create(BLOCK)
    addresses = [gpu.map(handle, BLOCK), *(gpu.map(handle, BLOCK, None, a) for a in (READ, 0))]
    access = [gpu.access(address) for address in addresses]
    gpu.write(addresses[0], data)
    gpu.cuMemRelease(handle)
    assert gpu.channel.round_trip() == (BLOCK, BLOCK)
    assert [gpu.access(address) for address in addresses] == access
    gpu.write(addresses[0], b"joined")
    assert gpu.holds(addresses[1], b"joined" + data[6:])


@pytest.mark.parametrize("access", [None, NO_ACCESS, READ], ids=["unmapped", "closed", "read_only"])
def test_a_handle_that_the_program_cannot_write_travels_too(gpu, access):
    data, handle = noise(BLOCK), gpu.create(BLOCK)
    address = gpu.map(handle, BLOCK)
    gpu.write(address, data)
    gpu.cuMemUnmap(address, BLOCK)
    if access is not None:
        gpu.map(handle, BLOCK, address, access)
    assert gpu.channel.round_trip() == (BLOCK, BLOCK)
    if access is None:
        gpu.cuMemMap(address, BLOCK, 0, handle, 0)
    assert gpu.access(address) == (access or NO_ACCESS)
    gpu.grant(address, BLOCK)
    assert gpu.holds(address, data)


def test_a_handle_is_the_same_one_after_a_trip(gpu):
    handle = gpu.create(BLOCK, exportable=True)
    address = gpu.map(handle, BLOCK)
    properties = gpu.cuMemGetAllocationPropertiesFromHandle(bytearray(32), handle)
    gpu.channel.round_trip()
    assert gpu.cuMemRetainAllocationHandle(OUT, address + 8) == handle
    assert gpu.cuMemGetAllocationPropertiesFromHandle(bytearray(32), handle) == properties
    gpu.cuMemUnmap(address, BLOCK)
    gpu.cuMemRelease(handle)
    assert gpu.movable_bytes() == BLOCK
    gpu.cuMemRelease(handle)
    assert gpu.movable_bytes() == gpu.status.host_bytes == 0


def test_an_exported_handle_stays_on_the_gpu_and_joined_to_its_import(gpu):
    handle = gpu.create(BLOCK, exportable=True)
    own = gpu.map(handle, BLOCK)
    gpu.write(own, b"before")
    assert gpu.channel.round_trip() == (BLOCK, BLOCK)
    descriptor = gpu.cuMemExportToShareableHandle(OUT, handle, 1, 0)
    imported = gpu.map(gpu.cuMemImportFromShareableHandle(OUT, descriptor, 1), BLOCK)
    assert (gpu.movable_bytes(), gpu.status.staying_bytes[Staying.SHARED]) == (0, BLOCK)
    assert gpu.channel.round_trip() == (0, 0)
    gpu.write(own + 6, b" after")
    assert gpu.read(imported, 12) == b"before after"


def test_small_allocations_and_those_of_an_exportable_pool_stay_and_are_reported(gpu):
    small = gpu.upload(b"small" * 200)
    shared = gpu.cuMemAllocFromPoolAsync(OUT, BLOCK, gpu.pool(exportable=True), 0)
    gpu.write(shared, b"shared")
    assert gpu.channel.round_trip() == (0, 0)
    assert list(gpu.status.staying_bytes) == [1000, BLOCK, 0, 0, 0]
    assert (gpu.read(small, 5), gpu.read(shared, 6)) == (b"small", b"shared")
    gpu.cuMemFree_v2(small)
    gpu.cuMemFreeAsync(shared, 0)
    assert not any(gpu.status.staying_bytes)


def test_managed_memory_stays_and_is_reported(simulated):
    address = simulated.cuMemAllocManaged(OUT, BLOCK, 1)
    assert simulated.channel.round_trip() == (0, 0)
    assert simulated.status.staying_bytes[Staying.MANAGED] == BLOCK
    simulated.cuMemFree_v2(address)
    assert not any(simulated.status.staying_bytes)


def test_an_ipc_export_fails_and_says_why_once(either_driver, start_program):
    gpu = start_program(either_driver, stderr=subprocess.PIPE)
    for size in (BLOCK, 64):
        assert failure(gpu.cuIpcGetMemHandle, bytearray(64), gpu.allocate(size)) == NOT_SUPPORTED
    gpu.process.kill()
    with gpu.process.stderr as errors:
        [line] = errors.read().decode().splitlines()
    assert "cuIpcGetMemHandle" in line and "without --swap" in line


def test_the_drivers_checkpoint_can_take_what_a_swap_out_left(either_driver, gpu):
    data = noise(2 * BLOCK)
    address, small = gpu.upload(data), gpu.upload(b"small")
    take_steps(either_driver, gpu.pid)
    gpu.channel.leave()
    take_steps(either_driver, gpu.pid)
    gpu.channel.come_back()
    assert gpu.holds(address, data) and gpu.holds(small, b"small")
    assert gpu.channel.round_trip() == (0, 2 * BLOCK)


def test_a_driver_without_checkpoints_can_swap(sim, start_program):
    sim.use_old_driver()
    gpu, data = start_program(sim.env), noise(BLOCK)
    address = gpu.upload(data)
    assert gpu.channel.round_trip() == (BLOCK, BLOCK)
    assert gpu.holds(address, data)


def test_trips_leak_no_descriptors_mappings_or_gpu_memory(simulated):
    def holdings():
        with open(f"/proc/{simulated.pid}/maps") as maps:
            shared = sum(" rw-s " in line for line in maps)
        return shared, len(os.listdir(f"/proc/{simulated.pid}/fd")), simulated.free_bytes()

    address = simulated.upload(noise(BLOCK))
    simulated.create(BLOCK)
    before = holdings()
    for value in range(4):
        simulated.write(address, words(value))
        simulated.channel.round_trip()
    assert holdings() == before


def test_the_digest_kernel_computes_nh(either_driver):
    """Holds kernels.ptx on a GPU, and its twin on the test driver, to the definition."""
    library = LIBRARY.read_bytes()
    start = library.rindex(b".version", 0, library.index(b".entry swap_digest"))
    data, key = noise(BLOCK, 1), noise(BLOCK, 2)
    count, mask = BLOCK // 8, 2**64 - 1
    plain, keys = struct.unpack(f"{count}Q", data), struct.unpack(f"{count}Q", key)
    keyed = [(word + k) & mask for word, k in zip(plain, keys, strict=True)]
    nh = sum(a * b for a, b in zip(keyed[::2], keyed[1::2], strict=True)) % 2**128
    with Program(either_driver) as gpu:
        kernel = gpu.load(library[start : library.index(0, start)], "swap_digest")
        blocks = words(gpu.upload(data), gpu.upload(bytes(BLOCK - 1) + b"\x80"))
        digests = gpu.upload(bytes(64))
        gpu.launch(kernel, gpu.upload(blocks), gpu.upload(key), digests, blocks=2, threads=512)
        low, middle, high, *_, any_bits = struct.unpack("8Q", gpu.read(digests, 64))
    assert (low + (middle << 32) + (high << 64)) % 2**128 == nh
    assert any_bits == 1 << 63


@pytest.mark.parametrize("refusal", [0, NOT_SUPPORTED])
def test_a_long_run_comes_back_whole_with_or_without_a_kernels_help(sim, simulated, refusal):
    data = noise(17 * BLOCK)
    address = simulated.upload(data)
    sim.set("call.cuMemHostGetDevicePointer", refusal)
    for _ in range(2):
        assert simulated.channel.round_trip()[1] == len(data)
    assert simulated.holds(address, data)
