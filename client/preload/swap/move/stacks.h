/* The stacks of the GPU's threads, which are half of an idle context and hold nothing between
 * kernels. They leave only in a swap-out by hand, and count as memory that is away until they are
 * back. Call these under the trip's lock. */
#pragma once

#include "client/preload/swap/move/inbound.h"

/* Publishes how much they take. */
void stacks_count(void);

/* A context whose driver refuses keeps them. */
void stacks_leave(void);

bool stacks_fetch(room_waiter *wait, struct move *move);

/* Ends a swap-in: they stay, or are given up again. */
void stacks_settle(bool keep);

void stacks_after_fork(void);
