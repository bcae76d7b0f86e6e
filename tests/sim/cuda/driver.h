/* The state of the driver within one process. One mutex guards all of it. */
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "tests/sim/node/hardware.h"

struct sm_set {
    uint64_t bits[MAX_SMS / 64];
};

struct CUctx_st {
    CUcontext next;
    CUcontext parent; /* itself, or a green context's primary context */
    CUdevice device;
    int gpu;
    unsigned references;
    unsigned peers; /* a bit for each GPU that it may reach */
    size_t overhead_bytes;
    size_t stack_limit;
    struct sm_set sms;
    CUstream default_stream;
};

struct driver {
    pthread_mutex_t mutex;
    pthread_cond_t unlocked;
    bool initialized;
    bool forked;
    bool locked;                  /* by the checkpoint API: most calls block */
    bool parked;                  /* checkpointed */
    volatile char *progress_page; /* where a GPU would report its progress; unreadable if parked */
    CUresult poison;              /* what every call on a context fails with, for good */
    int device_count;
    int gpus[MAX_GPUS]; /* the GPU behind each CUdevice */
    size_t footprint[MAX_GPUS];
};

extern struct driver driver;

enum {
    NEEDS_INIT = 0,
    NEEDS_CONTEXT = 1,
    PASSES_LOCK = 2, /* goes ahead in a process that the checkpoint API has locked */
    READS_PROGRESS = PASSES_LOCK | 4, /* and so crashes one that is checkpointed */
    BREAKS_CAPTURES = 8, /* is unsafe during a stream capture, unless either side is relaxed */
};

struct entry {
    CUresult result;
    bool holds_mutex;
    int cancel_state;
};

struct entry driver_enter(const char *function, unsigned needs);
void driver_leave(struct entry *entry);

/* Sleeps briefly without the mutex, and then for as long as a lock holds up the current call. */
void driver_nap(void);
void driver_await_unlock(void);

/* Opens an API call: holds the mutex until it returns, and applies injected faults. */
#define ENTER(needs) \
    __attribute__((cleanup(driver_leave))) struct entry entry = driver_enter(__func__, needs); \
    REQUIRE(entry.result == CUDA_SUCCESS, entry.result)

#define REQUIRE(condition, error) \
    if (!(condition)) \
    return (error)

#define TRY(call) \
    do { \
        CUresult failure = (call); \
        REQUIRE(failure == CUDA_SUCCESS, failure); \
    } while (0)

#define REQUIRE_DEVICE(device) \
    REQUIRE((device) >= 0 && (device) < driver.device_count, CUDA_ERROR_INVALID_DEVICE)

/* Zeroed memory. Running out of it ends the process. */
void *driver_new(size_t size) __attribute__((returns_nonnull));

void driver_open_devices(void);
void driver_close_devices(void);

/* Counts GPU memory against this process. False if the GPU has no room. */
bool driver_charge(int gpu, size_t bytes);
void driver_refund(int gpu, size_t bytes);

/* context.c */
CUcontext context_current(void); /* NULL if there is none, or if it was destroyed */
bool context_exists(CUcontext context);
bool context_is_excluded(int gpu); /* another process has this exclusive GPU */
CUresult context_retain_primary(CUdevice device, CUcontext *context);
CUcontext context_new_green(CUcontext primary, struct sm_set sms);
void context_release(CUcontext context);

/* capture.c: each fails if it found a capture to break. */
CUresult capture_break(CUstream stream);
CUresult capture_break_in_context(CUcontext context);
CUresult capture_break_by_unsafe_call(void);

/* control.c: starts the thread that serves the checkpoint API. */
bool control_start(int slot);

static inline bool sm_set_has(const struct sm_set *set, unsigned sm)
{
    return set->bits[sm / 64] >> (sm % 64) & 1;
}

static inline void sm_set_add(struct sm_set *set, unsigned sm)
{
    set->bits[sm / 64] |= (uint64_t)1 << (sm % 64);
}

static inline unsigned sm_set_count(const struct sm_set *set)
{
    unsigned count = 0;
    for (int word = 0; word < MAX_SMS / 64; word++)
        count += (unsigned)__builtin_popcountll(set->bits[word]);
    return count;
}

static inline struct sm_set sm_set_of_gpu(int gpu)
{
    struct sm_set set = {0};
    for (unsigned sm = hardware_sm_count(gpu); sm-- > 0;)
        sm_set_add(&set, sm);
    return set;
}
