/* Contexts, each thread's stack of them, and peer access between them. */
#include <stdlib.h>

#include "tests/sim/cuda/engine.h"
#include "tests/sim/cuda/memory.h"
#include "tests/sim/node/usage.h"

enum {
    STACK_DEPTH = 16
};

static CUcontext contexts;
static struct CUctx_st primaries[MAX_GPUS]; /* a primary context keeps its handle across resets */
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

bool context_exists(CUcontext context)
{
    for (CUcontext other = contexts; other; other = other->next)
        if (other == context)
            return true;
    return false;
}

CUcontext context_current(void)
{
    return depth > 0 && context_exists(stack[depth - 1]) ? stack[depth - 1] : NULL;
}

bool context_is_excluded(int gpu)
{
    struct usage users[MAX_PROCESSES];
    return setting_on(gpu, "exclusive") && usage_list(gpu, users) > 0;
}

static void enlist(CUcontext context)
{
    context->references = 1;
    context->default_stream = engine_new_stream(context, CU_STREAM_DEFAULT, 0);
    context->next = contexts;
    contexts = context;
}

static CUresult open_context(CUcontext context, CUdevice device)
{
    int gpu = driver.gpus[device];
    size_t overhead = (size_t)setting_number(gpu, "context_mib", 4) * MIB;
    TRY(driver.poison);
    REQUIRE(hardware_works(gpu), CUDA_ERROR_UNKNOWN);
    REQUIRE(driver.footprint[gpu] > 0 || !context_is_excluded(gpu), CUDA_ERROR_DEVICE_UNAVAILABLE);
    REQUIRE(driver_charge(gpu, overhead), CUDA_ERROR_OUT_OF_MEMORY);
    *context = (struct CUctx_st){.parent = context,
                                 .device = device,
                                 .gpu = gpu,
                                 .overhead_bytes = overhead,
                                 .sms = sm_set_of_gpu(gpu)};
    enlist(context);
    return CUDA_SUCCESS;
}

CUcontext context_new_green(CUcontext primary, struct sm_set sms)
{
    CUcontext context = driver_new(sizeof *context);
    *context = (struct CUctx_st){
        .parent = primary, .device = primary->device, .gpu = primary->gpu, .sms = sms};
    enlist(context);
    return context;
}

void context_release(CUcontext context)
{
    if (--context->references > 0)
        return;
    engine_wait_for_context(context);
    engine_drop_context(context);
    memory_drop_context(context);
    driver_refund(context->gpu, context->overhead_bytes);
    CUcontext *link = &contexts;
    while (*link != context)
        link = &(*link)->next;
    *link = context->next;
    if (context != &primaries[context->device])
        free(context);
}

CUresult context_retain_primary(CUdevice device, CUcontext *context)
{
    REQUIRE_DEVICE(device);
    if (!context_exists(&primaries[device]))
        driver_await_unlock();
    if (context_exists(&primaries[device]))
        primaries[device].references++;
    else
        TRY(open_context(&primaries[device], device));
    *context = &primaries[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER(NEEDS_INIT | PASSES_LOCK);
    return context_retain_primary(device, context);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER(NEEDS_INIT);
    REQUIRE_DEVICE(device);
    REQUIRE(context_exists(&primaries[device]), CUDA_ERROR_INVALID_CONTEXT);
    context_release(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    ENTER(NEEDS_INIT);
    REQUIRE_DEVICE(device);
    if (context_exists(&primaries[device])) {
        primaries[device].references = 1;
        context_release(&primaries[device]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    ENTER(NEEDS_INIT | PASSES_LOCK);
    REQUIRE_DEVICE(device);
    *flags = 0;
    *active = context_exists(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags)
{
    (void)flags;
    ENTER(NEEDS_INIT);
    REQUIRE_DEVICE(device);
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *created, unsigned flags, CUdevice device)
{
    (void)flags;
    ENTER(NEEDS_INIT);
    REQUIRE_DEVICE(device);
    REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
    CUcontext context = driver_new(sizeof *context);
    CUresult result = open_context(context, device);
    if (result == CUDA_SUCCESS)
        *created = stack[depth++] = context;
    else
        free(context);
    return result;
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device)
{
    (void)parameters;
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy(CUcontext context)
{
    ENTER(NEEDS_INIT);
    REQUIRE(context && context_exists(context), CUDA_ERROR_INVALID_CONTEXT);
    if (context_current() == context)
        depth--;
    context_release(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags)
{
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    *context = context_current();
    (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(context == context_current(), CUDA_ERROR_INVALID_CONTEXT);
    depth -= context->references == 1;
    context_release(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(NEEDS_INIT | PASSES_LOCK);
    REQUIRE(!context || context_exists(context), CUDA_ERROR_INVALID_CONTEXT);
    if (depth > 0)
        depth--;
    if (context)
        stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(NEEDS_INIT | PASSES_LOCK);
    *context = context_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    ENTER(NEEDS_INIT);
    REQUIRE(context_exists(context) && depth < STACK_DEPTH, CUDA_ERROR_INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    ENTER(NEEDS_INIT);
    REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER(NEEDS_CONTEXT | PASSES_LOCK);
    *device = context_current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit)
{
    ENTER(NEEDS_CONTEXT | PASSES_LOCK);
    REQUIRE(limit == CU_LIMIT_STACK_SIZE, CUDA_ERROR_UNSUPPORTED_LIMIT);
    *value = context_current()->parent->stack_limit;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(limit == CU_LIMIT_STACK_SIZE, CUDA_ERROR_UNSUPPORTED_LIMIT);
    CUcontext context = context_current()->parent;
    size_t threads = (size_t)hardware_sm_count(context->gpu) * SM_THREADS;
    size_t before = context->stack_limit * threads, after = value * threads;
    if (after > before) {
        REQUIRE(driver_charge(context->gpu, after - before), CUDA_ERROR_OUT_OF_MEMORY);
    } else {
        driver_refund(context->gpu, before - after);
    }
    context->overhead_bytes += after - before;
    context->stack_limit = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER(NEEDS_CONTEXT | READS_PROGRESS);
    TRY(capture_break_in_context(context_current()));
    return engine_wait_for_context(context_current());
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    ENTER(NEEDS_INIT | READS_PROGRESS);
    context = context ? context : context_current();
    REQUIRE(context_exists(context), CUDA_ERROR_INVALID_CONTEXT);
    TRY(capture_break_in_context(context));
    return engine_wait_for_context(context);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    CUcontext context = context_current()->parent;
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(context_exists(peer), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(hardware_peers(context->gpu, peer->gpu), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!(context->peers & 1U << peer->gpu), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    context->peers |= 1U << peer->gpu;
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    ENTER(NEEDS_CONTEXT);
    CUcontext context = context_current()->parent;
    REQUIRE(context_exists(peer), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(context->peers & 1U << peer->gpu, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    context->peers &= ~(1U << peer->gpu);
    return CUDA_SUCCESS;
}
