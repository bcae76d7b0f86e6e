/* Moves the blocks that cannot go straight over the link, because their host memory is not pinned
 * or they are on disk. Each of several threads passes them through a pinned buffer. */
#pragma once

#include "client/preload/swap/move/cargo.h"

struct staging {
    struct cargo *cargo;
    struct move *move;
    size_t *items; /* their numbers in the cargo */
    size_t count;
    /* On the way out, called on any thread when a block is safe. */
    void (*sent)(struct staging *staging, struct item *item);
    void *owner;
    atomic_size_t next;
};

unsigned staging_threads(void);

/* They return once no copy is under way, and report to the move. */
void staging_send(struct staging *staging);
void staging_fetch(struct staging *staging);
