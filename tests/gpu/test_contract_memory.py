"""What swapping relies on in the driver, checked on the test driver and the real one alike."""

import contextlib
import os
import struct

import pytest

from support.cuda import Caller
from support.preload import take_steps
from support.program import (
    BLOCK,
    GLOBAL,
    MIB,
    NO_ACCESS,
    OUT,
    READ,
    READ_WRITE,
    RELAXED,
    STACK_SIZE,
    THREAD_LOCAL,
    Program,
    failure,
    words,
)

OUT_OF_MEMORY = 2
INVALID_VALUE, ILLEGAL_STATE, ILLEGAL_ADDRESS, ALREADY_REGISTERED = 1, 401, 700, 712
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901
PER_THREAD_STREAM = PER_THREAD_LOOKUP = 2
RELEASE_THRESHOLD, USED_NOW = 4, 7
MEMORY_TYPE, DEVICE_ORDINAL, ON_DEVICE = 2, 9, 2


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def env(request):
    return request.getfixturevalue("sim").env if request.param == "simulated" else {}


@pytest.fixture
def gpu(env):
    with Program(env) as program:
        yield program


def two_adjacent_mappings(gpu, access=READ_WRITE):
    base = gpu.reserve(3 * BLOCK)
    for offset in (0, BLOCK):
        gpu.map(gpu.create(BLOCK), BLOCK, base + offset, access)
    return base


def test_reserved_addresses_are_aligned_and_take_no_memory(gpu):
    free = gpu.free_bytes()
    assert gpu.reserve(BLOCK) % BLOCK == 0
    assert gpu.reserve(1024 * MIB, alignment=64 * MIB) % (64 * MIB) == 0
    assert gpu.free_bytes() > free - 64 * MIB


def test_the_stack_limit_frees_memory_on_a_full_gpu_and_can_be_raised_after_a_refusal(gpu):
    address = gpu.upload(words(5))
    gpu.cuCtxSetLimit(STACK_SIZE, 1024)
    gpu.xor(address, address, 1)
    gpu.allocate(gpu.free_bytes() - 16 * MIB)
    gpu.cuCtxSetLimit(STACK_SIZE, 0)
    assert gpu.free_bytes() > 100 * MIB
    filler = gpu.allocate(gpu.free_bytes() - 16 * MIB)
    assert failure(gpu.cuCtxSetLimit, STACK_SIZE, 1024) == OUT_OF_MEMORY
    gpu.cuMemFree_v2(filler)
    gpu.cuCtxSetLimit(STACK_SIZE, 1024)
    assert gpu.free_bytes() < 100 * MIB
    gpu.xor(address, address, 2)
    assert gpu.read(address, 8) == words(6)


def test_two_mappings_of_a_handle_show_the_same_memory_and_outlive_it(env, gpu):
    size = 128 * MIB
    handle = gpu.create(size)
    first, second = gpu.map(handle, size), gpu.map(handle, size)
    gpu.write(first + 100, b"both")
    gpu.cuMemRelease(handle)
    gpu.cuMemUnmap(first, size)
    assert gpu.read(second + 100, 4) == b"both"
    with contextlib.closing(Caller(env)) as nvml:
        used = nvml("used_bytes", gpu.pid)
        gpu.cuMemUnmap(second, size)
        assert nvml("used_bytes", gpu.pid) <= used - size


def test_a_handle_keeps_its_contents_while_unmapped_and_maps_without_access(gpu):
    handle = gpu.create(BLOCK)
    address = gpu.map(handle, BLOCK)
    gpu.write(address, b"kept")
    gpu.cuMemUnmap(address, BLOCK)
    gpu.map(handle, BLOCK, address, NO_ACCESS)
    assert gpu.access(address) == NO_ACCESS
    gpu.grant(address, BLOCK)
    assert gpu.read(address, 4) == b"kept"


def test_a_handle_is_mapped_only_whole_and_only_where_nothing_is(gpu):
    handle, address = gpu.create(2 * BLOCK), gpu.reserve(4 * BLOCK)
    assert failure(gpu.cuMemMap, address, BLOCK, BLOCK, handle, 0)
    assert failure(gpu.cuMemMap, address, BLOCK, 0, handle, 0)
    gpu.map(handle, 2 * BLOCK, address)
    assert failure(gpu.cuMemMap, address + BLOCK, 2 * BLOCK, 0, handle, 0)
    assert failure(gpu.cuMemUnmap, address, BLOCK)


def test_a_mapping_gives_its_handle_back(gpu):
    handle = gpu.create(BLOCK)
    address = gpu.map(handle, BLOCK)
    assert gpu.cuMemRetainAllocationHandle(OUT, address + 8) == handle
    gpu.cuMemRelease(handle)
    gpu.cuMemUnmap(address, BLOCK)
    properties = gpu.cuMemGetAllocationPropertiesFromHandle(bytearray(32), handle)
    assert struct.unpack_from("4i", properties) == (1, 0, 1, 0)


def test_handles_take_no_descriptors(gpu):
    gpu.create(BLOCK)
    before = len(os.listdir(f"/proc/{gpu.pid}/fd"))
    for _ in range(20):
        gpu.create(BLOCK)
    assert len(os.listdir(f"/proc/{gpu.pid}/fd")) == before


@pytest.mark.parametrize("use", ["kernel", "copy_in", "copy_out", "fill"])
@pytest.mark.parametrize("lack", ["mapping", "access"])
def test_memory_without_a_mapping_or_access_cannot_be_used(gpu, lack, use):
    address = gpu.map(gpu.create(BLOCK), BLOCK, access=READ_WRITE if lack == "mapping" else None)
    if lack == "mapping":
        gpu.cuMemUnmap(address, BLOCK)
    uses = {
        "kernel": lambda: gpu.xor(address, address),
        "copy_in": lambda: gpu.write(address, bytes(8)),
        "copy_out": lambda: gpu.read(address, 8),
        "fill": lambda: gpu.fill(address, 1, 8),
    }
    assert failure(uses[use])


def test_access_belongs_to_one_mapping(gpu):
    handle = gpu.create(BLOCK)
    writable, readable = gpu.map(handle, BLOCK), gpu.map(handle, BLOCK, access=READ)
    assert (gpu.access(writable), gpu.access(readable)) == (READ_WRITE, READ)
    gpu.write(writable, words(5))
    gpu.xor(writable + 8, readable, 3)
    assert gpu.read(writable + 8, 8) == words(6)
    assert failure(gpu.xor, readable, writable)


def test_calls_span_adjacent_mappings_but_no_gap(gpu):
    base = two_adjacent_mappings(gpu, NO_ACCESS)
    gpu.grant(base, 2 * BLOCK)
    gpu.fill(base, 7, 2 * BLOCK)
    gpu.write(base + BLOCK - 2, b"span")
    assert gpu.read(base + BLOCK - 3, 6) == b"\7span\7"
    assert failure(gpu.grant, base, 3 * BLOCK)
    gpu.cuMemUnmap(base, 2 * BLOCK)
    gpu.cuMemAddressFree(base, 3 * BLOCK)


def test_a_copy_cannot_run_past_the_last_mapping(gpu):
    assert failure(gpu.read, two_adjacent_mappings(gpu) + 2 * BLOCK - 4, 8)


def test_mapped_memory_is_device_memory_that_ipc_and_free_refuse(gpu):
    address = two_adjacent_mappings(gpu) + BLOCK
    assert gpu.cuPointerGetAttribute(OUT, MEMORY_TYPE, address) == ON_DEVICE
    assert gpu.cuPointerGetAttribute(OUT, DEVICE_ORDINAL, address) == 0
    assert failure(gpu.cuIpcGetMemHandle, bytearray(64), address) == INVALID_VALUE
    assert failure(gpu.cuMemFree_v2, address) == INVALID_VALUE


def test_the_range_of_a_mapped_address_is_one_mapping(gpu):
    address = two_adjacent_mappings(gpu) + BLOCK
    assert gpu.cuMemGetAddressRange_v2(OUT, OUT, address + 8) == [address, BLOCK]


def test_mapped_memory_outlives_a_reset_of_the_context(gpu):
    address = gpu.map(gpu.create(BLOCK), BLOCK)
    gpu.write(address, b"kept")
    gpu.cuDevicePrimaryCtxReset_v2(0)
    assert gpu.cuDevicePrimaryCtxGetState(0, OUT, OUT)[1] == 0
    gpu.use_gpu(0)
    assert gpu.read(address, 4) == b"kept"


def test_a_copy_cannot_span_two_host_registrations(gpu):
    host, address = gpu.host_pages(2 * BLOCK), gpu.allocate(2 * BLOCK)
    gpu.cuMemHostRegister_v2(host + BLOCK, BLOCK, 0)
    assert failure(gpu.cuMemHostRegister_v2, host, 2 * BLOCK, 0) == ALREADY_REGISTERED
    gpu.cuMemHostRegister_v2(host, BLOCK, 0)
    assert failure(gpu.cuMemcpyHtoDAsync_v2, address, host, 2 * BLOCK, 0) == INVALID_VALUE
    gpu.cuMemcpyHtoDAsync_v2(address, host + BLOCK, BLOCK, 0)


def test_a_checkpoint_keeps_handles_mappings_and_reserved_addresses(env, gpu):
    twice, unmapped = gpu.create(BLOCK), gpu.create(BLOCK)
    first, second, spare = gpu.map(twice, BLOCK), gpu.map(twice, BLOCK), gpu.map(unmapped, BLOCK)
    gpu.write(first, b"twice")
    gpu.write(spare, b"unmapped")
    gpu.cuMemUnmap(spare, BLOCK)
    take_steps(env, gpu.pid)
    gpu.write(first + 5, b"!")
    assert gpu.read(second, 6) == b"twice!"
    assert gpu.read(gpu.map(unmapped, BLOCK, spare), 8) == b"unmapped"


def test_a_pitch_is_a_multiple_of_512_bytes(gpu):
    assert gpu.cuMemAllocPitch_v2(OUT, OUT, 1025, 3, 4)[1] == 1536


def test_stream_ordered_memory_comes_from_the_current_pool(gpu):
    stream, pool = gpu.stream(), gpu.pool()
    default = gpu.cuDeviceGetDefaultMemPool(OUT, 0)
    assert gpu.cuDeviceGetMemPool(OUT, 0) == default
    gpu.cuDeviceSetMemPool(0, pool)
    gpu.cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, words(BLOCK))
    address = gpu.cuMemAllocAsync(OUT, BLOCK, stream)
    assert [gpu.cuMemPoolGetAttribute(each, USED_NOW, OUT) for each in (default, pool)] == [
        0,
        BLOCK,
    ]
    assert gpu.cuMemPoolGetAttribute(pool, RELEASE_THRESHOLD, OUT) == BLOCK
    gpu.cuMemFreeAsync(address, stream)
    gpu.cuStreamSynchronize(stream)
    assert gpu.cuMemPoolGetAttribute(pool, USED_NOW, OUT) == 0


def test_each_thread_has_a_default_stream_of_its_own(gpu):
    other = gpu.thread()
    streams = [(gpu, 0), (gpu, PER_THREAD_STREAM), (other, PER_THREAD_STREAM), (gpu, gpu.stream())]
    assert len({thread.cuStreamGetId(stream, OUT) for thread, stream in streams}) == 4
    assert {thread.cuStreamGetCtx(stream, OUT) for thread, stream in streams} == {gpu.context}
    begin, _ = gpu.cuGetProcAddress_v2(b"cuStreamBeginCapture", OUT, 12000, PER_THREAD_LOOKUP, OUT)
    gpu.start(begin, 0, RELAXED).result()
    assert [each.cuStreamIsCapturing_ptsz(0, OUT) for each in (gpu, other)] == [1, 0]
    assert gpu.cuStreamEndCapture_ptsz(0, OUT)


def test_a_capture_begins_and_ends_once_and_not_on_the_legacy_stream(gpu):
    stream = gpu.stream()
    assert failure(gpu.cuStreamBeginCapture_v2, 0, GLOBAL) == CAPTURE_UNSUPPORTED
    gpu.cuStreamBeginCapture_v2(stream, GLOBAL)
    assert failure(gpu.cuStreamBeginCapture_v2, stream, GLOBAL) == ILLEGAL_STATE
    assert gpu.cuStreamEndCapture(stream, OUT)
    assert failure(gpu.cuStreamEndCapture, stream, OUT) == ILLEGAL_STATE


@pytest.mark.parametrize("mode", [GLOBAL, RELAXED])
def test_synchronizing_the_context_from_any_thread_breaks_a_capture(gpu, mode):
    stream, other = gpu.stream(), gpu.thread()
    other.cuThreadExchangeStreamCaptureMode(words(RELAXED))
    gpu.cuStreamBeginCapture_v2(stream, mode)
    assert failure(other.cuCtxSynchronize) == CAPTURE_UNSUPPORTED
    assert failure(gpu.cuStreamEndCapture, stream, OUT) == CAPTURE_INVALIDATED


def test_a_capture_survives_a_synchronisation_that_began_before_it(gpu):
    stream, other, word = gpu.stream(), gpu.thread(), gpu.upload(words(0))
    gpu.launch_xor(word, word, delay_ms=600, stream=gpu.stream())
    waiting = other.start("cuCtxSynchronize")
    assert not waiting.is_done(within=0.3)
    gpu.cuStreamBeginCapture_v2(stream, GLOBAL)
    waiting.result()
    assert gpu.cuStreamEndCapture(stream, OUT)


def test_a_capture_ends_with_its_stream(gpu):
    stream = gpu.stream()
    gpu.cuStreamBeginCapture_v2(stream, GLOBAL)
    gpu.cuStreamDestroy_v2(stream)
    gpu.cuCtxSynchronize()


@pytest.mark.parametrize("name", ["cuEventQuery", "cuMemAlloc", "cuMemFree", "cuMemHostUnregister"])
def test_an_unsafe_call_breaks_another_threads_capture_only_if_both_are_global(gpu, name):
    stream, other, host = gpu.stream(), gpu.thread(), gpu.host_pages(4 * BLOCK)
    modes = [(GLOBAL, RELAXED), (RELAXED, GLOBAL), (THREAD_LOCAL, GLOBAL), (GLOBAL, GLOBAL)]
    for index, (capture_mode, thread_mode) in enumerate(modes):
        event = gpu.cuEventCreate(OUT, 0)
        gpu.cuEventRecord(event, 0)
        gpu.cuEventSynchronize(event)
        gpu.cuMemHostRegister_v2(host + index * BLOCK, BLOCK, 0)
        call = {
            "cuEventQuery": (other.cuEventQuery, event),
            "cuMemAlloc": (other.allocate, BLOCK),
            "cuMemFree": (other.cuMemFree_v2, gpu.allocate(BLOCK)),
            "cuMemHostUnregister": (other.cuMemHostUnregister, host + index * BLOCK),
        }[name]
        other.cuThreadExchangeStreamCaptureMode(words(thread_mode))
        gpu.cuStreamBeginCapture_v2(stream, capture_mode)
        results = failure(*call), failure(gpu.cuStreamEndCapture, stream, OUT)
        breaks = capture_mode == thread_mode == GLOBAL
        assert results == ((CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED) if breaks else (0, 0)), index


@pytest.mark.parametrize("work", ["kernel", "fill"])
def test_the_test_driver_fails_work_that_was_queued_before_an_unmap(sim, work):
    with Program(sim.env) as gpu:
        address = gpu.map(gpu.create(BLOCK), BLOCK)
        if work == "kernel":
            gpu.launch_xor(address, address)
        else:
            gpu.cuMemsetD8_v2(address, 1, 8)
        gpu.cuMemUnmap(address, BLOCK)
        assert failure(gpu.cuCtxSynchronize) == ILLEGAL_ADDRESS


def test_the_test_driver_grants_access_to_each_gpu_apart_and_can_soil_fresh_memory(sim):
    sim.set("gpus", 2)
    sim.set("fresh_byte", 0xA5)
    with Program(sim.env) as gpu:
        handle = gpu.create(BLOCK)
        shared, private = gpu.map(handle, BLOCK), gpu.map(handle, BLOCK)
        gpu.grant(shared, BLOCK, device=1)
        gpu.use_gpu(1)
        gpu.xor(shared, shared, 0xFF)
        assert gpu.read(private, 2) == b"\x5a\xa5"
        assert failure(gpu.xor, private, private) == ILLEGAL_ADDRESS
