/* The processes that one request is about. */
#pragma once

#include "daemon/process/target.h"
#include "daemon/server/caller.h"

enum sharing {
    SHARING_UNKNOWN,
    SHARING_NONE,
    SHARING_LIKELY,
    SHARING_IMPORTED,
};

/* The part of a ledger entry that says what the daemon owes a process. */
struct promise {
    enum process_state goal;
    int64_t until_ms;
    int64_t batch;
    bool alone;
};

struct member {
    TAILQ_ENTRY(member) link;
    struct group *group;
    struct target *target;
    bool discovered;       /* in a tree or a cgroup, rather than named */
    bool chosen;           /* for the roll call or the step at hand */
    struct error obstacle; /* REASON_NONE while nothing is in its way */

    struct agent agent; /* unless it is claimed: then the target's */
    double asked_at_ms; /* 0 until the roll call at hand has reached it */
    unsigned generation;
    bool answered;
    char launcher[48];
    bool second_driver; /* one from dlmopen is out of the preload library's sight */
    enum sharing sharing;
    json_object *footprint; /* what is moved, for showing */
    uint64_t bytes;

    /* The rest is for transactions. */
    bool claimed, admitted, pending, stepped, promised;
    bool warded; /* this transaction gave it a warden */
    enum process_state before;
    struct promise aim;     /* where it is to be raised to; for a suspend, if that fails */
    struct promise earlier; /* what it was owed before it was claimed */
    struct error cause;     /* its obstacle from before a rollback */
    double step_ms[STEP_COUNT];
    bool fast_path;
};

struct group {
    TAILQ_HEAD(, member) members;
    size_t count;
    struct caller caller;
    json_object *skipped;
    json_object *warnings;
    struct roll_call *roll_call;
};

void group_init(struct group *group, const struct caller *caller);
void group_clear(struct group *group);

/* Takes over the reference. A target that is already a member is not added again. */
struct member *group_add(struct group *group, struct target *target);
void group_remove(struct group *group, struct member *member);
void group_note_skipped(struct group *group, pid_t pid, const char *name, const struct error *why);
void group_warn(struct group *group, const char *format, ...) PRINTF_LIKE(2);

/* Moves to `skipped` the discovered members that turn out to be no GPU processes. Fails if that
 * leaves none. */
bool group_prune(struct group *group, struct error *error);
/* The obstacle to tell the caller of: one that waiting cannot cure, if there is one. Or NULL. */
const struct error *group_obstacle(const struct group *group);
bool group_has_chosen(const struct group *group);

/* One record for each member. `error` is NULL for success. */
void group_log(const struct group *group, const char *operation, int64_t job,
               const struct error *error);

/* What may honestly be said of its state. */
enum process_state member_state(const struct member *member);
void member_note_footprint(struct member *member);
