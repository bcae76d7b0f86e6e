#include "client/preload/swap/base/room.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "client/preload/swap/base/options.h"
#include "client/preload/swap/base/status.h"
#include "client/preload/swap/base/threads.h"

enum {
    MAX_TRIES = 4,
    /* For a call that does not say what it needs, and doubled with each try. */
    GUESSED_BYTES = 256 << 20,
};

/* During a switch no figure is right, so the daemon holds back its answer for up to 2 s. */
static const int64_t ANSWER_NS = 2500000000;

static struct room {
    pthread_mutex_t mutex;
    atomic_uint changes;
    void (*tell)(void);
    struct ask *asks; /* waiting or granted */
    uint32_t demand;
    bool waking;
    uint32_t asked;
    uint32_t answered;
    uint64_t obtainable_bytes[SWAP_MAX_GPUS];
    uint32_t barred; /* by the terms */
    uint32_t lifted;
    atomic_uint restricted; /* the difference */
    atomic_uint allocating;
} room = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local __attribute__((tls_model("initial-exec"))) struct ask *current;

static void unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&room.mutex);
}

#define LOCKED __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&room.mutex)

static void announce(void)
{
    atomic_fetch_add(&room.changes, 1);
    futex_wake(&room.changes);
}

static bool await_change(int64_t deadline_ns)
{
    unsigned seen = atomic_load(&room.changes);
    pthread_mutex_unlock(&room.mutex);
    bool in_time = futex_wait(&room.changes, seen, deadline_ns);
    pthread_mutex_lock(&room.mutex);
    return in_time;
}

static void unlist(struct ask *ask)
{
    struct ask **link = &room.asks;
    while (*link && *link != ask)
        link = &(*link)->next;
    if (*link)
        *link = ask->next;
    announce();
}

void room_begin(struct ask *ask)
{
    ask->restricted = ask->hopeless = false;
    current = ask;
}

void room_end(struct ask *ask)
{
    current = NULL;
    if (ask->counted)
        atomic_fetch_sub(&room.allocating, 1);
    ask->counted = false;
    if (ask->state == ASK_GRANTED) {
        LOCKED;
        ask->state = ASK_NEW;
        unlist(ask);
    }
}

CUresult room_check(int device, size_t bytes)
{
    struct ask *ask = current;
    if (device < 0 || device >= status_gpu_count())
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!ask)
        return CUDA_SUCCESS;
    ask->device = device;
    ask->bytes = round_up(bytes, BLOCK_BYTES);
    /* Counted first: then either this sees the restriction, or the daemon waits for this call. */
    if (!ask->counted)
        atomic_fetch_add(&room.allocating, 1);
    ask->counted = true;
    ask->restricted = ask->state != ASK_GRANTED && atomic_load(&room.restricted) >> device & 1;
    return ask->restricted ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult room_check_within_limit(int device, size_t bytes)
{
    if (options.limit_bytes == 0 || device >= status_gpu_count() ||
        (bytes <= options.limit_bytes &&
         status_allocated_bytes(device) <= options.limit_bytes - bytes))
        return room_check(device, bytes);
    if (current)
        current->hopeless = true;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

bool room_await(struct ask *ask)
{
    if (ask->hopeless || ask->device < 0 || ask->device >= status_gpu_count())
        return false;
    LOCKED;
    if (!room.tell)
        return ask->restricted;
    if (ask->tries >= MAX_TRIES)
        return false;
    /* The driver needs a little for itself, so what was not enough once is not asked for again. */
    size_t extra = ask->bytes > 0 && ask->tries == 0 ? 0 : (size_t)GUESSED_BYTES << ask->tries;
    size_t bytes = MIN(ask->bytes, INT64_MAX / 1024);
    ask->wanted_bytes = ask->estimates ? 0 : bytes;
    ask->guessed_bytes = bytes - ask->wanted_bytes + extra;
    ask->tries++;
    ask->demand = ++room.demand;
    ask->state = ASK_WAITING;
    ask->next = room.asks;
    room.asks = ask;
    room.tell();
    while (ask->state == ASK_WAITING)
        await_change(NO_DEADLINE);
    ask->tries -= ask->state == ASK_NEW;
    return ask->state != ASK_REFUSED;
}

static uint64_t ask_obtainable_bytes(int device)
{
    LOCKED;
    if (!room.tell)
        return 0;
    uint32_t question = ++room.asked;
    int64_t deadline_ns = now_ns() + ANSWER_NS;
    room.tell();
    while (room.tell && (int32_t)(room.answered - question) < 0 && await_change(deadline_ns)) {
    }
    return room.obtainable_bytes[device];
}

static size_t within_limit(size_t total_bytes)
{
    return options.limit_bytes ? MIN(total_bytes, options.limit_bytes) : total_bytes;
}

static size_t less(size_t bytes, size_t taken)
{
    return bytes - MIN(bytes, taken);
}

static CUresult get_memory_info(size_t *free_bytes, size_t *total_bytes)
{
    int device;
    size_t free_now, total;
    if (driver.cuCtxGetDevice(&device) != CUDA_SUCCESS || device >= status_gpu_count())
        return driver.cuMemGetInfo(free_bytes, total_bytes);
    uint64_t obtainable = ask_obtainable_bytes(device);
    TRY(driver.cuMemGetInfo(&free_now, &total));
    struct swap_gpu own = status_get().gpus[device];
    if (free_bytes)
        *free_bytes = MIN(less(free_now + MIN(obtainable, total), own.away_bytes),
                          less(within_limit(total), status_allocated_bytes(device)));
    if (total_bytes)
        *total_bytes = within_limit(total);
    return CUDA_SUCCESS;
}

static CUresult get_total_memory(size_t *bytes, CUdevice device)
{
    TRY(driver.cuDeviceTotalMem(bytes, device));
    *bytes = within_limit(*bytes);
    return CUDA_SUCCESS;
}

const struct override room_overrides[] = {
    OVERRIDE(cuMemGetInfo, get_memory_info),
    OVERRIDE(cuDeviceTotalMem, get_total_memory),
    {0},
};

static void answer_asks(uint32_t demand, bool granted)
{
    for (struct ask *next, *ask = room.asks; ask; ask = next) {
        next = ask->next;
        if (ask->state != ASK_WAITING || (int32_t)(ask->demand - demand) > 0)
            continue;
        ask->state = granted ? ASK_GRANTED : ASK_REFUSED;
        if (!granted)
            unlist(ask);
    }
    announce();
}

/* A call that was only held back needs no grant once the restriction ends, and may get none: the
 * daemon grants nothing while it waits for a pause, which may be waiting for that call's capture.
 */
static void apply_restrictions(void)
{
    uint32_t restricted = room.barred & ~room.lifted;
    atomic_store(&room.restricted, restricted);
    for (struct ask *next, *ask = room.asks; ask; ask = next) {
        next = ask->next;
        if (ask->state == ASK_WAITING && ask->restricted && !(restricted >> ask->device & 1)) {
            ask->state = ASK_NEW;
            unlist(ask);
        }
    }
}

void room_lift_restrictions(uint32_t devices)
{
    LOCKED;
    room.lifted = devices;
    apply_restrictions();
}

void room_set_listener(void (*tell)(void))
{
    LOCKED;
    if (room.tell == tell)
        return;
    room.tell = tell;
    room.answered = room.asked;
    room.barred = 0;
    apply_restrictions();
    memset(room.obtainable_bytes, 0, sizeof(room.obtainable_bytes));
    answer_asks(room.demand, false);
}

void room_accept_terms(const struct swap_order *terms)
{
    LOCKED;
    room.barred = terms->restricted;
    apply_restrictions();
    memcpy(room.obtainable_bytes, terms->bytes, sizeof(room.obtainable_bytes));
    room.answered = terms->question;
    announce();
}

bool room_obeys_terms(void)
{
    return atomic_load(&room.restricted) == 0 || atomic_load(&room.allocating) == 0;
}

void room_describe(struct swap_report *report, bool waking)
{
    LOCKED;
    room.demand += waking && !room.waking;
    room.waking = waking;
    bool waits = waking;
    for (const struct ask *ask = room.asks; ask; ask = ask->next) {
        if (ask->state == ASK_WAITING) {
            report->wanted_bytes[ask->device] += ask->wanted_bytes;
            report->guessed_bytes[ask->device] += ask->guessed_bytes;
            waits = true;
        }
    }
    report->demand = waits && report->status.state == SWAP_RUNNING ? room.demand : 0;
    report->question = room.asked;
}

bool room_is_awaited(void)
{
    LOCKED;
    return room.asks != NULL;
}

void room_ask_question(void)
{
    LOCKED;
    room.asked++;
}

void room_refuse(uint32_t demand)
{
    LOCKED;
    answer_asks(demand, false);
}

static bool any_granted(void)
{
    const struct ask *ask = room.asks;
    while (ask && ask->state != ASK_GRANTED)
        ask = ask->next;
    return ask != NULL;
}

void room_grant(uint32_t demand, int64_t deadline_ns)
{
    LOCKED;
    answer_asks(demand, true);
    while (any_granted() && await_change(deadline_ns)) {
    }
}

void room_after_fork(void)
{
    room = (struct room){.mutex = PTHREAD_MUTEX_INITIALIZER};
}
