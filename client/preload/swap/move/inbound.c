#include "client/preload/swap/move/inbound.h"

#include <stdlib.h>
#include <string.h>

#include "client/preload/swap/base/status.h"
#include "client/preload/swap/base/threads.h"
#include "client/preload/swap/move/staging.h"

enum {
    COPIES_OF_A_WRONG_BLOCK = 2,
    STAGED_BYTES_PER_NS = 2, /* about what a thread moves through its buffers */
    DIGEST_BATCH = 512,      /* blocks; enough to fill the GPU */
};

struct inbound {
    struct cargo *cargo;
    struct staging staging;
    bool pinning; /* is still the faster way for what is not pinned yet */
    unsigned threads;
};

bool inbound_has_room(struct cargo *cargo, struct move *move)
{
    size_t needed = 0, free_bytes, total_bytes;
    for (struct lot *lot = cargo->lots; lot < cargo->lots + cargo->lot_count; lot++)
        needed += lot->region->pieces[lot->piece] ? 0 : lot->count * BLOCK_BYTES;
    if (needed == 0)
        return true;
    /* The stacks, if they are away. */
    needed +=
        status_get().gpus[cargo->device].movable_bytes - status_allocated_bytes(cargo->device);
    IN_CONTEXT_OF(cargo);
    return move_check(move, driver.cuMemGetInfo(&free_bytes, &total_bytes), cargo->device) &&
           (needed <= free_bytes || move_fail(move, SWAP_NO_GPU_ROOM, 0, cargo->device));
}

/* Huge pages pin about as fast as the link moves them, and small ones many times slower. */
static void pin_on_the_way(struct inbound *in, const struct item *item)
{
    if (!in->threads)
        in->threads = staging_threads();
    int64_t began = now_ns();
    size_t blocks = store_pin(item_store(item), item->index);
    int64_t staged_ns = (int64_t)(blocks * BLOCK_BYTES) / STAGED_BYTES_PER_NS / in->threads;
    in->pinning = blocks > 0 && now_ns() - began < 2 * staged_ns + 1000000;
}

/* The driver wipes freed memory with the engine that also copies in, for 2 ms a GiB. A kernel
 * brings a share of each run, so that the link is in use meanwhile. */
static CUresult queue_pinned(struct cargo *cargo, size_t first, size_t length)
{
    char *from = item_on_host(&cargo->items[first]);
    size_t pulled = cargo->digested ? length / 8 * BLOCK_BYTES : 0;
    if (pulled > 0 &&
        mover_pull(cargo->mover, cargo->addresses[first], from, pulled) != CUDA_SUCCESS)
        pulled = 0;
    return driver.cuMemcpyHtoDAsync(cargo->addresses[first] + pulled, from + pulled,
                                    length * BLOCK_BYTES - pulled, cargo->mover->copies);
}

static CUresult queue_lot(struct inbound *in, const struct lot *lot)
{
    struct cargo *cargo = in->cargo;
    for (size_t length, i = lot->first; i < lot->first + lot->count; i += length) {
        const struct item *item = &cargo->items[i];
        const struct block *block = item_block(item);
        if (block->content == CONTENT_STORED && !block->pinned && in->pinning)
            pin_on_the_way(in, item);
        length = cargo_run_length(cargo, i);
        if (block->content == CONTENT_ZEROS) {
            TRY(driver.cuMemsetD32Async(cargo->addresses[i], 0, length * BLOCK_BYTES / 4,
                                        cargo->mover->kernels));
        } else if (block->content == CONTENT_STORED && block->pinned) {
            TRY(queue_pinned(cargo, i, length));
            atomic_fetch_add(&in->staging.move->copied_blocks, length);
        } else {
            for (size_t n = 0; n < length; n++)
                in->staging.items[in->staging.count++] = i + n;
        }
    }
    return CUDA_SUCCESS;
}

static bool occupy(struct cargo *cargo, struct lot *lot, room_waiter *wait, struct move *move)
{
    CUresult result;
    /* Room may have come during the last wait, so a try follows that too. */
    for (bool patient = wait != NULL;
         (result = region_occupy(lot->region, lot->piece)) == CUDA_ERROR_OUT_OF_MEMORY;
         patient = wait())
        if (!patient || atomic_load(&move->outcome) != SWAP_DONE)
            return move_fail(move, SWAP_NO_GPU_ROOM, 0, cargo->device);
    return move_check(move, result, cargo->device);
}

/* The digests follow the copies in batches, so that little is left to do after the last. */
static bool queue_lots(struct inbound *in, room_waiter *wait, struct move *move)
{
    struct cargo *cargo = in->cargo;
    size_t undigested = 0;
    for (struct lot *lot = cargo->lots, *end = lot + cargo->lot_count; lot < end; lot++) {
        if (!lot->away)
            continue;
        if (!occupy(cargo, lot, wait, move) || !move_check(move, queue_lot(in, lot), cargo->device))
            return false;
        undigested += lot->count;
        if (!cargo->digested || (undigested < DIGEST_BATCH && lot + 1 < end && lot[1].away))
            continue;
        size_t first = lot->first + lot->count - undigested;
        if (!move_check(move, mover_digest(cargo->mover, first, undigested), cargo->device))
            return false;
        undigested = 0;
    }
    return true;
}

static CUresult digest_staged_blocks(struct inbound *in)
{
    const size_t *items = in->staging.items;
    for (size_t length, i = 0; i < in->staging.count; i += length) {
        length = 1;
        while (i + length < in->staging.count && items[i + length] == items[i] + length)
            length++;
        TRY(mover_digest(in->cargo->mover, items[i], length));
    }
    return CUDA_SUCCESS;
}

/* Lists the blocks whose digests differ from those that they left with, to be fetched again. */
static CUresult find_wrong_blocks(struct inbound *in)
{
    struct cargo *cargo = in->cargo;
    TRY(digest_staged_blocks(in));
    TRY(mover_read_digests(cargo->mover, cargo->digests, cargo->count));
    in->staging.count = 0;
    atomic_store(&in->staging.next, 0);
    for (size_t i = 0; i < cargo->count; i++)
        if (cargo->items[i].lot->away && memcmp(&item_block(&cargo->items[i])->digest,
                                                &cargo->digests[i], sizeof(struct digest)) != 0)
            in->staging.items[in->staging.count++] = i;
    return CUDA_SUCCESS;
}

static void fetch_lots(struct inbound *in, room_waiter *wait, struct move *move)
{
    struct cargo *cargo = in->cargo;
    if (!queue_lots(in, wait, move))
        return;
    for (unsigned repeats = 0; repeats <= COPIES_OF_A_WRONG_BLOCK; repeats++) {
        staging_fetch(&in->staging);
        if (atomic_load(&move->outcome) != SWAP_DONE || !cargo->digested ||
            !move_check(move, find_wrong_blocks(in), cargo->device) || in->staging.count == 0)
            return;
    }
    move_fail(move, SWAP_CAME_BACK_WRONG, 0, cargo->device);
}

bool inbound_fetch(struct cargo *cargo, room_waiter *wait, struct move *move)
{
    if (cargo->count == 0 || status_get().gpus[cargo->device].away_bytes == 0)
        return true;
    IN_CONTEXT_OF(cargo);
    struct inbound in = {cargo, {cargo, move, calloc(cargo->count, sizeof(size_t))}, true};
    if (!in.staging.items)
        return move_fail(move, SWAP_NO_HOST_ROOM, 0, cargo->device);
    fetch_lots(&in, wait, move);
    move_check(move, driver.cuStreamSynchronize(cargo->mover->copies), cargo->device);
    move_check(move, driver.cuStreamSynchronize(cargo->mover->kernels), cargo->device);
    move_check(move, driver.cuStreamSynchronize(cargo->mover->pulls), cargo->device);
    free(in.staging.items);
    return atomic_load(&move->outcome) == SWAP_DONE;
}

void inbound_settle(struct cargo *cargo, bool keep)
{
    IN_CONTEXT_OF(cargo);
    for (struct lot *lot = cargo->lots; lot < cargo->lots + cargo->lot_count; lot++) {
        if (keep)
            cargo_set_away(cargo, lot, false);
        else if (lot->away)
            region_vacate(lot->region, lot->piece);
    }
    for (struct item *item = cargo->items; keep && item < cargo->items + cargo->count; item++)
        if (item_block(item)->content == CONTENT_ON_DISK)
            item_block(item)->content = CONTENT_UNKNOWN;
}
