#include "client/preload/swap/move/staging.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/preload/copy/topology.h"
#include "client/preload/copy/vector_copy.h"
#include "client/preload/swap/base/gate.h"
#include "client/preload/swap/base/threads.h"
#include "client/preload/swap/move/disk.h"

enum {
    BLOCKS_PER_THREAD = 8, /* at least, to pay for its buffer */
    DISK_THREADS = 8,      /* at least, to keep the disk's queue full */
};

/* One for each thread. A second would crowd the processor's cache, and the other threads keep the
 * link busy. */
struct buffer {
    char *bytes;
    CUevent copied;
};

typedef bool transfer(struct staging *staging, struct buffer buffer, struct item *item);

static void copy_block(char *to, const char *from)
{
    struct vector_copies copies[VECTOR_MAX_COPIES];
    vector_copy_list(copies);
    copies->to_memory(to, from, BLOCK_BYTES, VECTOR_STRIPE_BYTES);
}

static CUdeviceptr on_gpu(const struct staging *staging, const struct item *item)
{
    return staging->cargo->addresses[item - staging->cargo->items];
}

static bool check(struct staging *staging, CUresult result)
{
    return move_check(staging->move, result, staging->cargo->device);
}

static bool check_disk(struct staging *staging, int error)
{
    return !error || move_fail(staging->move, SWAP_DISK_FAILED, error, staging->cargo->device);
}

static bool send(struct staging *staging, struct buffer buffer, struct item *item)
{
    CUstream stream = staging->cargo->mover->copies;
    if (!check(staging, driver.cuMemcpyDtoHAsync(buffer.bytes, on_gpu(staging, item), BLOCK_BYTES,
                                                 stream)) ||
        !check(staging, driver.cuEventRecord(buffer.copied, stream)))
        return false;
    /* The kernel clears the pages while the block is on its way. */
    if (!item->to_disk && !store_back(item_store(item), item->index))
        return move_fail(staging->move, SWAP_NO_HOST_ROOM, 0, staging->cargo->device);
    if (!check(staging, driver.cuEventSynchronize(buffer.copied)))
        return false;
    if (!item->to_disk)
        copy_block(item_on_host(item), buffer.bytes);
    else if (!check_disk(staging, disk_write(buffer.bytes, &item_block(item)->disk_slot)))
        return false;
    staging->sent(staging, item);
    return true;
}

static bool fetch(struct staging *staging, struct buffer buffer, struct item *item)
{
    CUstream stream = staging->cargo->mover->copies;
    if (item_block(item)->content == CONTENT_STORED)
        copy_block(buffer.bytes, item_on_host(item));
    else if (item_block(item)->content == CONTENT_ZEROS)
        memset(buffer.bytes, 0, BLOCK_BYTES);
    else if (!check_disk(staging, disk_read(buffer.bytes, item_block(item)->disk_slot)))
        return false;
    return check(staging, driver.cuMemcpyHtoDAsync(on_gpu(staging, item), buffer.bytes, BLOCK_BYTES,
                                                   stream)) &&
           check(staging, driver.cuEventRecord(buffer.copied, stream)) &&
           check(staging, driver.cuEventSynchronize(buffer.copied));
}

static struct item *claim(struct staging *staging)
{
    size_t next = atomic_fetch_add(&staging->next, 1);
    bool wanted = next < staging->count && atomic_load(&staging->move->outcome) == SWAP_DONE;
    return wanted ? &staging->cargo->items[staging->items[next]] : NULL;
}

static void work(struct staging *staging, transfer *step)
{
    gate_exempt_thread();
    IN_CONTEXT_OF(staging->cargo);
    struct buffer buffer = {store_map(BLOCK_BYTES)};
    if (!buffer.bytes) {
        move_fail(staging->move, SWAP_NO_HOST_ROOM, 0, staging->cargo->device);
        return;
    }
    /* Faulting in first keeps it out of the driver's lock. The driver can copy without pinning. */
    memset(buffer.bytes, 0, BLOCK_BYTES);
    bool pinned = driver.cuMemHostRegister(buffer.bytes, BLOCK_BYTES, 0) == CUDA_SUCCESS;
    if (check(staging, driver.cuEventCreate(&buffer.copied, CU_EVENT_DISABLE_TIMING))) {
        for (struct item *item; (item = claim(staging)) && step(staging, buffer, item);)
            atomic_fetch_add(&staging->move->copied_blocks, 1);
        driver.cuEventDestroy(buffer.copied);
    }
    if (atomic_load(&staging->move->outcome) != SWAP_DONE)
        driver.cuStreamSynchronize(staging->cargo->mover->copies);
    store_unmap(buffer.bytes, BLOCK_BYTES,
                pinned && driver.cuMemHostUnregister(buffer.bytes) != CUDA_SUCCESS);
}

static void *send_blocks(void *staging)
{
    work(staging, send);
    return NULL;
}

static void *fetch_blocks(void *staging)
{
    work(staging, fetch);
    return NULL;
}

unsigned staging_threads(void)
{
    return topology_read("").threads;
}

static void run(struct staging *staging, void *worker(void *))
{
    if (staging->count == 0)
        return;
    unsigned threads = MAX(staging_threads(), disk_is_open() ? DISK_THREADS : 1);
    threads_run(MIN(threads, staging->count / BLOCKS_PER_THREAD + 1), worker, staging);
}

void staging_send(struct staging *staging)
{
    run(staging, send_blocks);
}

void staging_fetch(struct staging *staging)
{
    run(staging, fetch_blocks);
}
