#include "client/preload/swap/move/trip.h"

#include <string.h>

#include "client/preload/swap/base/gate.h"
#include "client/preload/swap/base/status.h"
#include "client/preload/swap/base/threads.h"
#include "client/preload/swap/memory/allocations.h"
#include "client/preload/swap/move/disk.h"
#include "client/preload/swap/move/outbound.h"
#include "client/preload/swap/move/stacks.h"

#define EACH_CARGO(cargo) \
    for (struct cargo *cargo = cargoes; cargo < cargoes + status_gpu_count(); cargo++)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint wanting;
static bool paused;
static bool digested;
static struct cargo cargoes[SWAP_MAX_GPUS];

void trip_take(void)
{
    atomic_fetch_add(&wanting, 1);
    pthread_mutex_lock(&lock);
    atomic_fetch_sub(&wanting, 1);
    gate_begin_own_work();
}

void trip_give(void)
{
    gate_end_own_work();
    pthread_mutex_unlock(&lock);
}

static bool quiesce(uint32_t timeout_ms, struct move *move)
{
    int64_t deadline_ns = now_ns() + (int64_t)timeout_ms * 1000000;
    enum swap_outcome outcome = gate_close(deadline_ns);
    if (outcome != SWAP_DONE)
        return move_fail(move, outcome, 0, 0);
    if (status_has_lost_track())
        return move_fail(move, SWAP_UNGATED, 0, 0);
    CUresult result = contexts_synchronize_by(deadline_ns);
    if (result == CUDA_ERROR_NOT_READY)
        return move_fail(move, SWAP_GPU_BUSY, 0, 0);
    return move_check(move, result, 0);
}

bool trip_pause(uint32_t timeout_ms, struct move *move)
{
    if (paused)
        return true;
    if (!quiesce(timeout_ms, move)) {
        gate_open();
        return false;
    }
    paused = digested = true;
    /* What a pool keeps in reserve stays the program's, or a full GPU would fail its next step. */
    allocations_reclaim(false);
    regions_free_leftovers();
    EACH_CARGO(cargo)
    {
        if (!cargo_open(cargo, (int)(cargo - cargoes), move)) {
            trip_continue();
            return false;
        }
        digested &= cargo->digested || cargo->count == 0;
    }
    return true;
}

void trip_continue(void)
{
    if (!paused || trip_is_away())
        return;
    EACH_CARGO(cargo)
    cargo_close(cargo);
    paused = false;
    gate_open();
}

bool trip_is_away(void)
{
    struct swap_status status = status_get();
    for (uint32_t device = 0; device < status.gpu_count; device++)
        if (status.gpus[device].away_bytes > 0)
            return true;
    return false;
}

bool trip_is_on_disk(void)
{
    EACH_CARGO(cargo)
    for (const struct item *item = cargo->items; item < cargo->items + cargo->count; item++)
        if (item_block(item)->content == CONTENT_ON_DISK)
            return true;
    return false;
}

struct swap_answer trip_answer(const struct move *move)
{
    return (struct swap_answer){move->outcome, move->code, (uint32_t)move->device, digested,
                                move->copied_blocks * BLOCK_BYTES};
}

uint64_t trip_host_needed_bytes(void)
{
    size_t blocks = 0;
    EACH_CARGO(cargo)
    for (size_t n = 0; n < cargo->lot_count; n++)
        blocks += cargo_unbacked_blocks(cargo, &cargo->lots[n]);
    return blocks * BLOCK_BYTES;
}

/* Each GPU has a link of its own, and so gets a thread. */
struct convoy {
    struct move *move;
    const uint64_t *bytes; /* NULL for all, and all at once */
    atomic_size_t host_blocks;
    room_waiter *wait;
    void (*travel)(struct convoy *convoy, struct cargo *cargo);
    atomic_int next;
};

static void *drive(void *argument)
{
    struct convoy *convoy = argument;
    gate_exempt_thread();
    for (int device; (device = atomic_fetch_add(&convoy->next, 1)) < status_gpu_count();)
        convoy->travel(convoy, &cargoes[device]);
    return NULL;
}

static bool run_convoy(struct convoy *convoy)
{
    unsigned loaded = 0;
    EACH_CARGO(cargo)
    loaded += cargo->count > 0;
    threads_run(loaded, drive, convoy);
    return atomic_load(&convoy->move->outcome) == SWAP_DONE;
}

static void send(struct convoy *convoy, struct cargo *cargo)
{
    struct departure departure = {convoy->bytes ? convoy->bytes[cargo->device] : UINT64_MAX,
                                  &convoy->host_blocks, convoy->bytes != NULL};
    outbound_send(cargo, departure, convoy->move);
}

static void fetch(struct convoy *convoy, struct cargo *cargo)
{
    inbound_fetch(cargo, convoy->wait, convoy->move);
}

bool trip_out(struct move *move)
{
    if (!run_convoy(&(struct convoy){move, NULL, SIZE_MAX, .travel = send}))
        return false;
    EACH_CARGO(cargo)
    if (!outbound_leave(cargo, move))
        return false;
    stacks_leave();
    return true;
}

bool trip_evict(const uint64_t bytes[SWAP_MAX_GPUS], uint64_t host_bytes, struct move *move)
{
    return run_convoy(&(struct convoy){move, bytes, host_bytes / BLOCK_BYTES, .travel = send});
}

bool trip_in(room_waiter *wait, struct move *move)
{
    if (!trip_is_away())
        return true;
    EACH_CARGO(cargo)
    if (!wait && !inbound_has_room(cargo, move))
        return false;
    bool back = stacks_fetch(wait, move) &&
                run_convoy(&(struct convoy){move, .wait = wait, .travel = fetch});
    stacks_settle(back);
    EACH_CARGO(cargo)
    inbound_settle(cargo, back);
    if (back)
        disk_close();
    return back;
}

bool trip_drop_cache(struct move *move)
{
    if (paused) {
        EACH_CARGO(cargo)
        outbound_drop_cache(cargo);
        return true;
    }
    MEMORY_LOCKED;
    for (struct region *each = LIST_FIRST(&regions); each; each = LIST_NEXT(each, link))
        if (each->store.bytes && !mover_close_store(region_device(each), &each->store))
            return move_fail(move, SWAP_IN_CAPTURE, 0, 0);
    return true;
}

bool trip_spill(uint64_t bytes, struct move *move)
{
    uint64_t before = status_get().host_bytes;
    EACH_CARGO(cargo)
    {
        for (struct lot *lot = cargo->lots; lot < cargo->lots + cargo->lot_count; lot++) {
            if (before - status_get().host_bytes >= bytes || atomic_load(&wanting) > 0)
                return true;
            if (lot->away && !outbound_spill(cargo, lot, move))
                return false;
        }
    }
    return true;
}

void trip_tidy(bool interrupted(void))
{
    EACH_CARGO(cargo)
    {
        size_t position = 0;
        cargo_trim(cargo, false);
        while (trip_is_away() && atomic_load(&wanting) == 0 && !interrupted() &&
               cargo_pin(cargo, &position)) {
        }
    }
}

void trip_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    atomic_store(&wanting, 0);
    paused = false;
    memset(cargoes, 0, sizeof(cargoes));
    stacks_after_fork();
}
