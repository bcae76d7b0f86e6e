/* The library's end of the channel: what it publishes, and the requests that it takes. It keeps its
 * own copy of all that it publishes, and never reads that back. */
#pragma once

#include <stdbool.h>

#include "proto/swap_record.h"

struct request {
    uint32_t number;
    uint32_t step;
    uint32_t timeout_ms;
};

/* Once the driver is initialised. */
bool status_create(void);
void status_withdraw(void);

int status_gpu_count(void);
struct swap_status status_get(void);

/* Thread-safe. */
void status_add_movable(int device, int64_t bytes);
void status_add_away(int device, int64_t bytes);
void status_add_disk(int64_t bytes);
void status_add_staying(enum swap_staying kind, int64_t bytes);
void status_add_host(int64_t bytes);
void status_set_staying(enum swap_staying kind, uint64_t bytes);
void status_set_stacks(uint64_t bytes);
void status_set_state(enum swap_state state, uint64_t host_needed_bytes, bool is_away);

/* Stacks that are away count as movable and away too, but not as what the program allocated. */
void status_set_stacks_away(int device, uint64_t bytes);
uint64_t status_allocated_bytes(int device);

/* Says, for good, that the program may reach its memory in a way that a pause would not stop. */
void status_lose_track(void);
bool status_has_lost_track(void);

/* `tell` is called after each answer. */
void status_set_listener(void (*tell)(void));

/* For one thread. */
bool status_has_request(void);
struct request status_await_request(void);
void status_answer(const struct request *request, struct swap_answer answer);

void status_after_fork(void);
