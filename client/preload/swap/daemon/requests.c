#include "client/preload/swap/daemon/requests.h"

#include <sys/prctl.h>

#include "client/preload/swap/base/gate.h"
#include "client/preload/swap/base/status.h"
#include "client/preload/swap/base/threads.h"
#include "client/preload/swap/move/stacks.h"
#include "client/preload/swap/move/trip.h"

static void count_graph_memory(void)
{
    uint64_t total = 0;
    for (int device = 0; driver.cuDeviceGetGraphMemAttribute && device < status_gpu_count();
         device++) {
        cuuint64_t bytes = 0;
        if (contexts_primary_is_active(device))
            driver.cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                                &bytes);
        total += bytes;
    }
    status_set_staying(SWAP_STAYS_GRAPH, total);
}

static enum swap_state swap_out(struct move *move)
{
    bool was_away = trip_is_away();
    if (trip_out(move))
        return SWAP_SWAPPED;
    return was_away || !trip_is_away() || trip_in(NULL, &(struct move){0}) ? SWAP_PAUSED
                                                                           : SWAP_SWAPPED;
}

/* Returns the state that follows. */
static enum swap_state take_step(const struct request *request, enum swap_state state,
                                 struct move *move)
{
    switch (request->step) {
    case SWAP_STEP_DESCRIBE:
        count_graph_memory();
        stacks_count();
        return state;
    case SWAP_STEP_DROP_CACHE:
        trip_drop_cache(move);
        return state;
    case SWAP_STEP_PAUSE:
        if (state == SWAP_SWAPPED)
            break;
        count_graph_memory();
        if (!trip_pause(request->timeout_ms, move))
            return state;
        stacks_count();
        return SWAP_PAUSED;
    case SWAP_STEP_OUT:
        if (state == SWAP_RUNNING)
            break;
        return state == SWAP_PAUSED ? swap_out(move) : state;
    case SWAP_STEP_IN:
        if (state == SWAP_RUNNING)
            break;
        return trip_in(NULL, move) ? SWAP_PAUSED : state;
    case SWAP_STEP_CONTINUE:
        if (state == SWAP_SWAPPED && !status_get().was_evicted)
            break;
        trip_continue();
        return SWAP_RUNNING;
    default:
        move_fail(move, SWAP_UNKNOWN_STEP, 0, 0);
    }
    move_fail(move, SWAP_WRONG_STATE, 0, 0);
    return state;
}

static void *serve(void *unused)
{
    (void)unused;
    prctl(PR_SET_NAME, "gpudemo-swap");
    gate_exempt_thread();
    driver_relax_capture_mode();
    for (enum swap_state state = SWAP_RUNNING;;) {
        struct request request = status_await_request();
        struct move move = {0};
        trip_take();
        state = take_step(&request, state, &move);
        status_set_state(state, state == SWAP_PAUSED ? trip_host_needed_bytes() : 0,
                         trip_is_away());
        status_answer(&request, trip_answer(&move));
        if (state == SWAP_SWAPPED)
            trip_tidy(status_has_request);
        trip_give();
    }
    return NULL;
}

bool requests_serve(void)
{
    pthread_t thread;
    return thread_start(&thread, serve, NULL) && pthread_detach(thread) == 0;
}
