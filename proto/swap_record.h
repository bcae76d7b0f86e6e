/* The channel to a process under `exec --swap`: a sealed memory file that the process keeps open
 * from cuInit on, and that a caller finds through /proc. Neither end trusts what the other writes.
 *
 * A caller locks the file with flock, wakes `asked` in case the last caller died before it could,
 * and waits until `answered` equals `asked`. It then fills in the request, adds 1 to `asked`, and
 * waits again. Both words are futexes. A step that has been asked for is taken whether or not its
 * caller lives.
 *
 * A process keeps its library across upgrades of the daemon, so fields, steps and outcomes are only
 * ever appended. */
#pragma once

#include <stdint.h>

#define SWAP_RECORD_NAME "gpudemo-swap"
#define SWAP_RECORD_MAGIC UINT64_C(0x3170617773757067) /* "gpuswap1" */

enum {
    SWAP_VERSION = 1,
    SWAP_MAX_GPUS = 32,
};

enum swap_state {
    SWAP_RUNNING,
    SWAP_PAUSED,  /* the gate is closed, the GPUs are idle, and the memory is on them */
    SWAP_SWAPPED, /* the gate is closed, and the memory is on the host */
};

/* A step that fails leaves the state as it was. One that finds itself done succeeds. */
enum swap_step {
    SWAP_STEP_DESCRIBE,   /* in any state: only refreshes the status */
    SWAP_STEP_PAUSE,      /* running to paused, within `timeout_ms` */
    SWAP_STEP_OUT,        /* paused to swapped */
    SWAP_STEP_IN,         /* swapped to paused */
    SWAP_STEP_CONTINUE,   /* paused to running; so too from swapped, if it `was_evicted` */
    SWAP_STEP_DROP_CACHE, /* while running: frees the host copy that the last trip left */
};

enum swap_outcome {
    SWAP_DONE,
    SWAP_UNKNOWN_STEP,
    SWAP_WRONG_STATE,
    SWAP_IN_CALL,      /* a driver call outlasted the time-out */
    SWAP_IN_CAPTURE,   /* a stream capture did */
    SWAP_GPU_BUSY,     /* the GPU's work did */
    SWAP_NO_GPU_ROOM,  /* on `gpus[failed_gpu]` */
    SWAP_NO_HOST_ROOM, /* or no threads */
    SWAP_CAME_BACK_WRONG,
    SWAP_DRIVER_FAILED, /* with `driver_result` */
    SWAP_UNGATED,       /* the program holds an entry point that the gate does not cover */
    SWAP_DISK_FAILED,   /* with errno in `driver_result` */
};

/* What stays on the GPU, beside the context, its code and its arrays. */
enum swap_staying {
    SWAP_STAYS_SMALL,   /* allocations under 1 MiB */
    SWAP_STAYS_SHARED,  /* exported, or from a pool that can be */
    SWAP_STAYS_MANAGED, /* wherever its pages are */
    SWAP_STAYS_GRAPH,   /* as of the last DESCRIBE or PAUSE */
    SWAP_STAYS_OTHER,   /* what the driver would not back with virtual memory calls */
    SWAP_STAYING_KINDS,
};

struct swap_gpu {
    uint8_t uuid[16];
    uint64_t movable_bytes; /* what can leave this GPU */
    uint64_t away_bytes;    /* how much of that has, and so what a swap-in needs */
};

struct swap_status {
    uint32_t state;
    uint32_t gpu_count; /* all that the process can see, in its own order */
    uint64_t staying_bytes[SWAP_STAYING_KINDS];
    uint64_t host_bytes;        /* of the host copy; only a cache unless swapped */
    uint64_t host_needed_bytes; /* while paused: how much a swap-out would add to that */
    uint64_t disk_bytes;
    uint32_t was_evicted; /* 1 from a pause that found memory away, until that is back or it runs */
    /* The threads' stacks on all GPUs, as of the last DESCRIBE or PAUSE. From a swap-out by hand
     * until they are back, they count as movable and away instead. */
    uint32_t stack_kib;
    struct swap_gpu gpus[SWAP_MAX_GPUS];
};

struct swap_answer {
    uint32_t outcome;
    int32_t driver_result;
    uint32_t failed_gpu;
    uint32_t verified;     /* 1 if digests were used; else all is copied, and nothing is checked */
    uint64_t copied_bytes; /* over the link */
};

struct swap_record {
    uint64_t magic;
    uint64_t pid; /* of the library, in its own PID namespace */
    uint32_t version;

    /* Written by the caller */
    uint32_t step;
    uint32_t timeout_ms;
    uint32_t asked;

    /* Written by the library */
    uint32_t answered;
    uint32_t reserved;
    struct swap_answer answer;
    struct swap_status status;
};

_Static_assert(sizeof(struct swap_record) == 1168, "running programs have this layout");
