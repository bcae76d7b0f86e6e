#include "client/preload/swap/move/stacks.h"

#include <string.h>

#include "client/preload/swap/base/status.h"

struct stacks {
    CUcontext context;
    size_t limit; /* for each thread */
    size_t bytes;
};

/* With no bytes where they have not left. */
static struct stacks away[SWAP_MAX_GPUS];

static struct stacks measure(int device)
{
    struct stacks found = {0};
    struct owner owner;
    int processors, threads;
    if (!contexts_find(device, &owner, &found.context) ||
        driver.cuCtxPushCurrent(found.context) != CUDA_SUCCESS)
        return found;
    if (driver.cuCtxGetLimit(&found.limit, CU_LIMIT_STACK_SIZE) == CUDA_SUCCESS &&
        driver.cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                    device) == CUDA_SUCCESS &&
        driver.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                                    device) == CUDA_SUCCESS)
        found.bytes = found.limit * (size_t)processors * (size_t)threads;
    driver.cuCtxPopCurrent(&(CUcontext){NULL});
    return found;
}

static CUresult resize(CUcontext context, size_t limit)
{
    TRY(driver.cuCtxPushCurrent(context));
    CUresult result = driver.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, limit);
    driver.cuCtxPopCurrent(&context);
    return result;
}

void stacks_count(void)
{
    CONTEXTS_KEPT;
    size_t bytes = 0;
    for (int device = 0; device < status_gpu_count(); device++)
        bytes += away[device].bytes ? 0 : measure(device).bytes;
    status_set_stacks(bytes);
}

void stacks_leave(void)
{
    for (int device = 0; device < status_gpu_count(); device++) {
        struct stacks found = away[device].bytes ? (struct stacks){0} : measure(device);
        /* A limit that the driver would not take back would strand the program. */
        if (!found.bytes || resize(found.context, found.limit) != CUDA_SUCCESS ||
            resize(found.context, 0) != CUDA_SUCCESS)
            continue;
        away[device] = found;
        status_set_stacks_away(device, found.bytes);
    }
    stacks_count();
}

bool stacks_fetch(room_waiter *wait, struct move *move)
{
    for (int device = 0; device < status_gpu_count(); device++) {
        if (!away[device].bytes)
            continue;
        CUresult result;
        for (bool patient = wait != NULL;
             (result = resize(away[device].context, away[device].limit)) ==
             CUDA_ERROR_OUT_OF_MEMORY;
             patient = wait())
            if (!patient)
                return move_fail(move, SWAP_NO_GPU_ROOM, 0, device);
        if (!move_check(move, result, device))
            return false;
    }
    return true;
}

void stacks_settle(bool keep)
{
    for (int device = 0; device < status_gpu_count(); device++) {
        if (away[device].bytes && keep) {
            status_set_stacks_away(device, 0);
            away[device].bytes = 0;
        } else if (away[device].bytes) {
            resize(away[device].context, 0);
        }
    }
}

void stacks_after_fork(void)
{
    memset(away, 0, sizeof(away));
}
