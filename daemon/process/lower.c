/* Lock, checkpoint and suspend. */
#include "daemon/process/footprint.h"
#include "daemon/process/guards.h"
#include "daemon/process/host_room.h"
#include "daemon/process/loan.h"
#include "daemon/process/sharing.h"
#include "daemon/process/tracer.h"
#include "daemon/process/transaction.h"
#include "daemon/process/warden.h"

#include <stdio.h>

/* Returns whether it has turned back. */
static bool turns_back(struct transaction *transaction)
{
    const struct error *why = transaction_should_stop(transaction)
                                  ? &transaction->stop
                                  : group_obstacle(&transaction->group);
    if (why)
        raise_roll_back(transaction, why);
    return why != NULL;
}

static void choose_above(struct transaction *transaction, enum process_state state)
{
    struct member *member;
    TAILQ_FOREACH(member, &transaction->group.members, link)
        member->chosen =
            member->target->entry.state < state && transaction->operation->goal >= state;
}

static void note_actor(struct ledger_entry *entry, uid_t actor)
{
    entry->actor = actor;
    entry->since_ms = clock_unix_ms();
}

static void promise_return(struct transaction *transaction)
{
    struct member *member;
    TAILQ_FOREACH(member, &transaction->group.members, link) {
        if (!member->chosen)
            continue;
        member->aim.goal = member->before;
        member_promise(member, 0);
        if (member->target->entry.since_ms == 0)
            note_actor(&member->target->entry, transaction->group.caller.uid);
    }
}

static bool measure(struct member *member)
{
    struct target *target = member->target;
    pid_t pid = target->entry.pid;
    struct error *error = &member->obstacle;
    if (!identity_check(&target->identity, error) || !proc_check_threads_unhindered(pid, error) ||
        !guard_platform(target, error))
        return false;
    json_object_put(member->footprint);
    member->footprint = footprint_measure(pid, error);
    member->bytes = footprint_total(member->footprint);
    return member->footprint != NULL;
}

/* This runs before the lock, to disturb no process in vain, and again after it, when nothing can
 * change any more. */
static void guard_checkpoints(struct transaction *transaction, bool warn)
{
    struct group *group = &transaction->group;
    AUTO_FREE struct host_copy *copies = must_calloc(group->count + 1, sizeof *copies);
    size_t count = 0;
    struct member *member;
    choose_above(transaction, STATE_CHECKPOINTED);
    TAILQ_FOREACH(member, &group->members, link)
        if (member->chosen && measure(member))
            copies[count++] = (struct host_copy){member->target->entry.pid, member->bytes};
    if (count == 0 || group_obstacle(group))
        return;
    sharing_assess(group, transaction->options.assume_unshared, warn);
    struct error error;
    if (group_obstacle(group) || host_room_check(copies, count, NULL, &error))
        return;
    TAILQ_FOREACH(member, &group->members, link)
        if (member->chosen)
            member->obstacle = error;
}

static void settle(const struct transaction *transaction, struct member *member)
{
    struct ledger_entry *entry = &member->target->entry;
    uid_t actor = transaction->group.caller.uid;
    member_set_promise(member, (struct promise){0});
    member->target->recorded = true;
    if (transaction->options.holder.pid) {
        if (entry->lent_from == STATE_UNKNOWN)
            entry->lent_from = state_higher(member->earlier.goal, member->before);
        if (entry->since_ms == 0)
            note_actor(entry, actor);
        return;
    }
    /* Someone wants it this way, also once its loans have ended. */
    if (entry->lent_from != STATE_UNKNOWN)
        entry->lent_from = entry->state;
    if (member->stepped || entry->since_ms == 0 || (actor == 0 && !entry->by_root))
        note_actor(entry, actor);
    entry->by_root |= actor == 0;
}

static void commit(struct transaction *transaction)
{
    struct group *group = &transaction->group;
    struct member *member;
    TAILQ_FOREACH(member, &group->members, link)
        if (!member->obstacle.reason)
            identity_check(&member->target->identity, &member->obstacle);
    if (turns_back(transaction))
        return;

    /* The loan comes first: one whose members were never lent ends without effect. */
    struct error error;
    if (transaction->options.holder.pid &&
        !loan_begin(group, &transaction->options.holder, &transaction->loan, &error)) {
        raise_roll_back(transaction, &error);
        return;
    }
    AUTO_FREE struct ledger_entry *unsettled = must_calloc(group->count + 1, sizeof *unsettled);
    size_t index = 0;
    TAILQ_FOREACH(member, &group->members, link) {
        unsettled[index++] = member->target->entry;
        settle(transaction, member);
    }
    if (transaction_save(transaction, &error)) {
        transaction_finish(transaction, NULL);
        return;
    }
    /* The ledger still promises their return, which the next daemon would carry out unasked. */
    index = 0;
    TAILQ_FOREACH(member, &group->members, link)
        member->target->entry = unsettled[index++];
    loan_withdraw(transaction->loan);
    transaction->loan = 0;
    raise_roll_back(transaction, &error);
}

/* The warden of a process that has exited is gone too, and is not missed. */
static bool has_lost_its_warden(struct member *member)
{
    return member->warded && !member->obstacle.reason &&
           !tracer_find_warden(member->target->entry.pid) &&
           identity_check(&member->target->identity, &member->obstacle);
}

static void appoint_warden(struct transaction *transaction, struct member *member);

/* By now a new warden ends the danger sooner than a rollback would. */
static void on_checkpointed(struct transaction *transaction)
{
    if (turns_back(transaction))
        return;
    struct member *member;
    TAILQ_FOREACH(member, &transaction->group.members, link)
        if (has_lost_its_warden(member))
            appoint_warden(transaction, member);
    if (transaction->pending == 0)
        commit(transaction);
}

static void checkpoint_all(struct transaction *transaction)
{
    if (!transaction_should_stop(transaction))
        guard_checkpoints(transaction, true);
    struct member *member;
    TAILQ_FOREACH(member, &transaction->group.members, link)
        if (member->chosen && has_lost_its_warden(member))
            error_set(&member->obstacle, REASON_HELPER_CRASHED,
                      "process %d could not be protected: its warden has ended; try again",
                      member->target->entry.pid);
    if (turns_back(transaction))
        return;
    TAILQ_FOREACH(member, &transaction->group.members, link) {
        struct ledger_entry *entry = &member->target->entry;
        struct proc_info info;
        if (!member->chosen)
            continue;
        json_object_put(entry->footprint);
        entry->footprint = json_object_get(member->footprint);
        entry->cohort = transaction->batch;
        entry->held_bytes = proc_read(entry->pid, &info) ? info.held_bytes : 0;
        snprintf(entry->driver_version, sizeof entry->driver_version, "%s",
                 inventory_get()->driver_version);
    }
    transaction_note_gpus(transaction);
    promise_return(transaction);
    transaction_step(transaction, STEP_CHECKPOINT, on_checkpointed);
}

static void on_protected(struct transaction *transaction)
{
    if (turns_back(transaction))
        return;
    choose_above(transaction, STATE_CHECKPOINTED);
    if (group_has_chosen(&transaction->group))
        transaction_refresh(transaction, checkpoint_all);
    else
        commit(transaction);
}

static void on_appointed(void *context, const struct error *error)
{
    struct member *member = context;
    struct transaction *transaction = member->target->owner;
    member->warded = !error;
    /* A passing failure is no reason to risk the process. A lasting one would bar every suspend. */
    if (error && !warden_failure_lasts(error) && member->target->entry.state == STATE_LOCKED) {
        if (identity_check(&member->target->identity, &member->obstacle) &&
            proc_check_unhindered(member->target->entry.pid, &member->obstacle))
            error_set(&member->obstacle, error->reason,
                      "process %d could not be protected: %.200s; try again",
                      member->target->entry.pid, error->message);
    } else if (error)
        group_warn(member->group,
                   "process %d is not protected, and dies if it synchronises with its GPU while "
                   "suspended: %.200s",
                   member->target->entry.pid, error->message);
    if (--transaction->pending == 0)
        transaction_sleep(transaction, 0, on_protected);
}

static void appoint_warden(struct transaction *transaction, struct member *member)
{
    transaction->pending++;
    warden_appoint(member->target, on_appointed, member);
}

static void on_locked(struct transaction *transaction)
{
    if (turns_back(transaction))
        return;
    struct member *member;
    TAILQ_FOREACH(member, &transaction->group.members, link) {
        const struct ledger_entry *entry = &member->target->entry;
        if (transaction->operation->goal == STATE_CHECKPOINTED &&
            (entry->state == STATE_LOCKED || !tracer_find_warden(entry->pid)))
            appoint_warden(transaction, member);
    }
    if (transaction->pending == 0)
        on_protected(transaction);
}

static void lock_all(struct transaction *transaction)
{
    if (turns_back(transaction))
        return;
    choose_above(transaction, STATE_LOCKED);
    promise_return(transaction);
    transaction_step(transaction, STEP_LOCK, on_locked);
}

void lower_begin(struct transaction *transaction)
{
    transaction->examined = true;
    if (!transaction_should_stop(transaction) && transaction_check_order(transaction))
        guard_checkpoints(transaction, false);
    /* Whatever is checkpointed must be able to come back, so its helper tries cuInit now. */
    if (!turns_back(transaction))
        transaction_initialize(transaction, lock_all);
}
